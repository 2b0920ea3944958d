//! A handle on one DWARF entry, which hides gimli's units and offsets from the rest.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use gimli::{AttributeValue, DwAt, DwTag, Reader as _, UnitOffset};

use crate::ids::Space;
use crate::image::{Cubin, HostImage};

pub(super) type Reader = gimli::EndianReader<gimli::LittleEndian, Section>;
pub(super) type Entry = gimli::DebuggingInformationEntry<Reader>;

/// How many links of `abstract_origin` and `specification` an attribute is looked for along.
const MAX_ORIGINS: usize = 8;

/// The bytes of a section, which stay in the file's mapping.
#[derive(Debug, Clone)]
pub(super) struct Section(Bytes);

impl std::ops::Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: `Bytes` never moves what it holds, and its clones share that.
unsafe impl gimli::StableDeref for Section {}
// SAFETY: the same.
unsafe impl gimli::CloneStableDeref for Section {}

pub(super) fn reader(bytes: Bytes) -> Reader {
    Reader::new(Section(bytes), gimli::LittleEndian)
}

/// The namespaces and classes of a unit, in their order: the offsets of what each one holds, and its own entry.
type Enclosures = Vec<(Range<usize>, Option<usize>)>;

/// The debug information of one image.
pub(super) struct Info {
    pub dwarf: gimli::Dwarf<Reader>,
    pub units: Vec<gimli::Unit<Reader>>,
    /// For each unit of a host's image. nvcc writes mangled names, which have their scopes in them.
    enclosures: Vec<OnceLock<Enclosures>>,
    /// The records that a host's image defines, by their plain names.
    records: OnceLock<std::collections::HashMap<String, Vec<(usize, UnitOffset)>>>,
}

impl Info {
    pub fn load(cubin: &Cubin) -> Arc<Self> {
        Self::read(|name| cubin.debug_section(name).into()).into()
    }

    pub fn of_host(image: &HostImage) -> Arc<Self> {
        let info = Self::read(|name| image.debug_section(name));
        Self { enclosures: vec![OnceLock::new(); info.units.len()], ..info }.into()
    }

    fn read(section: impl Fn(&str) -> Bytes) -> Self {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, std::convert::Infallible>(reader(section(id.name()))));
        let mut headers = dwarf.units();
        let units = std::iter::from_fn(|| headers.next().ok().flatten()).filter_map(|h| dwarf.unit(h).ok()).collect();
        Self { dwarf, units, enclosures: Vec::new(), records: OnceLock::new() }
    }

    /// Calls `visit` for each entry of a unit, up to any damage.
    pub fn walk(self: &Arc<Self>, unit: usize, mut visit: impl FnMut(&Entry, &dyn Fn() -> Die)) {
        let mut entries = self.units[unit].entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            visit(entry, &|| Die { info: self.clone(), unit, offset: entry.offset() });
        }
    }
}

pub(super) fn is_record(tag: DwTag) -> bool {
    matches!(tag, gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type)
}

/// One entry.
#[derive(Clone)]
pub(super) struct Die {
    pub info: Arc<Info>,
    pub unit: usize,
    pub offset: UnitOffset,
}

impl std::fmt::Debug for Die {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Die({}, {:#x})", self.unit, self.offset.0)
    }
}

impl Die {
    pub fn unit(&self) -> gimli::UnitRef<'_, Reader> {
        self.info.units[self.unit].unit_ref(&self.info.dwarf)
    }

    fn entry(&self) -> Option<Entry> {
        self.unit().entry(self.offset).ok()
    }

    /// Another entry of its unit.
    pub fn sibling_at(&self, offset: gimli::UnitOffset) -> Self {
        Self { offset, ..self.clone() }
    }

    pub fn tag(&self) -> DwTag {
        self.entry().map_or(gimli::DW_TAG_null, |entry| entry.tag())
    }

    fn follow(&self, reference: AttributeValue<Reader>) -> Option<Self> {
        let (unit, offset) = match reference {
            AttributeValue::UnitRef(offset) => (self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let mut units = self.info.units.iter().enumerate();
                units.find_map(|(index, unit)| Some((index, offset.to_unit_offset(&unit.header)?)))?
            }
            _ => return None,
        };
        Some(Self { info: self.info.clone(), unit, offset })
    }

    /// An attribute and the entry that has it: this one, or one that this is a concrete copy of.
    fn inherited(&self, name: DwAt) -> Option<(Self, gimli::Attribute<Reader>)> {
        let mut die = self.clone();
        for _ in 0..MAX_ORIGINS {
            let entry = die.entry()?;
            if let Some(attribute) = entry.attr(name) {
                return Some((die, attribute.clone()));
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            die = die.follow(origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))?)?;
        }
        None
    }

    pub fn attribute(&self, name: DwAt) -> Option<gimli::Attribute<Reader>> {
        Some(self.inherited(name)?.1)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.udata_value()
    }

    fn string(&self, name: DwAt) -> Option<String> {
        let (die, attribute) = self.inherited(name)?;
        Some(die.unit().attr_string(attribute.value()).ok()?.to_string_lossy().ok()?.into_owned())
    }

    pub fn name(&self) -> Option<String> {
        self.string(gimli::DW_AT_name)
    }

    pub fn mangled_name(&self) -> Option<String> {
        self.string(gimli::DW_AT_MIPS_linkage_name).or_else(|| self.string(gimli::DW_AT_linkage_name))
    }

    /// The mangled name, or the plain one where there is no other.
    pub fn linkage_name(&self) -> Option<String> {
        self.mangled_name().or_else(|| self.name())
    }

    /// Its name, on the host with the namespaces and classes that it is in.
    pub fn scoped_name(&self) -> Option<String> {
        let (named, _) = self.inherited(gimli::DW_AT_name)?;
        let Some(all) = self.info.enclosures.get(named.unit) else { return self.name() };
        let all = all.get_or_init(|| named.find_enclosures());
        let last = all.partition_point(|(inside, _)| inside.start < named.offset.0).checked_sub(1);
        let around =
            std::iter::successors(last, |index| all[*index].1).filter(|it| all[*it].0.contains(&named.offset.0));
        // An inline namespace, as the standard library has for its versions, is no part of what people call a type.
        let scopes = around.map(|index| Self { offset: UnitOffset(all[index].0.start), ..named.clone() });
        let scopes = scopes.filter(|scope| scope.attribute(gimli::DW_AT_export_symbols).is_none());
        let names = scopes.filter_map(|scope| scope.name()).filter(|name| name != "__cxx11");
        Some(names.fold(self.name()?, |inner, outer| format!("{outer}::{inner}")))
    }

    fn find_enclosures(&self) -> Enclosures {
        let (mut all, mut open) = (Enclosures::new(), Vec::<(isize, usize)>::new());
        self.info.walk(self.unit, |entry, _| {
            while let Some((_, index)) = open.pop_if(|(depth, _)| *depth >= entry.depth()) {
                all[index].0.end = entry.offset().0;
            }
            if entry.has_children() && (is_record(entry.tag()) || entry.tag() == gimli::DW_TAG_namespace) {
                all.push((entry.offset().0..usize::MAX, open.last().map(|(_, index)| *index)));
                open.push((entry.depth(), all.len() - 1));
            }
        });
        all
    }

    /// For a record that a host's unit only declares: its entry in one that defines it.
    pub fn definition(&self) -> Option<Self> {
        let records = self.info.records.get_or_init(|| {
            let mut records = std::collections::HashMap::<_, Vec<_>>::new();
            for unit in 0..self.info.enclosures.len() {
                self.info.walk(unit, |entry, die| {
                    let is_defined = is_record(entry.tag()) && entry.has_attr(gimli::DW_AT_byte_size);
                    if let Some(name) = is_defined.then(|| die().name()).flatten() {
                        records.entry(name).or_default().push((unit, entry.offset()));
                    }
                });
            }
            records
        });
        let (named, wanted) = (records.get(&self.name()?)?, self.scoped_name());
        let mut all = named.iter().map(|&(unit, offset)| Self { info: self.info.clone(), unit, offset });
        all.find(|die| die.scoped_name() == wanted)
    }

    pub fn type_entry(&self) -> Option<Self> {
        let (die, attribute) = self.inherited(gimli::DW_AT_type)?;
        die.follow(attribute.value())
    }

    /// The memory that `DW_AT_address_class` names: where a variable is, or where a pointer's target is.
    pub fn space(&self) -> Option<Space> {
        let AttributeValue::AddressClass(class) = self.attribute(gimli::DW_AT_address_class)?.value() else {
            return None;
        };
        match class.0 {
            4 => Some(Space::Constant),
            5 => Some(Space::Global),
            6 => Some(Space::Local),
            7 => Some(Space::Parameter),
            8 => Some(Space::Shared),
            12 => Some(Space::Generic),
            _ => None,
        }
    }

    /// The value of `DW_AT_const_value`, little-endian and at least as long as its type.
    pub fn constant(&self) -> Option<Vec<u8>> {
        let attribute = self.attribute(gimli::DW_AT_const_value)?;
        match attribute.value() {
            AttributeValue::Block(block) => Some(block.to_slice().ok()?.into_owned()),
            AttributeValue::Sdata(value) => Some(i128::from(value).to_le_bytes().into()),
            _ => Some(u128::from(attribute.udata_value()?).to_le_bytes().into()),
        }
    }

    pub fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        let unit = self.unit();
        let mut collect = || -> gimli::Result<()> {
            let mut tree = unit.entries_tree(Some(self.offset))?;
            let mut nodes = tree.root()?.children();
            while let Some(node) = nodes.next()? {
                children.push(Self { offset: node.entry().offset(), ..self.clone() });
            }
            Ok(())
        };
        if let Err(error) = collect() {
            tracing::warn!("debug information is damaged at {self:?}: {error}");
        }
        children
    }
}
