//! The `.file` directives of all units, with one numbering.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use crate::instrument::output::put;
use crate::symbols::{LineProgram, LineTable, SourceFile};

pub(super) struct Files<'a> {
    /// From number 1 on.
    distinct: Vec<&'a SourceFile>,
    /// The number of each file of the line table, or 0.
    numbers: Vec<u32>,
}

impl<'a> Files<'a> {
    pub fn of(table: &'a LineTable) -> Self {
        let (mut distinct, mut known) = (Vec::new(), HashMap::new());
        let mut number = |file: &'a SourceFile| {
            *known.entry(file).or_insert_with(|| {
                distinct.push(file);
                distinct.len() as u32
            })
        };
        let numbers = table.files.iter().map(|file| if file.path.as_os_str().is_empty() { 0 } else { number(file) });
        Self { numbers: numbers.collect(), distinct }
    }

    /// The number of the file of a row, or 0.
    pub fn of_row(&self, file: u32) -> u32 {
        self.numbers.get(file as usize).copied().unwrap_or(0)
    }

    /// The number of the file that `program` numbers `own`, or 0.
    pub fn in_program(&self, program: &LineProgram, own: u64) -> u32 {
        self.numbers[program.files.clone()].get(own as usize).copied().unwrap_or(0)
    }

    /// Each directive has the file's time and size. Without them ptxas would record the file as it is now.
    pub fn print(&self, text: &mut String) {
        for (number, SourceFile { path, modified, size }) in (1..).zip(&self.distinct) {
            let escaped = path.as_os_str().as_bytes().iter().map(|byte| match byte {
                b' '..=b'~' if !b"\"\\".contains(byte) => char::from(*byte).into(),
                _ => format!("\\{byte:03o}"),
            });
            put!(text, ".file\t{number} \"{}\", {modified}, {size}", escaped.collect::<String>());
        }
    }
}
