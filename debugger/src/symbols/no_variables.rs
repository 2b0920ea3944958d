//! Why a frame has no variables.

use super::producer::Producer;

/// The message for a kernel from Python that has no variables.
pub(crate) const PYTHON_VARIABLES: &str =
    "Numba keeps variables only with `debug=True, opt=False`, and Triton only in its cache";

/// Why a frame has no variables to show. The message is a clause.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum NoVariables {
    #[error("this code is in no module that cudap can read")]
    UnknownModule,
    #[error("the thread has since returned from this function")]
    Returned,
    #[error("this function has no debug information")]
    UndescribedFunction,
    #[error("{PYTHON_VARIABLES}")]
    Python,
    #[error(
        "a Triton kernel has its arguments as launched, and its other variables only at a breakpoint that was set before the launch"
    )]
    TritonArguments,
    #[error("built with -lineinfo, which keeps no variables; rebuild with nvcc -G")]
    LinesOnly,
    #[error("{}", .0.why_no_lines())]
    NoDebugInfo(Producer),
    #[error("its code was built without -g")]
    NoHostDebugInfo,
    #[error("cudap reads only the function and the line of a Python frame; pdb or debugpy shows its values")]
    PythonFrame,
    #[error(
        "its code was built with -gsplit-dwarf, and its .dwo file is missing or from another build; put that, or the .dwp file, beside the program"
    )]
    MissingSplitDwarf,
}
