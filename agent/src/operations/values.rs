//! The numbers and the tensors among an operation's arguments and results.

use super::library::{Library, Value, last};
use super::view::{Format, View};
use crate::call::read;
use crate::shared::{Class, Output};

/// The tags of an `IValue` that are the same in all releases.
const NONE: u32 = 0;
const TENSOR: u32 = 1;
const DOUBLE: u32 = 3;
const COMPLEX: u32 = 4;
/// Where an object with a count of references has its first member: a tensor's storage, a storage's address, a list's vector
/// and a complex number's parts.
const FIRST_MEMBER_AT: u64 = 16;
const STORAGE_SIZE_AT: u64 = 48;
/// Types of device.
const CPU: u64 = 0;
const CUDA: u64 = 1;

/// A tensor of floating-point numbers on a GPU, which has elements.
#[derive(Clone, Copy)]
pub struct Tensor {
    pub view: View,
    /// Its type, its sizes and its strides.
    pub layout: Output,
    pub device: u64,
    /// The address of the memory that it shares with its views.
    pub storage: u64,
}

impl Tensor {
    /// The same as an output with this name, and this position in a list.
    pub fn named(self, name: &'static str, position: Option<u64>) -> Self {
        let (name, position) = (crate::python::address_and_length(name.as_bytes()), position.map_or(0, |it| it + 1));
        Self { layout: Output { name, position, ..self.layout }, ..self }
    }
}

/// A value that is or may have a floating-point number.
#[expect(clippy::large_enum_variant, reason = "most are tensors, and none is kept")]
pub enum Operand {
    Number(Class),
    Tensor(Tensor),
    /// A tensor with several elements that is not on a GPU.
    Elsewhere,
    /// One that is not an array in memory: it is sparse or nested, or it stands for others.
    Opaque,
    /// One with a type or a layout that the agent's kernel cannot read.
    Unreadable,
}

impl Library {
    /// # Safety
    /// `object` must be a `TensorImpl` that is alive.
    pub unsafe fn tensor(&self, object: u64) -> Option<Operand> {
        // SAFETY: the caller's promise. The getters throw nothing for a plain tensor that has memory.
        unsafe {
            let word = |address| read::<u64>(address).unwrap_or(0);
            (object != self.undefined).then_some(())?;
            let storage = if word(object) == self.plain_class { word(object + FIRST_MEMBER_AT) } else { 0 };
            (storage == 0 || word(storage + STORAGE_SIZE_AT) != 0).then_some(())?;
            let storage = if storage == 0 { 0 } else { word(storage + FIRST_MEMBER_AT) };
            if storage == 0 {
                return Some(Operand::Opaque);
            }
            let [element, device_type, device, rank, sizes, strides, offset] = self.getters.map(|get| {
                let mut result = 0;
                get(&object, &mut result);
                result
            });
            let array = |at| if rank == 0 { &[] } else { std::slice::from_raw_parts(at as *const u64, rank as usize) };
            let (sizes, strides) = (array(sizes), array(strides));
            (!sizes.contains(&0) && !Format::is_integer(element)).then_some(())?;
            let view = Format::of(element).and_then(|format| View::new(format, storage, offset, sizes, strides));
            Some(match (view, device_type) {
                (Some(view), CUDA) => {
                    Operand::Tensor(Tensor { view, layout: Output::new(element, sizes, strides), device, storage })
                }
                (None, CUDA) => Operand::Unreadable,
                (Some(view), CPU) if sizes.iter().all(|size| *size == 1) => Operand::Number(view.read_on_host()),
                _ => Operand::Elsewhere,
            })
        }
    }

    /// The operands in `value`, each with its position if `value` is a list.
    ///
    /// # Safety
    /// It must be alive, and be None or a list if `is_list`.
    pub unsafe fn operands(&self, value: &Value, is_list: bool) -> impl Iterator<Item = (Option<u64>, Operand)> {
        // SAFETY: the caller's promise, and the tag says what a payload is.
        unsafe {
            let list = (is_list && value[1] as u32 != NONE).then(|| read(value[0] + FIRST_MEMBER_AT)).flatten();
            let items = list.and_then(|[start, end]: [u64; 2]| {
                let length = (end - start) / size_of::<Value>() as u64;
                last(start, length, length as usize)
            });
            let operand = move |&[payload, tag]: &Value| match tag as u32 {
                TENSOR => self.tensor(payload),
                DOUBLE => Some(Operand::Number(Class::of(f64::from_bits(payload)))),
                COMPLEX => {
                    read::<[f64; 2]>(payload + FIRST_MEMBER_AT)?.map(Class::of).into_iter().max().map(Operand::Number)
                }
                _ => None,
            };
            let all = (0..).zip(items.unwrap_or(std::slice::from_ref(value)));
            all.filter_map(move |(position, item)| Some((is_list.then_some(position), operand(item)?)))
        }
    }
}
