//! Writing a debug section as PTX, in the layout that nvcc uses.

use std::fmt::Display;

use crate::instrument::output::put;

/// The most bytes of a string on one line.
const LINE: usize = 40;

#[derive(Default)]
pub(super) struct Section {
    /// The lines between its braces.
    pub text: String,
    /// How many bytes those stand for.
    pub size: usize,
}

impl Section {
    /// Bytes that share a line.
    fn list(&mut self, bytes: &[u8]) {
        self.text.push_str(".b8 ");
        for byte in bytes {
            // This is most of a module's text, and `write!` takes several times as long.
            let digits = [byte / 100, byte / 10 % 10, byte % 10];
            let leading = usize::from(*byte < 100) + usize::from(*byte < 10);
            self.text.extend(digits[leading..].iter().map(|digit| char::from(b'0' + digit)));
            self.text.push(',');
        }
        self.text.pop();
        self.text.push('\n');
        self.size += bytes.len();
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        bytes.chunks(1).for_each(|byte| self.list(byte));
    }

    pub fn string(&mut self, bytes: &[u8]) {
        bytes.chunks(LINE).for_each(|line| self.list(line));
        self.list(&[0]);
    }

    pub fn uleb(&mut self, value: u64) {
        self.list(gimli::leb128::write::Leb128::unsigned(value).bytes());
    }

    pub fn sleb(&mut self, value: i64) {
        self.list(gimli::leb128::write::Leb128::signed(value).bytes());
    }

    /// A number or a symbol, in four bytes.
    pub fn b32(&mut self, value: impl Display) {
        put!(self.text, ".b32 {value}");
        self.size += 4;
    }

    /// The same in eight.
    pub fn b64(&mut self, value: impl Display) {
        put!(self.text, ".b64 {value}");
        self.size += 8;
    }

    pub fn append(&mut self, other: &Self) {
        self.text.push_str(&other.text);
        self.size += other.size;
    }

    /// Prints it, unless it is empty.
    pub fn print(&self, name: &str, text: &mut String) {
        if self.size > 0 {
            put!(text, ".section\t{name}\n{{\n{}}}", self.text);
        }
    }
}
