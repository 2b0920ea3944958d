//! Instructions as text, with their source lines.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use crate::ids::{CodeAddr, INSTRUCTION, ImageAddr};
use crate::image::{Patch, nvdisasm};
use crate::symbols::{SourceLine, names};
use crate::target::Code;
use crate::task::Task;

/// How many sections' listings are kept.
const KEPT: usize = 256;

/// One instruction.
pub struct Line {
    /// What it does.
    pub text: String,
    /// Its encoding, unless the loader changes that.
    pub bytes: Option<Vec<u8>>,
    /// The function that it is in.
    pub function: Option<String>,
    /// The line that it comes from.
    pub source: Option<SourceLine>,
}

/// Runs nvdisasm once for each section of code.
#[derive(Default)]
pub struct Disassembler {
    /// By a hash of the code and its address, since a module's id may pass to another.
    listings: HashMap<u64, Vec<String>>,
}

/// Names the address that the loader fills in. The image of a function that was loaded late still has 0 there.
fn patched(text: &str, patch: &Patch) -> String {
    let mut name = names::qualified(patch.symbol.trim_start_matches(".text."));
    name.extend((patch.addend != 0).then(|| format!("+{:#x}", patch.addend)));
    let name = patch.half.map_or(name.clone(), |half| format!("{half}({name})"));
    let split = text
        .rsplit_once("0x")
        .map(|(before, number)| (before, number.split_at(number.find(']').unwrap_or(number.len()))));
    match split.filter(|(_, (digits, _))| *digits == "0" || text.contains("CALL")) {
        Some((before, (_, after))) => format!("{before}{name}{after}"),
        None => format!("{text}  // {name}"),
    }
}

impl Disassembler {
    /// The instruction at each of `addresses` that lies in the same section as `anchor`.
    pub fn lines(
        &mut self,
        anchor: &Code,
        addresses: &[CodeAddr],
        task: &dyn Task,
    ) -> Result<Vec<Option<Line>>, nvdisasm::Error> {
        let (cubin, section) = (anchor.symbols.cubin(), anchor.at.section());
        let (code, base) = (cubin.code(section), anchor.module.address(ImageAddr::new(section, 0)).unwrap_or_default());
        let mut hasher = std::hash::DefaultHasher::new();
        (code, base).hash(&mut hasher);
        let key = hasher.finish();
        if !self.listings.contains_key(&key) {
            if self.listings.len() >= KEPT {
                self.listings.clear();
            }
            self.listings.insert(key, nvdisasm::disassemble(code, cubin.arch(), base, task)?);
        }
        let line = |pc: &CodeAddr| {
            let offset = pc.0.checked_sub(base.0)?;
            let (text, at) =
                (self.listings[&key].get((offset / INSTRUCTION) as usize)?, ImageAddr::new(section, offset));
            let mut text = cubin.patch(at).map_or(text.clone(), |patch| patched(text, patch));
            text.extend(anchor.symbols.probe_at(at).map(|_| "  // cudap's probe"));
            Some(Line {
                text,
                bytes: code[offset as usize..]
                    .get(..INSTRUCTION as usize)
                    .filter(|_| cubin.patch(at).is_none())
                    .map(Vec::from),
                function: cubin.function_at(at).map(|function| names::qualified(&function.name)),
                source: anchor.symbols.lines().line_at(at),
            })
        };
        Ok(addresses.iter().map(line).collect())
    }
}
