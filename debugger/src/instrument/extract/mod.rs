//! Taking one kernel out of a module, so that a variant of it can be loaded as a module of its own.
//!
//! An [`Extract`] has the kernel, the functions that it can reach, and their debug information. ptxas prunes nothing by
//! itself, and takes as long over a large module's DWARF as over many kernels. The passes edit the extract as they would
//! the whole module.
//!
//! The extract [imports](crate::image::imports) the variables of the loaded module, and has copies only of the data that
//! the compiler has made and nothing writes. A constant bank belongs to one module, so the extract reads all constants
//! from global memory. It also imports each variable that the user can name, so that a stop or a core dump in it needs
//! no other module.

mod assemble;
mod debug_data;
mod entries;
mod index;
#[cfg(test)]
mod tests;
mod unshareable;
mod uses;
mod variable;

pub(crate) use assemble::Extract;
pub(super) use index::ModuleIndex;
pub use unshareable::Unshareable;
pub(super) use uses::in_global_memory;
pub(super) use variable::COMPILER_DATA;

use super::source::Source;
use crate::ids::ImageAddr;

impl Source {
    fn index(&self) -> &ModuleIndex {
        self.index.get_or_init(|| ModuleIndex::of(&self.ptx, self.symbols.cubin()))
    }

    /// Whether the kernel with this symbol, or with none any kernel, cannot be run from another module.
    pub fn needs_whole_module(&self, kernel: Option<&str>) -> bool {
        match kernel {
            Some(kernel) => self.index().reach(&self.ptx, [kernel]).is_err(),
            None => self.index().reach(&self.ptx, self.kernels()).is_err(),
        }
    }

    /// The symbols of its kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.ptx.functions().iter().filter(|function| function.is_kernel).map(|function| function.name())
    }

    /// The part of it that a kernel needs. That is made once.
    pub(super) fn extract(&self, kernel: &str) -> Result<&Extract, Unshareable> {
        let extract = self.index().extracts.get(kernel).ok_or(Unshareable::NoSuchKernel)?;
        extract.get_or_init(|| Extract::new(self, self.index(), kernel)).as_ref().map_err(Unshareable::clone)
    }

    /// Whether an instruction of the original is one that the extract of `kernel` stands for. In optimised code each
    /// kernel has its own copy of a function.
    pub(super) fn can_reach(&self, kernel: &str, at: ImageAddr) -> bool {
        let is_kept = |(_, line)| self.extract(kernel).is_ok_and(|extract| extract.line(line).is_some());
        let mut beside = self.symbols.cubin().functions_in_section(at);
        self.ptx_line_of(at).is_some_and(is_kept) && beside.all(|it| !it.is_kernel || *it.name == *kernel)
    }
}
