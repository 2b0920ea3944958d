//! Runs PTX without a GPU.
//!
//! A [`Program`] decodes each function when it is first called. [`Program::call`] runs a device function in one thread,
//! and a [`Block`] runs the warps of a kernel. The interpreter holds the registers and the stack frames. All other
//! memory, and the special registers, come from a [`Machine`]; [`Device`] is one that keeps them in this process.
//!
//! Results are those that the PTX ISA defines, to the bit. It leaves two things open. An `.approx` or `.full`
//! instruction gives the nearest value here, from which a GPU's may differ within the ISA's bounds. And a product is
//! never fused with a sum, which ptxas may do when it optimises. An instruction or a modifier that is not implemented
//! is an error that names it, once a thread comes to it.
//!
//! ```
//! use cudap_ptx::Module;
//! use cudap_ptx::interpreter::{Device, Program};
//!
//! let text = ".func (.param .b32 r) twice(.param .b32 a)\n{
//!     .reg .b32 %r; ld.param.b32 %r, [a]; add.s32 %r, %r, %r; st.param.b32 [r], %r; ret;\n}";
//! let program = Program::new(vec![Module::parse(text)]);
//! let result = program.call(&mut Device::new(&program), "twice", &[21u32.to_le_bytes().into()], 100);
//! assert_eq!(result, Ok(42u32.to_le_bytes().into()));
//! ```

mod block;
mod call;
mod collective;
mod convert;
mod declaration;
mod decode;
mod device;
mod error;
mod float;
mod instruction;
mod integer;
mod machine;
mod mbarrier;
mod names;
mod program;
mod rounding;
mod thread;
mod types;

pub use block::{Block, Event};
pub use declaration::Variable;
pub use device::Device;
pub use error::{Error, ErrorKind};
pub use instruction::{EventKind, RANK_SHIFT};
pub use machine::{Address, Inaccessible, Machine, STACK};
pub use program::Program;
