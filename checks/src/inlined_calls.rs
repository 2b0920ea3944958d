//! The calls that have been inlined in a `-G` build. Its `.loc` lines do not name them, and its DWARF does.

use std::collections::HashMap;
use std::ops::Range;

use cudap_ptx::{ItemKind, Module, Section};
use gimli::{DebugAbbrev, DebugInfo, LittleEndian};

/// The lines of PTX that a call has become, and the number of the file and the source line that it is on.
type InlinedCall = (Range<usize>, (u32, u32));

/// Each function's by the line of its header. One comes before those inside it.
#[derive(Default)]
pub(crate) struct InlinedCalls(HashMap<usize, Vec<InlinedCall>>);

fn section(module: &Module, name: &str) -> Option<Section> {
    let mut items = module.items().into_iter().filter(|item| item.kind == ItemKind::Section);
    let item = items.find(|item| module.line(item.lines.start).split_whitespace().nth(1) == Some(name))?;
    Section::parse(module, item.lines)
}

impl InlinedCalls {
    /// None if `sections` has no DWARF that can be read.
    pub fn read(module: &Module, sections: &Module) -> Option<Self> {
        let (info, abbreviations) = (section(sections, ".debug_info")?, section(sections, ".debug_abbrev")?);
        let lines = module.functions().iter().flat_map(|function| function.body.clone());
        let labels: HashMap<_, _> = lines.filter_map(|at| Some((module.line(at).strip_suffix(':')?, at))).collect();
        let (mut calls, mut units) = (Self::default(), DebugInfo::new(&info.bytes, LittleEndian).units());
        while let Some(unit) = units.next().ok()? {
            let abbreviations = unit.abbreviations(&DebugAbbrev::new(&abbreviations.bytes, LittleEndian)).ok()?;
            let mut entries = unit.entries_raw(&abbreviations, None).ok()?;
            while !entries.is_empty() {
                let Some(entry) = entries.read_abbreviation().ok()? else { continue };
                let (mut start, mut end, mut file, mut line) = (None, None, None, None);
                for specification in entry.attributes() {
                    let at = unit.offset().0 + entries.next_offset().0;
                    let label = || labels.get(info.fields_in(&(at..at + 1)).first()?.symbol.as_str()).copied();
                    let attribute = entries.read_attribute(*specification).ok()?;
                    match attribute.name() {
                        gimli::DW_AT_low_pc => start = label(),
                        gimli::DW_AT_high_pc => end = label(),
                        gimli::DW_AT_call_file => file = attribute.udata_value(),
                        gimli::DW_AT_call_line => line = attribute.udata_value(),
                        _ => {}
                    }
                }
                if let (Some(start), Some(end), Some(file), Some(line)) = (start, end, file, line) {
                    let own = calls.0.entry(module.function_at(start)?.header.line).or_default();
                    own.push((start..end, (file as u32, line as u32)));
                }
            }
        }
        Some(calls)
    }

    /// The file and the source line of each call that a line of PTX is in, innermost first.
    pub fn at(&self, module: &Module, line: usize) -> impl Iterator<Item = &(u32, u32)> + Clone {
        let own = module.function_at(line).and_then(|function| self.0.get(&function.header.line));
        own.into_iter().flatten().rev().filter(move |(lines, _)| lines.contains(&line)).map(|(_, call)| call)
    }
}
