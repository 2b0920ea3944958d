//! Translating a cubin's DWARF back into the sections of PTX that ptxas made it from.
//!
//! ptxas has put addresses in the place of labels and variables, and has copied the rest. The units of a linked cubin
//! become one, as PTX has it, and so every entry is encoded anew.

use std::collections::{HashMap, HashSet};

use cudap_ptx::token::declared_name;
use cudap_ptx::{Function, Signature};
use gimli::{AttributeValue, DwAt, DwForm, DwTag, Reader as _};

use super::RecoverError;
use super::files::Files;
use super::labels::{DEPOT, label_at};
use super::link::Plan;
use super::section::Section;
use super::unit::Unit;
use crate::ids::ImageAddr;
use crate::image::{Cursor, DataSymbol, cursor};
use crate::instrument::output::put;
use crate::symbols::Symbols;

type Attribute<'a> = gimli::Attribute<Cursor<'a>>;
/// A tag, whether it has children, and its attributes.
type Abbreviation = (DwTag, bool, Vec<(DwAt, DwForm)>);

/// The size of a unit's header, and the version that ptxas reads.
const HEADER: usize = 11;
const ENCODING: gimli::Encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 2 };
/// The size of `DW_OP_addr` with its operand.
const ADDRESS_OPERATION: usize = 9;
/// The values of `DW_AT_address_class` for a parameter and for shared memory.
const PARAMETER: u64 = 7;
const SHARED: u64 = 8;

/// Where an entry is.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Module,
    /// In a function of the recovered module, which has this section of the cubin.
    Function(&'a Function, u32),
    /// In a function that has no code, or is a copy that is left out.
    Discarded,
}

/// The entry that is being translated.
struct Entry<'a, 'b> {
    unit: Option<usize>,
    scope: Scope<'a>,
    attributes: &'b [Attribute<'a>],
}

impl<'a> Entry<'a, '_> {
    fn value(&self, name: DwAt) -> Option<AttributeValue<Cursor<'a>>> {
        self.attributes.iter().find(|attribute| attribute.name() == name).map(Attribute::raw_value)
    }

    fn text(&self, name: DwAt) -> Option<&'a str> {
        if let AttributeValue::String(text) = self.value(name)? { text.to_string().ok() } else { None }
    }
}

/// A debug section of the cubin.
struct Input<'a> {
    bytes: Cursor<'a>,
    /// The variable and the addend at each offset that refers to one.
    references: HashMap<u64, (&'a str, u64)>,
}

struct Translator<'a> {
    symbols: &'a Symbols,
    units: &'a [Unit<'a>],
    plan: &'a Plan,
    files: &'a Files<'a>,
    info: &'a Input<'a>,
    lists: &'a Input<'a>,
    strings: gimli::DebugStr<Cursor<'a>>,
    /// The unit and the first line of each function in the recovered module.
    functions: HashSet<(usize, usize)>,
    /// The variables in it.
    variables: HashSet<&'a str>,
    data: Vec<DataSymbol<'a>>,

    abbreviations: HashMap<Abbreviation, u64>,
    new_abbrev: Section,
    new_info: Section,
    new_lists: Section,
    /// The new offset of each entry, by its old one.
    moved: HashMap<usize, usize>,
    /// Where in the text of `new_info` a reference goes, and the old offset of its target.
    references: Vec<(usize, usize)>,
}

fn address(value: Option<AttributeValue<Cursor>>) -> Option<ImageAddr> {
    if let AttributeValue::Addr(at) = value? { Some(ImageAddr(at)) } else { None }
}

/// The PTX register that `expression` starts with.
fn register_of(mut expression: Cursor) -> Option<String> {
    (expression.read_u8().ok()? == gimli::DW_OP_regx.0).then_some(())?;
    String::from_utf8(expression.read_uleb128().ok()?.to_be_bytes().into_iter().skip_while(|it| *it == 0).collect())
        .ok()
}

/// The size of the operation that `expression` starts with, if that can be told.
fn operation_size(expression: Cursor) -> Option<usize> {
    let mut rest = expression;
    match gimli::DwOp(*expression.first()?) {
        // The operand is the name of a PTX register, which is too large a number for gimli.
        operation @ (gimli::DW_OP_regx | gimli::DW_OP_bregx) => {
            rest.skip(1).and_then(|()| rest.skip_leb128()).ok()?;
            (operation == gimli::DW_OP_regx || rest.skip_leb128().is_ok()).then_some(())?;
        }
        gimli::DW_OP_fbreg => {
            rest.skip(1).and_then(|()| rest.skip_leb128()).ok()?;
            rest.skip(rest.iter().take_while(|byte| **byte == gimli::DW_OP_nop.0).count()).ok()?;
        }
        _ => drop(gimli::Operation::parse(&mut rest, ENCODING).ok()?),
    }
    Some(expression.len() - rest.len())
}

impl<'a> Translator<'a> {
    fn label(&self, entry: &Entry, at: ImageAddr, register: Option<&str>) -> Result<String, RecoverError> {
        // ptxas gives no address to a label in code that cannot be reached.
        if at.section() == 0 {
            return Ok("0".into());
        }
        let label = |unit| {
            let label = label_at(&self.units[unit], at, register)?;
            Some(self.plan.new_name(unit, label).unwrap_or_else(|| label.into()))
        };
        entry.unit.and_then(label).ok_or(RecoverError::Mismatch("scopes"))
    }

    /// The array that has the stack variables of the function that `entry` is in.
    fn depot(&self, entry: &Entry) -> Option<String> {
        let (unit, Scope::Function(function, _)) = (entry.unit?, entry.scope) else { return None };
        let mut arrays = self.units[unit].ptx.declarations(function, ".local").filter_map(declared_name);
        let name = arrays.find(|name| name.starts_with(DEPOT))?;
        Some(self.plan.new_name(unit, name).unwrap_or_else(|| name.into()))
    }

    /// The parameter or variable of `entry`, for which ptxas has written the address `at` with no relocation.
    fn symbol_at(&self, entry: &Entry, at: u64) -> Option<String> {
        let class = entry.value(gimli::DW_AT_address_class).and_then(|class| class.udata_value());
        if let (Some(PARAMETER), Scope::Function(function, section)) = (class, entry.scope) {
            let index = self.symbols.cubin().parameters(section).iter().position(|it| it.offset == at)?;
            let signature = Signature::parse(&self.units[entry.unit?].ptx, &function.header);
            return Some(signature.parameters.get(index)?.name.into());
        }
        let (name, linkage_name) = (entry.text(gimli::DW_AT_name), entry.text(gimli::DW_AT_MIPS_linkage_name));
        // clang gives a function's shared variables no linkage name.
        let at_address = self.data.iter().filter(|it| class == Some(SHARED) && it.shared_at == Some(at));
        let at_address = at_address.map(|it| it.name).filter(|symbol| name.is_some_and(|name| symbol.contains(name)));
        let own = name.filter(|_| linkage_name.is_none());
        linkage_name.into_iter().chain(at_address).chain(own).find(|it| self.variables.contains(it)).map(String::from)
    }

    fn expression(&self, entry: &Entry, input: &Input, mut rest: Cursor) -> Section {
        let mut new = Section::default();
        while !rest.is_empty() {
            let offset = rest.offset_from(input.bytes) as u64;
            let Ok(operation) = rest.split(operation_size(rest).unwrap_or(rest.len())) else { break };
            let symbol = match (operation.len(), operation.split_first()) {
                // ptxas has written this in the place of the array's address, and padded it with `DW_OP_nop`.
                (ADDRESS_OPERATION, Some((&code, _))) if code == gimli::DW_OP_fbreg.0 => self.depot(entry),
                (ADDRESS_OPERATION, Some((&code, operand))) if code == gimli::DW_OP_addr.0 => {
                    let at = cursor(operand).read_u64().unwrap_or(0);
                    let symbol = match input.references.get(&(offset + 1)) {
                        Some((name, 0)) => Some(name.to_string()),
                        Some((name, addend)) => Some(format!("{name}+{addend}")),
                        None => self.symbol_at(entry, at),
                    };
                    symbol.or_else(|| Some(at.to_string()))
                }
                _ => None,
            };
            match symbol {
                Some(symbol) => {
                    new.bytes(&[gimli::DW_OP_addr.0]);
                    new.b64(symbol);
                }
                None => new.bytes(&operation),
            }
        }
        new
    }

    /// Translates the location list at `offset`, and gives its new offset.
    fn location_list(&mut self, entry: &Entry, offset: usize) -> Result<usize, RecoverError> {
        let (new_offset, mut rest) = (self.new_lists.size, self.lists.bytes);
        rest.skip(offset)?;
        let mut ranges = Vec::new();
        while let range @ ((1.., _) | (_, 1..)) = (rest.read_u64()?, rest.read_u64()?) {
            let (length, start, end) = (rest.read_u16()?, ImageAddr(range.0), ImageAddr(range.1));
            let expression = rest.split(length.into())?;
            ranges.push((start, self.label(entry, start, register_of(expression).as_deref())?, end, expression));
        }
        for (index, (_, start, end, expression)) in ranges.iter().enumerate() {
            self.new_lists.b64(start);
            match ranges.get(index + 1) {
                Some((next, label, ..)) if next == end => self.new_lists.b64(label),
                _ => self.new_lists.b64(self.label(entry, *end, None)?),
            }
            self.new_lists.bytes(&(expression.len() as u16).to_le_bytes());
            self.new_lists.append(&self.expression(entry, self.lists, *expression));
        }
        (0..2).for_each(|_| self.new_lists.b64(0));
        // Entries have lists of their own, so only damage can make them longer than they were.
        if self.new_lists.size > 4 * self.lists.bytes.len() {
            return Err(RecoverError::Mismatch("location lists"));
        }
        Ok(new_offset)
    }

    /// Writes the value of an attribute to `new`, and gives its form. `base` is the offset of the entry's DWARF unit.
    fn attribute(
        &mut self,
        entry: &Entry,
        attribute: &Attribute,
        base: usize,
        (new, references): (&mut Section, &mut Vec<(usize, usize)>),
    ) -> Result<DwForm, RecoverError> {
        let (name, mut form) = (attribute.name(), attribute.form());
        let mut refer = |new: &mut Section, target| {
            references.push((new.text.len(), target));
            new.size += 4;
            gimli::DW_FORM_ref4
        };
        match (name, attribute.raw_value()) {
            (gimli::DW_AT_stmt_list, _) => {
                new.b32(".debug_line");
                form = gimli::DW_FORM_data4;
            }
            (gimli::DW_AT_decl_file | gimli::DW_AT_call_file, value) => {
                let own = entry.unit.zip(value.udata_value());
                let number = own.map_or(0, |(unit, own)| self.files.in_program(self.units[unit].program, own));
                let size = if number > u8::MAX.into() { 2 } else { 1 };
                new.bytes(&number.to_le_bytes()[..size]);
                form = if size == 1 { gimli::DW_FORM_data1 } else { gimli::DW_FORM_data2 };
            }
            (_, AttributeValue::Addr(_)) if matches!(entry.scope, Scope::Module) => new.b64(0),
            (_, AttributeValue::Addr(at)) => new.b64(self.label(entry, ImageAddr(at), None)?),
            (gimli::DW_AT_location, AttributeValue::SecOffset(offset)) => {
                match self.location_list(entry, offset)? {
                    0 => new.b32(".debug_loc"),
                    offset => new.b32(format_args!(".debug_loc+{offset}")),
                }
                form = gimli::DW_FORM_data4;
            }
            (_, AttributeValue::Block(bytes) | AttributeValue::Exprloc(gimli::Expression(bytes))) => {
                form = match u8::try_from(bytes.len()) {
                    Ok(length) => (new.bytes(&[length]), gimli::DW_FORM_block1).1,
                    Err(_) => (new.b32(bytes.len()), gimli::DW_FORM_block4).1,
                };
                match name {
                    gimli::DW_AT_location => new.append(&self.expression(entry, self.info, bytes)),
                    _ => new.bytes(&bytes),
                }
            }
            (_, AttributeValue::UnitRef(offset)) => form = refer(new, base.wrapping_add(offset.0)),
            (_, AttributeValue::DebugInfoRef(offset)) => form = refer(new, offset.0),
            (_, AttributeValue::String(text)) => new.string(&text),
            (_, AttributeValue::DebugStrRef(offset)) => {
                new.string(&self.strings.get_str(offset)?);
                form = gimli::DW_FORM_string;
            }
            (_, AttributeValue::Flag(is_set)) => {
                new.bytes(&[is_set.into()]);
                form = gimli::DW_FORM_flag;
            }
            (_, AttributeValue::Data1(value)) => new.bytes(&[value]),
            (_, AttributeValue::Data2(value)) => new.bytes(&value.to_le_bytes()),
            (_, AttributeValue::Data4(value)) => new.b32(value),
            (gimli::DW_AT_data_member_location, AttributeValue::SecOffset(value)) => new.b32(value),
            (_, AttributeValue::Data8(value)) => new.b64(value),
            (_, AttributeValue::Udata(value)) => new.uleb(value),
            (_, AttributeValue::Sdata(value)) => new.sleb(value),
            _ => return Err(RecoverError::Attribute(name)),
        }
        Ok(form)
    }

    fn abbreviate(&mut self, abbreviation: Abbreviation) -> u64 {
        let (next, new) = (self.abbreviations.len() as u64 + 1, &mut self.new_abbrev);
        *self.abbreviations.entry(abbreviation).or_insert_with_key(|(tag, has_children, attributes)| {
            let attributes = attributes.iter().flat_map(|(name, form)| [name.0, form.0]);
            new.uleb(next);
            [tag.0, (*has_children).into()]
                .into_iter()
                .chain(attributes)
                .chain([0, 0])
                .for_each(|it| new.uleb(it.into()));
            next
        })
    }

    fn entry(&mut self, entry: &Entry, tag: DwTag, has_children: bool, base: usize) -> Result<(), RecoverError> {
        let (mut values, mut references, mut forms) = (Section::default(), Vec::new(), Vec::new());
        let is_left_out = |attribute: &&Attribute| match attribute.name() {
            gimli::DW_AT_sibling => true,
            gimli::DW_AT_low_pc | gimli::DW_AT_high_pc | gimli::DW_AT_frame_base | gimli::DW_AT_location => {
                matches!(entry.scope, Scope::Discarded)
            }
            _ => false,
        };
        for attribute in entry.attributes.iter().filter(|attribute| !is_left_out(attribute)) {
            forms.push((attribute.name(), self.attribute(entry, attribute, base, (&mut values, &mut references))?));
        }
        let code = self.abbreviate((tag, has_children, forms));
        self.new_info.uleb(code);
        self.references.extend(references.into_iter().map(|(at, target)| (self.new_info.text.len() + at, target)));
        self.new_info.append(&values);
        Ok(())
    }

    /// The scope of a function whose code starts at `at`.
    fn scope_at(&self, unit: Option<usize>, at: ImageAddr) -> Scope<'a> {
        let function = unit.and_then(|unit| {
            self.units[unit].function_in(at.section()).filter(|it| self.functions.contains(&(unit, it.header.line)))
        });
        function.map_or(Scope::Discarded, |function| Scope::Function(function, at.section()))
    }

    /// Adds the entries of one DWARF unit. Only the first unit's own entry is kept.
    fn unit(
        &mut self,
        header: &gimli::UnitHeader<Cursor<'a>>,
        abbreviations: &gimli::Abbreviations,
    ) -> Result<(), RecoverError> {
        let (base, mut entries) = (header.offset().0, header.entries_raw(abbreviations, None)?);
        let (mut scopes, mut attributes, mut unit) = (Vec::new(), Vec::new(), None);
        while !entries.is_empty() {
            let offset = base + entries.next_offset().0;
            let Some(abbreviation) = entries.read_abbreviation()? else {
                scopes.pop();
                if scopes.is_empty() {
                    return Ok(());
                }
                self.new_info.bytes(&[0]);
                continue;
            };
            entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
            let mut entry =
                Entry { unit, scope: scopes.last().copied().unwrap_or(Scope::Module), attributes: &attributes };
            let (tag, is_root) = (abbreviation.tag(), scopes.is_empty());
            if is_root {
                let program = entry.value(gimli::DW_AT_stmt_list).and_then(|offset| offset.offset_value());
                unit = self.units.iter().position(|unit| Some(unit.program.offset) == program);
            } else if let (gimli::DW_TAG_subprogram, Some(at)) = (tag, address(entry.value(gimli::DW_AT_low_pc))) {
                entry.scope = self.scope_at(unit, at);
            }
            if !is_root || self.new_info.size == 0 {
                self.moved.insert(offset, HEADER + self.new_info.size);
                self.entry(&entry, tag, is_root || abbreviation.has_children(), base)?;
            }
            match abbreviation.has_children() {
                true => scopes.push(entry.scope),
                false if is_root => return Ok(()),
                false => {}
            }
        }
        (1..scopes.len()).for_each(|_| self.new_info.bytes(&[0]));
        Ok(())
    }

    fn print(mut self, text: &mut String) -> Result<(), RecoverError> {
        self.new_abbrev.bytes(&[0]);
        self.new_info.bytes(&[0]);
        let mut info = Section::default();
        info.b32(HEADER - 4 + self.new_info.size);
        info.bytes(&ENCODING.version.to_le_bytes());
        info.b32(".debug_abbrev");
        info.bytes(&[ENCODING.address_size]);
        let mut done = 0;
        for (at, target) in self.references {
            let target = self.moved.get(&target).ok_or(RecoverError::Mismatch("types"))?;
            put!(info.text, "{}.b32 {target}", &self.new_info.text[done..at]);
            done = at;
        }
        info.text.push_str(&self.new_info.text[done..]);
        self.new_lists.print(".debug_loc", text);
        self.new_abbrev.print(".debug_abbrev", text);
        info.print(".debug_info", text);
        Ok(())
    }
}

/// Prints the DWARF of the module that `plan` describes.
pub(super) fn print(
    symbols: &Symbols,
    units: &[Unit],
    plan: &Plan,
    files: &Files,
    text: &mut String,
) -> Result<(), RecoverError> {
    let cubin = symbols.cubin();
    let [info, lists, abbrev, strings] =
        [".debug_info", ".debug_loc", ".debug_abbrev", ".debug_str"].map(|name| cubin.debug_section(name));
    let input = |name, bytes| Input { bytes: cursor(bytes), references: cubin.data_references(name) };
    let (info, lists) = (input(".debug_info", &info), input(".debug_loc", &lists));

    let items = plan.items.iter().map(|&(unit, index)| (unit, &units[unit].items[index]));
    let functions = items.clone().filter(|(_, item)| item.has_body()).map(|(unit, item)| (unit, item.lines.start));
    let lines = items.flat_map(|(unit, item)| {
        let own = units[unit].ptx.lines(item.lines.clone()).filter(|line| line.starts_with('.'));
        own.filter_map(declared_name).filter(move |name| units[unit].ptx.variables().contains_key(*name))
    });
    let (abbreviations, new_abbrev, new_info, new_lists, moved, references) = Default::default();
    let mut translator = Translator {
        symbols,
        units,
        plan,
        files,
        info: &info,
        lists: &lists,
        strings: cursor(&strings).into(),
        functions: functions.collect(),
        variables: lines.collect(),
        data: cubin.program_variables(),
        abbreviations,
        new_abbrev,
        new_info,
        new_lists,
        moved,
        references,
    };
    let (mut headers, abbrev) = (gimli::DebugInfo::from(info.bytes).units(), gimli::DebugAbbrev::from(cursor(&abbrev)));
    while let Some(header) = headers.next()? {
        translator.unit(&header, &header.abbreviations(&abbrev)?)?;
    }
    translator.print(text)
}
