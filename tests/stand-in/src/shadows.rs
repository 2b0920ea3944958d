//! With `STAND_IN_SHADOWS`, memory keeps what is written to it, and each launch of a variant prints what its checks would find.

use std::sync::Mutex;

use cudap_agent::shadow_header::init_area::{PAGE_BITS, SLOT_SIZE, SLOTS, TABLE_AT};
use cudap_agent::shadow_header::race_arena::TAKEN_AT;
use cudap_agent::shadow_header::{INIT_AREA_AT, RACE_ARENA_AT, RACE_PAGES_AT, SHORTFALLS_AT, SIZE};

use crate::late_attach::exports;

/// What each byte has until it is written.
const FRESH: u8 = 0x4b;

enum Source {
    Byte(u8),
    Bytes(Vec<u8>),
    Copy(u64),
}

/// Each write with its address and its size, oldest first. Shadows are too large to be kept as bytes.
static WRITES: Mutex<Vec<(u64, u64, Source)>> = Mutex::new(Vec::new());

pub fn is_on() -> bool {
    crate::setting("SHADOWS").is_some()
}

fn note(target: u64, size: u64, source: impl FnOnce() -> Source) {
    WRITES.lock().unwrap().extend(is_on().then(|| (target, size, source())));
}

pub fn note_allocation(start: u64, size: u64) {
    note(start, size, || Source::Byte(FRESH));
}

pub fn note_upload(target: u64, source: u64, size: u64) {
    // SAFETY: the caller has given so many bytes to copy.
    note(target, size, || Source::Bytes(unsafe { std::slice::from_raw_parts(source as _, size as usize) }.into()));
}

fn byte(mut address: u64) -> u8 {
    assert_eq!(crate::memory::touch(address, 1), 0, "a kernel would fault at {address:#x}");
    for (start, size, source) in WRITES.lock().unwrap().iter().rev() {
        match (address.checked_sub(*start).filter(|offset| offset < size), source) {
            (None, _) => {}
            (_, Source::Byte(byte)) => return *byte,
            (Some(offset), Source::Bytes(bytes)) => return bytes[offset as usize],
            (Some(offset), Source::Copy(from)) => address = from + offset,
        }
    }
    FRESH
}

fn word(address: u64) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| byte(address + index as u64)))
}

/// The elements of a buffer of 1,024 floats that are unwritten, as ranges.
fn unwritten(area: u64, buffer: u64) -> String {
    let is_unwritten = |index: &u64| {
        let (address, page) = (buffer + 4 * index, (buffer + 4 * index) >> PAGE_BITS);
        let slot = area + TABLE_AT + page % SLOTS * SLOT_SIZE;
        word(slot) == page && byte(word(slot + 8) + address % (1 << PAGE_BITS)) != 0
    };
    let all: Vec<_> = (0..1024).filter(is_unwritten).collect();
    format!(
        "{:?}",
        Vec::from_iter(all.chunk_by(|one, next| one + 1 == *next).map(|run| run[0]..run[run.len() - 1] + 1))
    )
}

/// Does what a kernel with checks does, which reads the buffer in its first parameter.
///
/// # Safety
/// `parameters` must be those of a launch, with a pointer first.
pub unsafe fn run_checks(threads: u64, parameters: *const *const u64) {
    let Some(shortfalls) = crate::setting("SHADOWS") else { return };
    let header = crate::memory::with_size(SIZE).expect("there is no header");
    let [arena, area] = [RACE_ARENA_AT, INIT_AREA_AT].map(|at| word(header + at));
    let race = (arena != 0).then(|| {
        let taken = word(arena + TAKEN_AT);
        note(arena + TAKEN_AT, 8, || Source::Bytes((taken + threads).to_le_bytes().into()));
        format!("{} pages, {taken} taken", word(header + RACE_PAGES_AT) as u32)
    });
    // SAFETY: the caller's promise.
    let init = (area != 0).then(|| unwritten(area, unsafe { **parameters }));
    println!("{}", race.or(init).unwrap_or("none".into()));
    note(header + SHORTFALLS_AT, 4, || Source::Bytes(shortfalls.parse::<u32>().unwrap().to_le_bytes().into()));
}

exports! {
    [cuMemsetD8Async] (target: u64, byte: u8, size: u64) {
        note(target, size, || Source::Byte(byte));
        0
    }
    [cuMemcpyDtoDAsync_v2] (target: u64, source: u64, size: u64) {
        note(target, size, || Source::Copy(source));
        0
    }
    [cuMemcpyDtoHAsync_v2] (target: *mut u8, source: u64, size: usize) {
        // SAFETY: the caller has given room for so many bytes.
        (0..size).for_each(|index| unsafe { *target.add(index) = byte(source + index as u64) });
        0
    }
    [cuIpcGetMemHandle cuStreamWriteValue32_v2 cuStreamSynchronize] () { 0 }
}
