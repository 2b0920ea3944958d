//! The notes in which NVIDIA's tools record how they made a cubin. They exist from CUDA 13 on.

use object::LittleEndian as LE;
use object::read::elf::NoteIterator;

use super::{Cubin, Elf, integer_at};

/// A note starts with its version and the offsets of five strings, which follow.
const STRINGS: usize = 24;
const TOOL: usize = 8;
const ARGUMENTS: usize = 20;

fn string(note: &[u8], field: usize) -> Option<&str> {
    let rest = note.get(STRINGS..)?.get(integer_at(note, field, 4)? as usize..)?;
    std::str::from_utf8(rest.split(|byte| *byte == 0).next()?).ok()
}

impl Cubin {
    /// The arguments of each run of `tool` that has gone into it.
    pub(crate) fn arguments_of(&self, tool: &str) -> Vec<&str> {
        let sections = self.sections_named_like(".note.nv.tkinfo").into_iter();
        let notes = sections.flat_map(|section| NoteIterator::<Elf>::new(LE, 4, section)).flatten();
        let own = notes.map_while(Result::ok).map(|note| note.desc()).filter(|note| string(note, TOOL) == Some(tool));
        own.filter_map(|note| string(note, ARGUMENTS)).collect()
    }
}
