//! Formats a value as one line of text.

use super::objects::is_table_pointer;
use super::{Contents, Entry, Number, Value, extended, scalar_of};
use crate::ids::{Address, Space};
use crate::symbols::{Location, Scalar, ThreadContext, Type, TypeKind, Unavailable};
use crate::text::grouped;

/// How many scalars of a record or an array are shown before `...`.
const PREVIEW: u32 = 12;
/// How many levels of nesting are shown.
const MAX_DEPTH: u32 = 64;
/// How many bytes of a string are shown.
const MAX_STRING: u64 = 200;

/// How integers are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Radix {
    /// `42`.
    #[default]
    Decimal,
    /// `0x2a`.
    Hexadecimal,
    /// `0b101010`.
    Binary,
    /// Every number in this format, be it an enumerator, a character, a pointer or a floating-point value.
    Forced(Format),
}

/// A format of `print`. As in gdb, all but the last show the bits of a floating-point value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// `0xc8`.
    Hexadecimal,
    /// `0310`.
    Octal,
    /// `0b11001000`.
    Binary,
    /// `-56`.
    Signed,
    /// `200`.
    Unsigned,
    /// `200 '\xc8'`.
    Character,
}

impl Format {
    /// A number whose type has `width` bits. `raw` has fewer if it is a bit field.
    fn apply(self, scalar: Scalar, raw: (u128, u32), width: u32) -> String {
        let integer = |signed| Scalar::Integer { signed, character: false };
        let number = Number::decode(scalar, raw);
        let width = if scalar == Scalar::Extended { extended::WIDTH } else { width };
        let bits = if let Number::Float(_) = number { raw.0 } else { number.integer() as u128 };
        let bits = bits & u128::MAX >> (128 - width);
        match self {
            Self::Hexadecimal => format!("{bits:#x}"),
            Self::Octal if bits == 0 => "0".into(),
            Self::Octal => format!("0{bits:o}"),
            Self::Binary => format!("{bits:#b}"),
            Self::Signed => Number::decode(integer(true), (bits, width)).integer().to_string(),
            Self::Unsigned => bits.to_string(),
            Self::Character => {
                let (byte, signed) = (number.integer() as u8, !matches!(number, Number::Unsigned(_)));
                let text = if byte == b'"' { "\"".into() } else { byte.escape_ascii().to_string() };
                format!("{} '{text}'", Number::decode(integer(signed), (byte.into(), 8)).integer())
            }
        }
    }
}

/// Formats `value` as one line. A part that cannot be read is shown as its reason in angle brackets.
pub fn display(value: &Value, thread: &dyn ThreadContext, radix: Radix) -> String {
    try_display(value, thread, radix).unwrap_or_else(|why| format!("<{why}>"))
}

/// A value as it is shown among the elements of an array, where a pointer does not name its buffer.
pub fn display_as_element(value: &Value, thread: &dyn ThreadContext, radix: Radix) -> Result<String, Unavailable> {
    Printer { thread, radix, budget: PREVIEW, depth: 0 }.value(value)
}

/// Like [`display`], but returns an error if no part of the value can be read.
pub fn try_display(value: &Value, thread: &dyn ThreadContext, radix: Radix) -> Result<String, Unavailable> {
    let text = display_as_element(value, thread, radix)?;
    let derived = value.target(thread).and_then(|target| target.ok()?.most_derived(thread));
    let text = match derived.filter(|_| matches!(value.ty.kind, TypeKind::Pointer(_))) {
        Some(whole) => format!("({} *){text}", whole.ty.name),
        None => text,
    };
    Ok(match value.buffer(thread) {
        _ if let Some(remark) = &value.remark => format!("{text} {remark}"),
        None => text,
        Some((0, buffer)) => format!("{text} to the {}", buffer.description),
        Some((offset, buffer)) => format!("{text} to byte {} of the {}", grouped(offset), buffer.description),
    })
}

struct Printer<'a> {
    thread: &'a dyn ThreadContext,
    radix: Radix,
    budget: u32,
    depth: u32,
}

fn is_character(ty: &Type) -> bool {
    // Unsigned bytes are data far more often than text.
    matches!(ty.kind, TypeKind::Scalar(Scalar::Integer { signed: true, character: true }))
}

impl Printer<'_> {
    fn value(&mut self, value: &Value) -> Result<String, Unavailable> {
        if let Some(why) = value.location.missing() {
            return Err(why.clone());
        }
        if !matches!(value.ty.kind, TypeKind::Record(_) | TypeKind::Array(..)) || value.ty.size <= 1 {
            self.budget = self.budget.saturating_sub(1);
        }
        if let (Radix::Forced(format), Some(scalar)) = (self.radix, scalar_of(&value.ty)) {
            return self.forced(format, scalar, value);
        }
        Ok(match &value.ty.kind {
            TypeKind::Opaque if let Some(code) = value.location.address().filter(|_| value.ty.is_function()) => {
                match self.radix {
                    Radix::Forced(_) => self.integer((code.offset.into(), 64), false),
                    _ => code.to_string(),
                }
            }
            TypeKind::Opaque if value.ty.size > 0 => format!("<cudap cannot show a {}>", value.ty.name),
            TypeKind::Opaque => format!("<{} is not described in the debug information>", value.ty.name),
            TypeKind::Scalar(scalar) => self.scalar(*scalar, value.raw(self.thread)?),
            TypeKind::Enum(signed, names) => {
                let raw = value.raw(self.thread)?;
                match names.iter().find(|(_, bits)| u128::from(*bits) == raw.0).filter(|_| self.radix != Radix::Binary)
                {
                    Some((name, _)) => name.clone(),
                    None => flags(names, raw.0)
                        .filter(|_| self.radix == Radix::Decimal)
                        .unwrap_or_else(|| self.integer(raw, *signed)),
                }
            }
            TypeKind::Pointer(_) => {
                let target = value.target(self.thread).expect("it is a pointer")?;
                let address = target.location.address().expect("a pointer's target is in memory");
                let text = is_character(&target.ty).then(|| self.string(&target.location, None, true).ok()).flatten();
                match target.is_null() || target.ty.is_function() {
                    true => address.to_string(),
                    false => self.address(address) + &text.map(|text| format!(" {text}")).unwrap_or_default(),
                }
            }
            TypeKind::Reference(_) if self.budget == 0 => "...".into(),
            TypeKind::Reference(_) => self.value(&value.target(self.thread).expect("it is a reference")?)?,
            TypeKind::Array(element, Some(length)) if self.is_text(element) => {
                self.string(&value.location, Some(*length), true)?
            }
            TypeKind::Array(_, Some(length)) => {
                self.list((0..*length).filter_map(|index| Some((None, value.element(index)?))))?
            }
            TypeKind::Array(_, None) => {
                value.location.address().map_or("{...}".into(), |address| self.address(address))
            }
            TypeKind::Record(_) => match value.contents(self.thread) {
                Some(contents) => self.contents(contents)?,
                None if let Some(whole) = (!value.is_part).then(|| value.most_derived(self.thread)).flatten() => {
                    format!("{} {}", whole.ty.name, self.members(&whole)?)
                }
                None => self.members(value)?,
            },
        })
    }

    fn is_text(&self, element: &Type) -> bool {
        is_character(element) && !matches!(self.radix, Radix::Forced(_))
    }

    fn forced(&self, format: Format, scalar: Scalar, value: &Value) -> Result<String, Unavailable> {
        let (bits, width) = value.raw(self.thread)?;
        let TypeKind::Pointer(target) = &value.ty.kind else {
            return Ok(format.apply(scalar, (bits, width), value.ty.width()));
        };
        let generic = self.thread.generic_pointer(Address { space: target.space, offset: bits as u64 });
        Ok(format.apply(scalar, (generic.map_or(bits, u128::from), 64), 64))
    }

    fn members(&mut self, record: &Value) -> Result<String, Unavailable> {
        let members = record.shown_members(self.thread).into_iter();
        let says_nothing = |(name, member): &(Option<&str>, Value)| match name {
            Some(name) => is_table_pointer(name),
            None => member.is_base && member.ty.member_names().iter().all(|name| is_table_pointer(name)),
        };
        self.list(members.filter(|member| !says_nothing(member)))
    }

    fn contents(&mut self, contents: Contents) -> Result<String, Unavailable> {
        match contents {
            Contents::Sequence(Ok(ref array))
                if let TypeKind::Array(element, length) = &array.ty.kind
                    && self.is_text(element)
                    && array.is_contiguous() =>
            {
                self.string(&array.location, *length, false)
            }
            Contents::Sequence(array) => self.value(&array?),
            Contents::Array(array) => self.value(&array),
            Contents::Collection(collection) => {
                let entries = collection?.entries(self.thread, 0..u64::from(PREVIEW) + 1)?;
                let key = |entry: &Entry| Some(format!("[{}]", display(entry.key.as_ref()?, self.thread, self.radix)));
                let keys: Vec<_> = entries.iter().map(key).collect();
                self.list(keys.iter().map(Option::as_deref).zip(entries.into_iter().map(|entry| entry.value)))
            }
            Contents::Pointer(pointer) => self.owner(&pointer),
            Contents::Expired(_) => Ok("expired".into()),
            Contents::Iterator(_) if self.budget == 0 => Ok("...".into()),
            Contents::Iterator(element) => {
                self.budget -= 1;
                Ok(format!("-> {}", self.value(&element?)?))
            }
            Contents::Optional(held) => match held? {
                Some(inner) if inner.ty.identifier() == "optional" => Ok(format!("{{{}}}", self.value(&inner)?)),
                held => held.map_or(Ok("nullopt".into()), |held| self.value(&held)),
            },
            Contents::Complex(real, imaginary) => {
                let (real, imaginary) = (self.value(&real)?, self.value(&imaginary)?);
                Ok(imaginary
                    .strip_prefix('-')
                    .map_or(format!("{real} + {imaginary}i"), |size| format!("{real} - {size}i")))
            }
            Contents::Variant(live) => {
                let (name, fields) = live?;
                let fields = fields.shown_members(self.thread);
                Ok(match fields.first() {
                    None => name,
                    Some((Some("__0"), _)) => {
                        let list = self.list(fields.into_iter().map(|(_, field)| (None, field)))?;
                        format!("{name}({})", &list[1..list.len() - 1])
                    }
                    Some(_) => format!("{name} {}", self.list(fields.into_iter())?),
                })
            }
            Contents::Group(text) => text,
        }
    }

    /// A smart pointer, and what it owns: `0x55d0 -> {x = 1}`.
    fn owner(&mut self, pointer: &Value) -> Result<String, Unavailable> {
        let text = self.value(pointer)?;
        let target = pointer.target(self.thread).transpose()?.filter(|it| !it.is_null() && !is_character(&it.ty));
        Ok(match target.filter(|it| self.budget > 0 && !matches!(it.ty.kind, TypeKind::Opaque)) {
            Some(target) => format!("{text} -> {}", self.value(&target).unwrap_or_else(|why| format!("<{why}>"))),
            None => text,
        })
    }

    /// An address with its address space: `0x7f4d00000418 (shared)`. Host memory has no label.
    fn address(&self, address: Address) -> String {
        let space = self.thread.resolve(address).space;
        if space == Space::Generic {
            return address.to_string();
        }
        let is_unreadable = space == Space::Global && self.thread.read(address, &mut [0]).is_err();
        format!(
            "{:#x} ({}{})",
            self.thread.generic_pointer(address).unwrap_or(address.offset),
            space.name(),
            if is_unreadable { ", unreadable" } else { "" }
        )
    }

    /// `{a = 1, b = 2}`, or an error if none of the items can be read.
    fn list<'a>(&mut self, items: impl Iterator<Item = (Option<&'a str>, Value)>) -> Result<String, Unavailable> {
        let (mut shown, mut failure, mut any_read) = (Vec::new(), None, false);
        for (label, item) in items {
            if self.budget == 0 || shown.len() >= PREVIEW as usize {
                shown.push("...".into());
                break;
            }
            self.depth += 1;
            let text = if self.depth > MAX_DEPTH { Ok("...".into()) } else { self.value(&item) };
            self.depth -= 1;
            let text = text.inspect(|_| any_read = true).unwrap_or_else(|why| format!("<{}>", failure.insert(why)));
            // A corrupt container may contain itself many times over.
            self.budget = self.budget.saturating_sub((text == "...").into());
            shown.push(label.map_or(text.clone(), |label| format!("{label} = {text}")));
        }
        failure.filter(|_| !any_read).map_or_else(|| Ok(format!("{{{}}}", shown.join(", "))), Err)
    }

    fn integer(&self, raw: (u128, u32), signed: bool) -> String {
        match self.radix {
            Radix::Hexadecimal => format!("{:#x}", raw.0),
            Radix::Binary => format!("{:#b}", raw.0),
            Radix::Decimal if signed => {
                Number::decode(Scalar::Integer { signed, character: false }, raw).integer().to_string()
            }
            Radix::Decimal => raw.0.to_string(),
            Radix::Forced(format) => format.apply(Scalar::Integer { signed, character: false }, raw, raw.1),
        }
    }

    fn scalar(&self, scalar: Scalar, raw: (u128, u32)) -> String {
        match scalar {
            Scalar::Bool => (raw.0 != 0).to_string(),
            Scalar::Integer { signed, character: true } if (0x20..0x7f).contains(&raw.0) => {
                format!("{} {:?}", self.integer(raw, signed), raw.0 as u8 as char)
            }
            Scalar::Integer { signed, .. } => self.integer(raw, signed),
            Scalar::Extended => extended::digits(raw.0).unwrap_or_else(|| float(extended::to_double(raw.0))),
            Scalar::Float if raw.1 == 64 => float(f64::from_bits(raw.0 as u64)),
            Scalar::Float | Scalar::Narrow(_) => float(Number::decode(scalar, raw).float() as f32),
        }
    }

    /// The text at `location`, up to `length`, or to its NUL if that ends it.
    fn string(&self, location: &Location, length: Option<u64>, ends_at_nul: bool) -> Result<String, Unavailable> {
        let limit = length.unwrap_or(u64::MAX).min(MAX_STRING);
        let mut bytes = Vec::new();
        // The string may end just before unmapped memory, so a failed read is retried one byte at a time.
        let mut step = 32;
        while (bytes.len() as u64) < limit && !(ends_at_nul && bytes.contains(&0)) {
            let mut part = vec![0; step.min(limit - bytes.len() as u64) as usize];
            match location.plus(bytes.len() as u64).read(self.thread, &mut part) {
                Ok(()) => bytes.extend(part),
                Err(_) if step > 1 => step = 1,
                Err(why) if bytes.is_empty() => return Err(why),
                Err(_) => break,
            }
        }
        let text = bytes.split(|byte| ends_at_nul && *byte == 0).next().unwrap_or_default();
        let mut shown = String::from('"');
        for chunk in text.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    '"' | '\\' | '\n' | '\t' | '\r' => shown.extend(c.escape_default()),
                    _ if c.is_control() => shown.extend(c.encode_utf8(&mut [0; 4]).bytes().map(escaped)),
                    _ => shown.push(c),
                }
            }
            shown.extend(chunk.invalid().iter().copied().map(escaped));
        }
        let whole = text.len() < bytes.len() || length == Some(bytes.len() as u64);
        Ok(shown + if whole { "\"" } else { "\"..." })
    }
}

/// `Read | Run`, for an enumeration of bit flags.
fn flags(names: &[(String, u64)], bits: u128) -> Option<String> {
    let set: Vec<_> = names.iter().filter(|(_, bit)| bits & u128::from(*bit) != 0).collect();
    let is_exact = bits != 0 && set.iter().map(|(_, bit)| u128::from(*bit)).sum::<u128>() == bits;
    // 0, 1 and 2 are far more often a sequence than flags.
    let are_flags = names.iter().all(|(_, bit)| bit.count_ones() <= 1) && names.iter().any(|(_, bit)| *bit > 2);
    (are_flags && is_exact).then(|| set.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(" | "))
}

/// The shortest text that reads back as the same number.
fn float(number: impl std::fmt::Debug) -> String {
    let text = format!("{number:?}").replace("NaN", "nan");
    text.strip_suffix(".0").map(String::from).unwrap_or(text)
}

fn escaped(byte: u8) -> String {
    format!("\\x{byte:02x}")
}
