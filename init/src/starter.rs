//! The project that an empty folder gets.

use std::io;
use std::path::Path;

use crate::Editor;
use crate::plan::Plan;
use crate::program::{Origin, Program};

/// The label in `tasks.json`.
pub const BUILD_TASK: &str = "Build with CMake";

const FILES: [(&str, &str, &str); 5] = [
    ("main.cu", include_str!("../starter/main.cu"), "a kernel and its launch"),
    ("CMakeLists.txt", include_str!("../starter/CMakeLists.txt"), "the build, with -g -G in Debug"),
    (".clangd", include_str!("../starter/clangd.yaml"), "completion and navigation"),
    ("clangd.cmake", include_str!("../starter/clangd.cmake"), "tells clangd where CUDA is"),
    (".gitignore", "/build/\n/.cache/\n", ""),
];

/// A new repository counts as empty, and so does a folder that is not there yet.
pub fn is_empty(folder: &Path) -> io::Result<bool> {
    match std::fs::read_dir(folder) {
        Ok(mut entries) => Ok(entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".git"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

pub fn plan(plan: &mut Plan, editor: Editor) -> Program {
    for (name, text, purpose) in FILES {
        plan.write(name, text, purpose);
    }
    if editor == Editor::Vscode {
        plan.write(".vscode/tasks.json", include_str!("../starter/tasks.json"), "builds before each run");
    }
    plan.next("Build in that folder, with nvcc on the PATH:\n  cmake -B build && cmake --build build");
    Program { path: "build/app".into(), origin: Origin::Starter }
}
