//! What the emulator has to say of a run. Each line has its kind and then its fields, with tabs between them.

use std::fs::File;
use std::io::Write;

use crate::settings;

/// A check's report: the kernel, the block and the thread as `x,y,z`, the user's `file:line`, and the violation.
pub const REPORT: &str = "report";
/// What a check leaves out of a kernel that has been launched: the kernel, and the entry of the plan.
pub const UNCHECKED: &str = "unchecked";
/// The shadow header's bits of shortfalls, after each launch that has changed them.
pub const SHORTFALLS: &str = "shortfalls";
/// A launch that has failed: the kernel, and why. All later calls fail.
pub const FAILURE: &str = "failure";

pub(crate) fn write(kind: &str, fields: &[&str]) {
    let line = format!("{kind}\t{}\n", fields.join("\t"));
    let Some(path) = std::env::var_os(settings::LOG) else { return eprint!("{line}") };
    let file = File::options().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(line.as_bytes())).expect("the log cannot be written");
}
