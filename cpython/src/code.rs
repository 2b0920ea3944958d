//! Code objects: their names, and the line of each instruction.

use std::borrow::Cow;

use crate::{Interpreter, Memory, lines};

/// The limit on a string or a table, since memory may be damaged.
const MAX_BYTES: u64 = 1 << 20;
/// In a string or bytes object: its length. In a string: its kind. In bytes: its contents.
const LENGTH: u64 = 16;
const STATE: u64 = 32;
const CONTENTS: u64 = 32;

/// A string as CPython stores it, with characters of one width.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Text<'a> {
    width: u8,
    bytes: Cow<'a, [u8]>,
}

impl Text<'_> {
    fn decode(&self) -> String {
        let number = |unit: &[u8]| unit.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte));
        let character = |unit| char::from_u32(number(unit)).unwrap_or(char::REPLACEMENT_CHARACTER);
        self.bytes.chunks(self.width.into()).map(character).collect()
    }

    fn into_owned(self) -> Text<'static> {
        Text { width: self.width, bytes: self.bytes.into_owned().into() }
    }
}

/// What a stack needs of a code object. Two that are equal give the same names and lines.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Code<'a> {
    first_line: i32,
    has_locations: bool,
    function: Text<'a>,
    file: Text<'a>,
    lines: Cow<'a, [u8]>,
}

impl Code<'_> {
    /// The name of its function, with its class since Python 3.11.
    pub fn function(&self) -> String {
        self.function.decode()
    }

    /// Its source file.
    pub fn file(&self) -> String {
        self.file.decode()
    }

    /// The line of the instruction at `offset`. One that has no line of its own, such as the jump at the end of a loop, at
    /// which threads often wait for the GIL, has that of the instruction before.
    pub fn line(&self, offset: u32) -> Option<u32> {
        let find = if self.has_locations { lines::in_locations } else { lines::in_pairs };
        (i64::from(self.first_line) + find(&self.lines, offset.into())?).try_into().ok().filter(|line| *line > 0)
    }

    /// A copy that outlasts the object.
    pub fn into_owned(self) -> Code<'static> {
        let Self { first_line, has_locations, function, file, lines } = self;
        let (function, file, lines) = (function.into_owned(), file.into_owned(), lines.into_owned().into());
        Code { first_line, has_locations, function, file, lines }
    }
}

impl<'a, M: Memory> Interpreter<'a, M> {
    fn contents(&self, object: u64, offset: u64, width: u8) -> Option<Cow<'a, [u8]>> {
        let length = self.word(object, LENGTH)?.checked_mul(width.into()).filter(|length| *length <= MAX_BYTES)?;
        self.memory.bytes(object.checked_add(offset)?, length as usize)
    }

    fn text(&self, object: u64) -> Option<Text<'a>> {
        let state = self.byte(object, STATE)?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 0x20 != 0, state & 0x40 != 0);
        (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
        Some(Text { width, bytes: self.contents(object, self.layout.characters(is_ascii), width)? })
    }

    /// The code object at `address`. None for the interpreter's own, which start on no line and are in no traceback.
    pub fn code(&self, address: u64) -> Option<Code<'a>> {
        let layout = self.layout;
        Some(Code {
            first_line: self.int(address, layout.first_line).filter(|line| *line != 0)?,
            has_locations: layout.minor > 10,
            function: self.text(self.pointer(address, layout.name)?)?,
            file: self.text(self.pointer(address, layout.file)?)?,
            lines: self.contents(self.pointer(address, layout.lines)?, CONTENTS, 1)?,
        })
    }
}
