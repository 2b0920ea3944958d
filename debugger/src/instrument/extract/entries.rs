//! Where the `.debug_info` of a PTX module can be cut, and what refers to what in it.

use std::ops::Range;

use cudap_ptx::Section;
use gimli::{AttributeValue, DebugAbbrev, DebugInfo, DwTag, LittleEndian, UnitHeader};

use crate::image::Cursor;

/// When a piece of a section is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Always,
    /// If the code or the variable that it describes is kept. Its first field names that.
    Definition,
    /// If something that is kept refers to it.
    Referred,
}

/// A number in the section that is the distance between two of its offsets.
pub(super) struct Distance {
    pub bytes: Range<usize>,
    pub from: usize,
    pub to: usize,
    /// Whether it is the entry at `to` that is meant, and not just whatever comes next there.
    pub is_reference: bool,
}

/// The structure of the section.
#[derive(Default)]
pub(super) struct Entries {
    /// Where each piece starts. A piece is a child of a unit or a namespace with all below it, or what lies between such.
    pub cuts: Vec<(usize, Role)>,
    /// By offset.
    pub distances: Vec<Distance>,
}

/// A condition can name an enumerator that no variable has the type of, and the debugger evaluates it in the variant.
fn role(tag: DwTag, has_address: bool) -> Role {
    match tag {
        gimli::DW_TAG_compile_unit | gimli::DW_TAG_namespace | gimli::DW_TAG_enumeration_type => Role::Always,
        gimli::DW_TAG_subprogram | gimli::DW_TAG_variable if has_address => Role::Definition,
        gimli::DW_TAG_variable => Role::Always,
        _ => Role::Referred,
    }
}

impl Entries {
    /// None if the section is damaged, or has a reference whose size depends on its value.
    pub fn read(info: &Section, abbreviations: &Section) -> Option<Self> {
        let (mut entries, mut units) = (Self::default(), DebugInfo::new(&info.bytes, LittleEndian).units());
        while let Some(unit) = units.next().ok()? {
            entries.read_unit(&unit, &DebugAbbrev::new(&abbreviations.bytes, LittleEndian))?;
        }
        Some(entries)
    }

    fn read_unit(&mut self, unit: &UnitHeader<Cursor>, abbreviations: &DebugAbbrev<Cursor>) -> Option<()> {
        let (start, abbreviations) = (unit.offset().0, unit.abbreviations(abbreviations).ok()?);
        let (length_end, end) = (start + 4, start + unit.length_including_self());
        if unit.format() != gimli::Format::Dwarf32 {
            return None;
        }
        self.cuts.push((start, Role::Always));
        self.distances.push(Distance { bytes: start..length_end, from: length_end, to: end, is_reference: false });
        // The children of the innermost unit or namespace are at this depth.
        let (mut raw, mut level) = (unit.entries_raw(&abbreviations, None).ok()?, 0);
        while !raw.is_empty() {
            let (offset, is_piece) = (start + raw.next_offset().0, raw.next_depth() <= level);
            let Some(abbreviation) = raw.read_abbreviation().ok()? else {
                self.cuts.extend(is_piece.then_some((offset, Role::Always)));
                level -= isize::from(is_piece);
                continue;
            };
            let mut has_address = false;
            for specification in abbreviation.attributes() {
                let first = start + raw.next_offset().0;
                let attribute = raw.read_attribute(*specification).ok()?;
                has_address |= [gimli::DW_AT_low_pc, gimli::DW_AT_location].contains(&attribute.name());
                if let AttributeValue::UnitRef(target) = attribute.raw_value() {
                    if [gimli::DW_FORM_ref_udata, gimli::DW_FORM_indirect].contains(&specification.form()) {
                        return None;
                    }
                    let (bytes, to) = (first..start + raw.next_offset().0, start.checked_add(target.0)?);
                    let is_reference = attribute.name() != gimli::DW_AT_sibling;
                    self.distances.push(Distance { bytes, from: start, to, is_reference });
                }
            }
            if is_piece {
                let is_container = [gimli::DW_TAG_compile_unit, gimli::DW_TAG_namespace].contains(&abbreviation.tag());
                self.cuts.push((offset, role(abbreviation.tag(), has_address)));
                level += isize::from(is_container && abbreviation.has_children());
            }
        }
        Some(())
    }
}
