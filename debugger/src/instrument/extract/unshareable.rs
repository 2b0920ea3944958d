//! Why a kernel cannot be run from another module.

/// One reason. Its text is a clause, to follow "since".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unshareable {
    /// The callee would be the loaded module's, and would read its constants from the banks of the running one.
    #[error("it calls a virtual function, or a function through a pointer")]
    IndirectCall,
    /// Other kernels could come to call the variant's copy of the function.
    #[error("it takes the address of a function")]
    FunctionAddress,
    /// It makes an object whose virtual functions other kernels may call.
    #[error("it constructs an object that has virtual functions")]
    VirtualTable,
    /// The module does not define the function with this symbol, and the driver does not give it to every module. Those
    /// of the device runtime, which launch kernels, are such.
    #[error("it calls `{0}`, which is part of the device runtime or of another module")]
    ExternalFunction(String),
    /// This symbol is not a plain variable of the module. A reference to a texture is bound in one module, for example.
    #[error("it uses `{0}`, which another module cannot share")]
    Variable(String),
    /// It names the variable with this symbol, and its cubin would have a second copy of the code, in which an import
    /// cannot be bound.
    #[error("it uses `{0}`, which another module cannot share from sm_100 on")]
    SecondCopy(String),
    /// It tells constant memory from global memory, or has addresses that hold only in a constant bank.
    #[error("it depends on where constant memory is")]
    ConstantAddress,
    /// The module's DWARF cannot be taken apart.
    #[error("the debug information in its PTX cannot be read")]
    DebugInformation,
    /// The PTX does not have the kernel.
    #[error("its module's PTX does not have it")]
    NoSuchKernel,
}
