//! Declarations of registers and variables, and literals.

use super::rounding::{Format, Rounding};
use super::types::Type;
use crate::module::Module;
use crate::token::{StateSpace, integer, split_list, vector_length};

/// The largest variable that is accepted, so that no sum of sizes overflows.
const MAX_SIZE: usize = 1 << 40;

/// One name that a directive declares.
#[derive(Clone, Copy)]
pub struct Variable<'a> {
    /// A family of registers has its count too, as in `%r<9>`.
    pub name: &'a str,
    /// None for a register.
    pub space: Option<StateSpace>,
    /// That of its elements.
    pub(super) ty: Type,
    /// It is 0 for an array with no length.
    pub size: usize,
    /// In bytes.
    pub alignment: usize,
    /// What follows its `=`.
    initializer: &'a str,
}

impl<'a> Variable<'a> {
    /// Those of a module in global, shared and constant memory. Arrays with no length come last, as dynamic shared memory does.
    pub fn all_of(module: &'a Module) -> Vec<Self> {
        let has_space = |line: &&str| [".global", ".shared", ".const"].iter().any(|space| line.contains(space));
        let lines = module.lines(0..module.line_count()).filter(|line| line.starts_with('.')).filter(has_space);
        let mut all: Vec<_> = lines.filter_map(Self::parse).flatten().collect();
        all.retain(|it| matches!(it.space, Some(StateSpace::Global | StateSpace::Shared | StateSpace::Const)));
        all.sort_by_key(|variable| variable.size == 0);
        all
    }

    /// The bytes of its initializer. `address_of` gives the address of a symbol, and is told whether a generic one is wanted.
    pub fn initial_bytes(&self, address_of: impl Fn(&str, bool) -> Option<u64>) -> Option<Vec<u8>> {
        // An item may be such as `generic(table)+8`.
        let address = |item: &str| {
            let (name, offset) = item.split_once('+').unwrap_or((item, "0"));
            let generic = name.strip_prefix("generic(").and_then(|name| name.strip_suffix(')'));
            address_of(generic.unwrap_or(name), generic.is_some())?.checked_add_signed(integer(offset)?)
        };
        let mut bytes = Vec::new();
        for item in self.initializer.split(['{', '}', ',']).map(str::trim).filter(|item| !item.is_empty()) {
            bytes.extend(&literal(item, self.ty).or_else(|| address(item))?.to_le_bytes()[..self.ty.size()]);
        }
        Some(bytes)
    }

    /// All that `directive` declares. None if it is no declaration, or has a type that is not implemented.
    pub(super) fn parse(directive: &'a str) -> Option<Vec<Self>> {
        let mut rest = directive.trim_end_matches(';');
        let (mut space, mut ty, mut lanes, mut alignment, mut is_pointer) = (None, None, 1, 1, false);
        let word = |text: &'a str| text.split_at(text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len()));
        while let Some(attribute) = rest.trim_start().strip_prefix('.') {
            let name;
            (name, rest) = word(attribute);
            match name {
                "attribute" => rest = rest.split_once(')')?.1,
                // What follows `.ptr` is about the memory that is pointed at.
                "ptr" => is_pointer = true,
                "align" => {
                    let number;
                    (number, rest) = word(rest.trim_start());
                    let number = number.parse::<u16>().ok().filter(|number| number.is_power_of_two())?;
                    alignment = if is_pointer { alignment } else { number.into() };
                }
                "reg" => space = Some(None),
                _ => {
                    space = space.or(StateSpace::named(name).map(Some));
                    ty = ty.or(Type::named(name));
                    lanes = vector_length(name).map_or(lanes, |lanes| lanes as usize);
                }
            }
        }
        let (space, ty) = (space.filter(|space| space.is_some() || lanes == 1)?, ty?);
        let one = |text: &'a str| {
            let (head, initializer) = text.split_once('=').unwrap_or((text, ""));
            let (mut parts, element) = (head.trim_end().split('['), ty.size() * lanes);
            let name = parts.next()?.trim_end();
            let size = parts.try_fold(element, |size, length| match length.trim_end().strip_suffix(']')? {
                "" => Some(0),
                length => size.checked_mul(integer(length)? as usize).filter(|size| *size <= MAX_SIZE),
            })?;
            Some(Self { name, space, ty, size, alignment: alignment.max(element), initializer })
        };
        split_list(rest).into_iter().map(one).collect()
    }

    /// Whether it is `name`, or a family that has that.
    pub(super) fn declares(&self, name: &str) -> bool {
        let in_family = || {
            let (family, count) = self.name.strip_suffix('>')?.split_once('<')?;
            Some(name.strip_prefix(family)?.parse::<u32>().ok()? < count.parse().ok()?)
        };
        self.name == name || in_family() == Some(true)
    }
}

/// The bits of a number that is an operand of type `ty`.
pub fn literal(text: &str, ty: Type) -> Option<u64> {
    let float = |format: Format, bits| match ty {
        Type::Float(own) if own != format => Some(own.encode(format.value(bits), Rounding::Nearest)),
        _ => (ty.bits() == format.bits()).then_some(bits),
    };
    match text.split_at_checked(2) {
        Some(("0f" | "0F", digits)) => float(Format::Single, u64::from_str_radix(digits, 16).ok()?),
        Some(("0d" | "0D", digits)) => float(Format::Double, u64::from_str_radix(digits, 16).ok()?),
        Some(("0b" | "0B", digits)) => u64::from_str_radix(digits, 2).ok(),
        _ if text.contains('.') => float(Format::Double, text.parse::<f64>().ok()?.to_bits()),
        _ if text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit()) => {
            u64::from_str_radix(text, 8).ok()
        }
        _ if text == "WARP_SZ" => Some(32),
        _ => integer(text).map(|value| value as u64),
    }
}
