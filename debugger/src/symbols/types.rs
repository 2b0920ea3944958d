//! C++ types.

use std::sync::{Arc, OnceLock};

use gimli::Reader as _;

use super::dwarf::Die;
use super::names;
use crate::ids::Space;

/// How deep types may nest by value. Only damaged information comes near it.
const MAX_DEPTH: u32 = 64;

/// A type. A typedef is its underlying type under another name.
#[derive(Debug, Clone)]
pub struct Type {
    /// Its name, as one would write it in a cast.
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
    /// What it is made of.
    pub kind: Kind,
}

/// How a scalar's bits are to be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    /// `bool`.
    Bool,
    /// An integer. `character` marks the `char` types.
    Integer {
        /// Whether it has a sign.
        signed: bool,
        /// Whether it is shown as a character too.
        character: bool,
    },
    /// `float` or `double`, by its size.
    Float,
    /// `__half`.
    Half,
    /// `__nv_bfloat16`.
    BFloat16,
}

/// The families of types.
#[derive(Debug, Clone)]
pub enum Kind {
    /// `void`, a function, or a type that the compiler did not describe.
    Opaque,
    /// A number.
    Scalar(Scalar),
    /// An enumeration: whether it is signed, and each name with the low bits of its value.
    Enum(bool, Arc<[(String, u64)]>),
    /// A pointer.
    Pointer(Pointee),
    /// A reference.
    Reference(Pointee),
    /// An array, with its length where the type has one.
    Array(Arc<Type>, Option<u64>),
    /// A struct, class or union.
    Record(Arc<[Member]>),
}

/// A data member or a base class.
#[derive(Debug, Clone)]
pub struct Member {
    /// Its name: for a base class the type's, and empty for an anonymous union.
    pub name: String,
    /// Its type.
    pub ty: Arc<Type>,
    /// Its distance in bytes from the start of the record.
    pub offset: u64,
    /// For a bit field: its lowest bit counted from `offset`, and its width.
    pub bits: Option<(u32, u32)>,
    /// Whether it is a base class.
    pub is_base: bool,
}

/// What a pointer points at. It is read on first use, since types refer to themselves through pointers.
#[derive(Debug, Clone)]
pub struct Pointee {
    /// The memory that the pointer's value is an address in.
    pub space: Space,
    entry: Option<Die>,
    ty: OnceLock<Arc<Type>>,
}

impl Pointee {
    /// A target of a known type.
    pub fn new(ty: Arc<Type>, space: Space) -> Self {
        Self { space, entry: None, ty: ty.into() }
    }

    /// The target's type.
    pub fn ty(&self) -> &Arc<Type> {
        self.ty.get_or_init(|| Type::read(self.entry.as_ref()))
    }
}

impl Type {
    /// A number type.
    pub fn scalar(name: &str, size: u64, scalar: Scalar) -> Arc<Self> {
        Arc::new(Self { name: name.into(), size, kind: Kind::Scalar(scalar) })
    }

    /// An array of `element`.
    pub fn array(element: Arc<Self>, length: Option<u64>) -> Arc<Self> {
        let bounds = length.map_or("[]".into(), |length| format!("[{length}]"));
        let inner_bounds = element.name.find('[').filter(|_| element.name.ends_with(']'));
        let (before, after) = element.name.split_at(inner_bounds.unwrap_or(element.name.len()));
        let size = element.size.saturating_mul(length.unwrap_or(0));
        Arc::new(Self { name: format!("{before}{bounds}{after}"), size, kind: Kind::Array(element, length) })
    }

    /// The type that `entry` describes. No entry means `void`.
    pub(super) fn read(entry: Option<&Die>) -> Arc<Self> {
        read(entry, 0, &mut Default::default())
    }
}

/// The types met so far in one call of [`Type::read`], so that a type used twice at each level is read once.
type Seen = std::collections::HashMap<(usize, usize), Arc<Type>>;

fn read(entry: Option<&Die>, depth: u32, seen: &mut Seen) -> Arc<Type> {
    let Some(die) = entry.filter(|_| depth < MAX_DEPTH) else {
        return Arc::new(Type { name: "void".into(), size: 0, kind: Kind::Opaque });
    };
    let key = (die.unit, die.offset.0);
    if let Some(known) = seen.get(&key) {
        return known.clone();
    }
    let mut inner = |die: &Die| read(die.type_entry().as_ref(), depth + 1, seen);
    let (name, size) = (name_of(Some(die), 0), die.number(gimli::DW_AT_byte_size));
    let pointee =
        || Pointee { space: die.space().unwrap_or(Space::Generic), entry: die.type_entry(), ty: OnceLock::new() };
    let (size, kind) = match die.tag() {
        gimli::DW_TAG_base_type => (size.unwrap_or(0), base_kind(die)),
        gimli::DW_TAG_pointer_type => (size.unwrap_or(8), Kind::Pointer(pointee())),
        gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => (8, Kind::Reference(pointee())),
        gimli::DW_TAG_typedef
        | gimli::DW_TAG_const_type
        | gimli::DW_TAG_volatile_type
        | gimli::DW_TAG_restrict_type => {
            let inner = inner(die);
            (inner.size, inner.kind.clone())
        }
        gimli::DW_TAG_array_type => {
            let array = lengths(die).into_iter().rev().fold(inner(die), Type::array);
            (array.size, array.kind.clone())
        }
        gimli::DW_TAG_enumeration_type => (size.unwrap_or(4), enumeration(die, size.unwrap_or(4), &inner(die))),
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => match (&*name, size) {
            // To the compiler these are structs around an integer.
            ("__half", Some(2)) => (2, Kind::Scalar(Scalar::Half)),
            ("__nv_bfloat16", Some(2)) => (2, Kind::Scalar(Scalar::BFloat16)),
            (_, None) => (0, Kind::Opaque),
            (_, Some(size)) => {
                (size, Kind::Record(die.children().iter().filter_map(|m| member(m, &mut inner)).collect()))
            }
        },
        _ => (size.unwrap_or(0), Kind::Opaque),
    };
    seen.entry(key).or_insert(Arc::new(Type { name, size, kind })).clone()
}

fn name_of(entry: Option<&Die>, depth: u32) -> String {
    let Some(die) = entry.filter(|_| depth < MAX_DEPTH) else { return "void".into() };
    let inner = || name_of(die.type_entry().as_ref(), depth + 1);
    let qualified = |word: &str| match inner() {
        pointer if pointer.ends_with('*') => format!("{pointer}{word}"),
        other => format!("{word} {other}"),
    };
    let derived = |sign: &str| match inner() {
        pointer if pointer.ends_with('*') => format!("{pointer}{sign}"),
        other => format!("{other} {sign}"),
    };
    match die.tag() {
        gimli::DW_TAG_pointer_type => derived("*"),
        gimli::DW_TAG_reference_type => derived("&"),
        gimli::DW_TAG_rvalue_reference_type => derived("&&"),
        gimli::DW_TAG_const_type => qualified("const"),
        gimli::DW_TAG_volatile_type => qualified("volatile"),
        gimli::DW_TAG_restrict_type => inner(),
        gimli::DW_TAG_subroutine_type => format!("{} ()", inner()),
        gimli::DW_TAG_array_type => {
            let element = Arc::new(Type { name: inner(), size: 0, kind: Kind::Opaque });
            lengths(die).into_iter().rev().fold(element, Type::array).name.clone()
        }
        // nvcc describes a class a second time, under this prefix, for its use as a base.
        _ => die.name().map_or("(anonymous)".into(), |name| match name.strip_prefix("__SO__") {
            Some(base) => names::qualified(&format!("_Z{base}")),
            None => names::qualified(&name),
        }),
    }
}

fn base_kind(die: &Die) -> Kind {
    let Some(gimli::AttributeValue::Encoding(encoding)) = die.attribute(gimli::DW_AT_encoding).map(|a| a.value())
    else {
        return Kind::Opaque;
    };
    let integer = |signed, character| Kind::Scalar(Scalar::Integer { signed, character });
    match (encoding, die.number(gimli::DW_AT_byte_size).unwrap_or(0)) {
        (_, 0 | 17..) => Kind::Opaque,
        (gimli::DW_ATE_boolean, _) => Kind::Scalar(Scalar::Bool),
        (gimli::DW_ATE_float, 2) => Kind::Scalar(Scalar::Half),
        (gimli::DW_ATE_float, 4 | 8) => Kind::Scalar(Scalar::Float),
        (gimli::DW_ATE_signed, _) => integer(true, false),
        (gimli::DW_ATE_unsigned | gimli::DW_ATE_UTF, _) => integer(false, false),
        (gimli::DW_ATE_signed_char, _) => integer(true, true),
        (gimli::DW_ATE_unsigned_char, _) => integer(false, true),
        _ => Kind::Opaque,
    }
}

/// An array's length in each dimension. nvcc writes 0 for one that is not known.
fn lengths(array: &Die) -> Vec<Option<u64>> {
    let length = |range: &Die| {
        range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
    };
    array.children().iter().take(MAX_DEPTH as usize).map(|range| length(range).filter(|length| *length != 0)).collect()
}

fn enumeration(die: &Die, size: u64, underlying: &Type) -> Kind {
    let mask = u64::MAX >> (64 - 8 * size.clamp(1, 8));
    let enumerator = |die: &Die| {
        let bits = crate::image::integer_at(&die.constant()?, 0, 8)?;
        Some((names::qualified(&die.name()?), bits & mask))
    };
    let signed = !matches!(underlying.kind, Kind::Scalar(Scalar::Integer { signed: false, .. }));
    Kind::Enum(signed, die.children().iter().filter_map(enumerator).collect())
}

fn member(die: &Die, type_of: &mut impl FnMut(&Die) -> Arc<Type>) -> Option<Member> {
    let is_static = die.attribute(gimli::DW_AT_declaration).is_some() || die.attribute(gimli::DW_AT_external).is_some();
    if is_static || !matches!(die.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance) {
        return None;
    }
    let (ty, name) = (type_of(die), die.name().unwrap_or_default());
    let mut offset = match die.attribute(gimli::DW_AT_data_member_location) {
        None => 0,
        Some(location) => match location.exprloc_value() {
            None => location.udata_value()?,
            // Anything but a plain offset is a virtual base, which has no fixed place.
            Some(gimli::Expression(mut bytes)) => {
                (bytes.read_u8().ok()? == gimli::DW_OP_plus_uconst.0).then(|| bytes.read_uleb128().ok())??
            }
        },
    };
    let mut bits = None;
    if let Some(width) = die.number(gimli::DW_AT_bit_size) {
        // DWARF 2 counts from the top bit of the storage unit, and goes negative for a packed field.
        let from_top = die.attribute(gimli::DW_AT_bit_offset).and_then(|a| a.sdata_value()).map(|top| top as u64);
        let unit = die.number(gimli::DW_AT_byte_size).unwrap_or(ty.size).wrapping_mul(8);
        let lowest = from_top.map(|top| unit.wrapping_sub(top).wrapping_sub(width));
        let lowest = lowest.or_else(|| die.number(gimli::DW_AT_data_bit_offset)).unwrap_or(0);
        offset = offset.wrapping_add(lowest / 8);
        bits = Some(((lowest % 8) as u32, width.clamp(1, 64) as u32));
    }
    // nvcc writes a base class as a member.
    let is_base = die.tag() == gimli::DW_TAG_inheritance || name.starts_with("__b_");
    Some(Member { name: if is_base { ty.name.clone() } else { name }, ty, offset, bits, is_base })
}
