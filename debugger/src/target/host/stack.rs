//! A host thread's stack: unwinding it by `.eh_frame`, and naming its frames.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{CfaRule, EndianRcSlice, LittleEndian, RegisterRule, UnwindSection};

use super::x86_64::{PC, Registers, SP};
use super::{Library, Memory, Process};
use crate::ids::{HostAddr, HostThreadId};
use crate::image::HostImage;

const DEEPEST: usize = 64;
/// Lines are not looked for in a file with more debug information than this.
const MAX_DEBUG_INFO: usize = 256 << 20;

type Line = (PathBuf, u32);
type Files = HashMap<PathBuf, Option<Rc<File>>>;

/// One frame, or one inlined call in it.
#[derive(Debug, Clone)]
pub struct HostFrame {
    /// Where the frame goes on when its callee returns.
    pub address: HostAddr,
    /// The file that has its code.
    pub library: Option<Library>,
    /// The mangled name of its function.
    pub function: Option<String>,
    /// Its source file and line.
    pub source: Option<(PathBuf, u32)>,
}

struct File {
    image: HostImage,
    functions: OnceCell<Vec<(Range<u64>, String)>>,
    lines: OnceCell<Option<addr2line::Context<EndianRcSlice<LittleEndian>>>>,
}

/// What has been read of the program's files.
#[derive(Clone, Default)]
pub struct HostSymbols(Rc<RefCell<Files>>);

impl File {
    /// The caller's registers, for a frame that is at `at` of this file.
    fn unwind(&self, at: u64, registers: [u64; 17], memory: &Memory) -> Option<[u64; 17]> {
        let (index, frames) = (self.image.section(".eh_frame_hdr"), self.image.section(".eh_frame"));
        let bases = gimli::BaseAddresses::default()
            .set_eh_frame_hdr(self.image.section_address(".eh_frame_hdr")?)
            .set_eh_frame(self.image.section_address(".eh_frame")?);
        let (index, frames) = (
            gimli::EhFrameHdr::new(&index, LittleEndian).parse(&bases, 8).ok()?,
            gimli::EhFrame::new(&frames, LittleEndian),
        );
        let mut context = gimli::UnwindContext::new();
        let row = index
            .table()?
            .unwind_info_for_address(&frames, &bases, &mut context, at, gimli::EhFrame::cie_from_offset)
            .ok()?;
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let (base, mut caller) = (registers.get(register.0 as usize)?.wrapping_add_signed(offset), registers);
        (caller[SP], caller[PC]) = (base, 0);
        for (register, rule) in row.registers() {
            if let (Some(room), RegisterRule::Offset(offset)) = (caller.get_mut(register.0 as usize), rule) {
                *room = memory.word(HostAddr(base.wrapping_add_signed(*offset))).ok()?;
            }
        }
        (caller[PC] != 0).then_some(caller)
    }

    fn function(&self, at: u64) -> Option<String> {
        let all = self.functions.get_or_init(|| {
            let mut all: Vec<_> =
                self.image.functions().into_iter().map(|(name, range)| (range, name.into())).collect();
            all.sort_unstable_by_key(|(range, _): &(Range<u64>, _)| (range.start, range.end));
            all
        });
        let (range, name) = all[..all.partition_point(|(range, _)| range.start <= at)].last()?;
        range.contains(&at).then(|| name.clone())
    }

    /// The function and the line of each inlined call at `at`, innermost first, and last the real function's.
    fn lines(&self, at: u64) -> Vec<(Option<String>, Option<Line>)> {
        let read = || {
            (1..=MAX_DEBUG_INFO).contains(&self.image.section(".debug_info").len()).then_some(())?;
            let section = |id: gimli::SectionId| {
                Ok::<_, ()>(EndianRcSlice::new(self.image.section(id.name())[..].into(), LittleEndian))
            };
            addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()
        };
        let mut frames =
            self.lines.get_or_init(read).as_ref().and_then(|lines| lines.find_frames(at).skip_all_loads().ok());
        let frames = std::iter::from_fn(|| frames.as_mut()?.next().ok()?);
        let named = frames.map(|frame| {
            let source = frame.location.and_then(|at| Some((crate::symbols::normalize(at.file?.as_ref()), at.line?)));
            (frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned())), source)
        });
        named.collect()
    }
}

impl HostSymbols {
    fn find(&self, libraries: &[Library], address: HostAddr) -> Option<(Library, Rc<File>, u64)> {
        let library = libraries.iter().find(|library| library.contains(address))?;
        let open = || {
            Some(Rc::new(File {
                image: HostImage::open(&library.path)?,
                functions: OnceCell::new(),
                lines: OnceCell::new(),
            }))
        };
        let file = self.0.borrow_mut().entry(library.path.clone()).or_insert_with(open).clone()?;
        let at = library.in_file(&file.image, address);
        Some((library.clone(), file, at))
    }

    /// Where each call of a thread that stands still returns to, innermost first.
    pub fn returns(&self, process: &Process, thread: HostThreadId) -> Vec<HostAddr> {
        let (libraries, mut returns) = (process.libraries(), Vec::new());
        let mut registers = Registers::of(thread).ok().map(Registers::numbered);
        while let Some(own) = registers.filter(|_| returns.len() < DEEPEST) {
            // A return address may be the first byte of the next function.
            let found = self.find(&libraries, HostAddr(own[PC] - u64::from(!returns.is_empty())));
            registers = found.and_then(|(_, file, at)| file.unwind(at, own, process.memory()));
            returns.extend(registers.map(|caller| HostAddr(caller[PC])));
        }
        returns
    }

    /// The frames that `returns` lead into, innermost first.
    pub fn frames(&self, process: &Process, returns: &[HostAddr]) -> Vec<HostFrame> {
        self.frames_in(process.memory(), returns)
    }

    /// The same for the process that has this memory.
    pub fn frames_in(&self, memory: &Memory, returns: &[HostAddr]) -> Vec<HostFrame> {
        let (libraries, mut frames) = (memory.libraries(), Vec::new());
        for &address in returns {
            let found = self.find(&libraries, HostAddr(address.0.wrapping_sub(1)));
            let mut calls = found.as_ref().map(|(_, file, at)| file.lines(*at)).unwrap_or_default();
            let (described, source) = calls.pop().unwrap_or_default();
            calls.push((found.as_ref().and_then(|(_, file, at)| file.function(*at)).or(described), source));
            let library = found.map(|(library, ..)| library);
            frames.extend(calls.into_iter().map(|(function, source)| HostFrame {
                address,
                library: library.clone(),
                function,
                source,
            }));
        }
        frames
    }
}
