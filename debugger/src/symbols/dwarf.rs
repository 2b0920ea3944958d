//! A handle on one DWARF entry, which hides gimli's units and offsets from the rest.

use std::sync::Arc;

use gimli::{AttributeValue, DwAt, DwTag, Reader as _, UnitOffset};

use crate::ids::Space;
use crate::image::Cubin;

pub(super) type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;
pub(super) type Entry = gimli::DebuggingInformationEntry<Reader>;

/// How many links of `abstract_origin` and `specification` an attribute is looked for along.
const MAX_ORIGINS: usize = 8;

/// The debug information of one image.
pub(super) struct Info {
    pub dwarf: gimli::Dwarf<Reader>,
    pub units: Vec<gimli::Unit<Reader>>,
}

impl Info {
    pub fn load(cubin: &Cubin) -> Arc<Self> {
        let Ok(dwarf) = gimli::Dwarf::load(|section| -> Result<_, std::convert::Infallible> {
            Ok(Reader::new(cubin.debug_section(section.name()).into(), gimli::LittleEndian))
        });
        let mut headers = dwarf.units();
        let units = std::iter::from_fn(|| headers.next().ok().flatten()).filter_map(|h| dwarf.unit(h).ok()).collect();
        Arc::new(Self { dwarf, units })
    }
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

    /// The mangled name, or the plain one where there is no other.
    pub fn linkage_name(&self) -> Option<String> {
        let mangled = self.string(gimli::DW_AT_MIPS_linkage_name).or_else(|| self.string(gimli::DW_AT_linkage_name));
        mangled.or_else(|| self.name())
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
