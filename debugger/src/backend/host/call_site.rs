//! A frame as a finding has it, and picking the user's own from a stack.

use std::fmt;
use std::path::PathBuf;

use super::{HostFrame, PythonFrame};
use crate::symbols::libraries::library_of_frame;
use crate::symbols::{names, short_name};
use crate::text::{file_name, is_python};

/// One frame of a stack, of the GPU or the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallSite {
    /// The function.
    pub function: String,
    /// Its file and line.
    pub source: Option<(PathBuf, u32)>,
    /// The library that it is in, unless it is the user's own code.
    pub library: Option<String>,
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&short_name(&self.function))?;
        self.source.iter().try_for_each(|source| write!(f, " at {}", Self::place(source)))
    }
}

impl CallSite {
    /// One of which only the function is known.
    pub fn named(function: String) -> Self {
        Self { function, source: None, library: None }
    }

    /// `faults.cu:54`.
    pub fn place((path, line): &(PathBuf, u32)) -> String {
        format!("{}:{line}", file_name(path))
    }

    /// Whether it is at a line of a Python file.
    pub(crate) fn is_in_python_file(&self) -> bool {
        self.source.as_ref().is_some_and(|(path, _)| is_python(path))
    }

    /// Whether it is at a line of the user's own code.
    pub fn is_users(&self) -> bool {
        self.library.is_none() && self.source.is_some()
    }
}

impl From<&HostFrame> for CallSite {
    fn from(frame: &HostFrame) -> Self {
        let (module, source) =
            (frame.library.as_ref().map(|it| &*it.path), frame.source.as_ref().map(|(path, _)| &**path));
        let unnamed =
            || module.map_or(frame.address.to_string(), |path| format!("{} in {}", frame.address, file_name(path)));
        let native = || frame.function.as_deref().map_or_else(unnamed, names::qualified);
        Self {
            function: frame.python_function.clone().unwrap_or_else(native),
            source: frame.source.clone(),
            library: library_of_frame(module, source, frame.function.as_deref()),
        }
    }
}

impl From<PythonFrame> for CallSite {
    fn from(PythonFrame { function, source }: PythonFrame) -> Self {
        Self { library: library_of_frame(None, source.as_ref().map(|(path, _)| &**path), None), function, source }
    }
}

/// The file and the line of the frame that [`own_call`] picks.
pub fn own_line(stack: &[CallSite]) -> Option<(PathBuf, u32)> {
    stack.get(own_call(stack))?.source.clone()
}

/// The index of the frame that a finding leads with: the innermost line of the user's. A stack may have none, and then it is
/// the innermost line of Python, or the innermost frame outside libraries, or the first.
pub fn own_call(stack: &[CallSite]) -> usize {
    let tests: [fn(&CallSite) -> bool; 3] =
        [CallSite::is_users, CallSite::is_in_python_file, |it| it.library.is_none()];
    tests.into_iter().find_map(|test| stack.iter().position(test)).unwrap_or(0)
}
