//! The PTX in a cubin, as a program for the interpreter.

use cudap_ptx::Module;
use cudap_ptx::interpreter::Program;

use super::Symbols;
use crate::image::PTX_LISTING;

/// Each block of injected code, and the body of each injected routine, starts with this declaration.
const INJECTED_BLOCK: &str = ".reg .pred %cd";
/// The parameters and the arguments through which access checks hand on bounds.
const HIDDEN_ITEMS: [&str; 2] = [", .param .b64 __cudap_", ", %cdg"];
/// The registers of the statements that prepare those arguments.
const HIDDEN_REGISTER: &str = "%cdg";

/// `text` without the part that `part` gives for each offset of `marker`. A part is a range of offsets.
fn without(text: &str, marker: &str, part: impl Fn(usize) -> Option<(usize, usize)>) -> String {
    let (mut kept, mut done) = (String::with_capacity(text.len()), 0);
    for (at, _) in text.match_indices(marker) {
        if let Some((start, end)) = (at >= done).then(|| part(at)).flatten().filter(|(start, _)| *start >= done) {
            kept += &text[done..start];
            done = end;
        }
    }
    kept + &text[done..]
}

/// The code as it was before the passes added theirs, which would stop the thread and write to its control blocks.
fn without_injected_code(text: &str) -> String {
    let mut text = without(text, INJECTED_BLOCK, |at| {
        let (start, mut depth) = (text[..at].trim_end().strip_suffix('{')?.len(), 0);
        let length = text[start..].find(|sign| {
            depth += i32::from(sign == '{') - i32::from(sign == '}');
            depth == 0
        })?;
        Some((start, start + length + 1))
    });
    for item in HIDDEN_ITEMS {
        text = without(&text, item, |at| Some((at, at + 1 + text[at + 1..].find([',', ')', ';'])?)));
    }
    without(&text, HIDDEN_REGISTER, |at| Some((text[..at].rfind([';', '{', '}'])? + 1, at + text[at..].find(';')? + 1)))
}

impl Symbols {
    /// The program's own PTX. A cubin that was linked from several files has a module for each.
    pub fn ptx_program(&self) -> &Program {
        self.ptx_program.get_or_init(|| {
            let listings = self.cubin.sections_named_like(PTX_LISTING).into_iter();
            let texts = listings.map(|listing| String::from_utf8_lossy(listing).replace('\0', "\n"));
            Program::new(texts.map(|text| Module::parse(without_injected_code(&text))).collect())
        })
    }
}
