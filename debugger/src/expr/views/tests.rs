//! Views as nvcc describes them. No dump has any, so they are the initial values of a cubin's global variables.

use std::path::Path;
use std::rc::Rc;

use object::{Object, ObjectSection, ObjectSymbol};

use super::{Formula, Views, file, layout, with_formulas};
use crate::ids::{Address, Register};
use crate::symbols::{Slot, Symbols, ThreadContext, Unavailable};
use crate::value::{Radix, Value, display, set_views};

/// Memory in which each `float` is its own index.
struct Indices;

impl ThreadContext for Indices {
    fn register(&self, _: Register) -> Result<u32, Unavailable> {
        Err(Unavailable::OptimisedOut)
    }

    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        (address.offset..).zip(buffer).for_each(|(at, byte)| *byte = ((at / 4) as f32).to_le_bytes()[at as usize % 4]);
        Ok(())
    }

    fn resolve(&self, address: Address) -> Address {
        address
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        Some(address.offset)
    }
}

/// What a probe would compute.
fn evaluate(formula: &Formula, view: &Value) -> i128 {
    match formula {
        Formula::Known(number) => *number,
        Formula::Member(part) => {
            let location = view.location.plus(part.location.address().unwrap().offset);
            layout::read(&Value::new(part.ty.clone(), location), &Indices).unwrap()
        }
        Formula::Product(both) => both.iter().map(|factor| evaluate(factor, view)).product(),
        Formula::Query(_) => panic!("no such view needs an expression"),
    }
}

#[test]
fn gpu_views_read_as_on_the_host() {
    let bytes = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fixtures/views.cubin")).unwrap();
    let (elf, symbols) = (
        object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap(),
        Symbols::parse(bytes.clone().into()).unwrap(),
    );
    let mut views = Views::default();
    let panel = r#"{"type": "Panel<$rows>", "shape": ["$rows", "columns"], "pitch": "pitch", "stridesInBytes": true}"#;
    views.users.add(file::parse(&format!(r#"{{"views": [{panel}]}}"#)).unwrap());
    set_views(Rc::new(views));
    let expected = [
        ("rows", "{{0, 1, 2}, {3, 4, 5}}"),
        ("columns", "{{0, 2, 4}, {1, 3, 5}}"),
        ("square", "{{0, 1}, {2, 3}}"),
        ("gaps", "{{0, 2, 4}, {10, 12, 14}}"),
        ("mixed", "{{0, 5, 10}, {1, 6, 11}}"),
        ("nested", "{{{0, 2}, {0, 2}}, {{6, 8}, {6, 8}}}"),
        ("panel", "{{0, 1, 2}, {8, 9, 10}}"),
        ("triple", "{1, 2.5, 99 'c'}"),
        ("either", "{[1] = 0.5}"),
        ("some", "4"),
    ];
    let shown = expected.map(|(name, _)| {
        let symbol = elf.symbol_by_name(name).unwrap();
        let section = elf.section_by_index(symbol.section_index().unwrap()).unwrap();
        // A variable that is all zeros has no bytes in the file.
        let data = section.data().unwrap().get(symbol.address() as usize..).unwrap_or_default();
        let value = Value::new(symbols.globals_named(name, Default::default())[0].ty.clone(), Slot::Known(data.into()));
        if let Some(view) = value.as_view(&Indices) {
            let array = view.elements.unwrap();
            let strides = with_formulas(&value.ty, |all| {
                let unit = if all.strides_in_bytes { 4 } else { 1 };
                Vec::from_iter(all.strides.iter().map(|stride| Some(evaluate(stride, &value) as u64 / unit)))
            });
            assert_eq!(strides, Some((0..array.rank()).map(|it| array.stride(it)).collect()), "{name}");
        }
        (name, display(&value, &Indices, Radix::Decimal))
    });
    assert_eq!(shown, expected.map(|(name, text)| (name, text.to_string())));
}
