//! Resolves an expression's names in the selected GPU thread, or in any other thread of its launch.
//!
//! Locating a variable takes far longer than reading it. So the location found for one thread is cached with the reads
//! that led to it. It is reused for each thread that is at the same instruction and gives the same results for those
//! reads.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::lookup::{BUILT_IN, OwningFrame, Resolution, SelectedFrame, in_frame};
use super::read_cache::ReadCache;
use super::select::why_absent;
use super::template_type;
use crate::backend::{Captures, Code, Gpu, GpuError, GpuThread, ThreadView, Warp};
use crate::expr::{self, LookupError, Query, builtin_type};
use crate::ids::{Address, CodeAddr, Dim3, LANES, Lane, Register, WarpId};
use crate::symbols::{Buffer, DebugLevel, ThreadContext, Type, Unavailable};
use crate::threads::{FaultCause, GpuFrame, is_in_injected_routine, stack_above};
use crate::value::{Value, Writer};

/// How many lookups are cached for one name at one instruction.
const CACHE_SIZE: usize = 16;

/// A read, with its result.
enum RecordedRead {
    Register(Register, Result<u32, Unavailable>),
    Memory(Address, Vec<u8>, bool),
    Callers(Result<Vec<CodeAddr>, GpuError>),
    /// The variables of the Triton program that is this block.
    Program(Dim3),
}

/// A name's value, valid for any thread in which these reads give the same results.
type CachedLookup = (Vec<RecordedRead>, Result<Value, LookupError>);

/// All of a lane's state that its frames depend on, except its return addresses.
#[derive(PartialEq, Eq, Hash)]
struct LaneState {
    pc: CodeAddr,
    error_pc: Option<CodeAddr>,
    exception: Option<u32>,
    flags: [bool; 6],
}

impl LaneState {
    fn of(warp: &Warp, lane: Lane) -> Self {
        let (active, in_driver) = (warp.active.contains(lane), warp.in_driver.contains(lane));
        let flags =
            [active, active || lane == warp.leader(), in_driver, warp.broken, warp.at_breakpoint, warp.released];
        Self { pc: warp.pc(lane), error_pc: warp.error_pc, exception: warp.exception.map(|code| code.0), flags }
    }
}

/// A name's resolution, and its cached lookups.
struct ResolvedName {
    resolution: Resolution,
    cached: RefCell<HashMap<LaneState, Vec<CachedLookup>>>,
}

/// What the scopes of one evaluation share.
struct LaunchCache<'a> {
    selected_frame: SelectedFrame<'a>,
    names: RefCell<HashMap<String, Rc<ResolvedName>>>,
    /// Each block's resident warps, with their index in the block.
    blocks: OnceCell<HashMap<Dim3, Vec<(u64, WarpId)>>>,
    read_cache: ReadCache,
    original: OnceCell<Option<Code>>,
}

struct ScopeState<'a> {
    launch: Rc<LaunchCache<'a>>,
    thread: GpuThread,
    /// Whether this is the selected frame itself, which cannot see its callers' variables.
    is_selected: bool,
    /// Whether it is one of many threads that are only read, so that reads can be cached.
    is_batched: bool,
    callers: OnceCell<Result<Vec<CodeAddr>, GpuError>>,
}

/// One frame of one thread, in which expressions can be evaluated.
#[derive(Clone)]
pub struct GpuScope<'a>(Rc<ScopeState<'a>>);

impl<'a> GpuScope<'a> {
    /// The frame at `index` of `stack`, which must be `thread`'s.
    pub fn new(gpu: &'a dyn Gpu, thread: GpuThread, stack: Rc<[GpuFrame]>, index: usize) -> Self {
        Self::of(SelectedFrame { gpu, thread, stack, index, is_same_pc: false })
    }

    /// The innermost frame of `stack`, for visiting other threads that are at the same instruction.
    pub(crate) fn at_same_pc(gpu: &'a dyn Gpu, thread: GpuThread, stack: Rc<[GpuFrame]>) -> Self {
        Self::of(SelectedFrame { gpu, thread, stack, index: 0, is_same_pc: true })
    }

    /// Whether the value of `name` is known without a read from the GPU.
    pub(crate) fn is_coordinate(name: &str) -> bool {
        BUILT_IN.contains(&name) && !["$pc", "$errorpc"].contains(&name)
    }

    fn of(selected_frame: SelectedFrame<'a>) -> Self {
        let ((names, blocks, read_cache, callers), thread) = (Default::default(), selected_frame.thread);
        let launch = Rc::new(LaunchCache { selected_frame, names, blocks, read_cache, original: OnceCell::new() });
        Self(Rc::new(ScopeState { launch, thread, is_selected: true, is_batched: false, callers }))
    }

    /// The same frame in another thread of the launch. `is_batched` caches reads, and must not be used for writing.
    pub fn visit(&self, thread: GpuThread, is_batched: bool) -> Self {
        let launch = self.0.launch.clone();
        Self(Rc::new(ScopeState { launch, thread, is_selected: false, is_batched, callers: OnceCell::new() }))
    }

    /// Its thread.
    pub fn thread(&self) -> GpuThread {
        self.0.thread
    }

    /// Its GPU.
    pub fn gpu(&self) -> &'a dyn Gpu {
        self.selected_frame().gpu
    }

    /// Parses an expression that is to be evaluated here.
    pub fn parse(&self, text: &str) -> Result<Query, expr::Error> {
        Query::parse_in(text, self)
    }

    /// Every name that can be used here.
    pub fn names(&self) -> Vec<String> {
        self.selected_frame().names()
    }

    /// Rejects a name that resolves neither here nor in any of `threads`, even in an operand that `&&` would skip.
    pub fn check_names(&self, query: &Query, threads: &[GpuThread]) -> Result<(), expr::Error> {
        for (name, span) in query.names() {
            let is_known = |scope: &Self| expr::Scope::lookup(scope, name).is_ok();
            if matches!(self.name(name).resolution, Resolution::InFrame(OwningFrame::Any))
                && let Err(why) = expr::Scope::lookup(self, name)
                && !self.one_per_pc(threads).any(|thread| is_known(&self.visit(thread, true)))
            {
                return Err(expr::Error::new(span, why));
            }
        }
        Ok(())
    }

    /// The first of `threads` at each instruction.
    fn one_per_pc(&self, threads: &[GpuThread]) -> impl Iterator<Item = GpuThread> {
        let (warps, mut seen) = (&self.gpu().snapshot().warps, std::collections::HashSet::new());
        threads
            .iter()
            .copied()
            .filter(move |thread| seen.insert(warps.get(&thread.lane.warp).map(|warp| warp.pc(thread.lane.lane))))
    }

    fn selected_frame(&self) -> &SelectedFrame<'a> {
        &self.0.launch.selected_frame
    }

    /// The selected frame and its callers.
    pub(super) fn frames(&self) -> &[GpuFrame] {
        &self.selected_frame().stack[self.selected_frame().index..]
    }

    /// Code in the module that has all functions which can be called from `code`, which is of one of those frames.
    pub(super) fn in_whole_module<'s>(&'s self, code: &'s Code) -> &'s Code {
        self.0.launch.original.get_or_init(|| self.gpu().original_of(code)).as_ref().unwrap_or(code)
    }

    fn view(&self) -> ThreadView<'a> {
        ThreadView { gpu: self.gpu(), lane: self.0.thread.lane }
    }

    /// What probes have copied of the threads, if this is one of many.
    fn captures(&self) -> Option<&'a Captures> {
        self.gpu().captures().filter(|_| self.0.is_batched)
    }

    fn callers(&self) -> &Result<Vec<CodeAddr>, GpuError> {
        self.0.callers.get_or_init(|| self.gpu().return_addresses(self.0.thread.lane))
    }

    fn name(&self, name: &str) -> Rc<ResolvedName> {
        let mut names = self.0.launch.names.borrow_mut();
        names.get(name).cloned().unwrap_or_else(|| {
            let known = Rc::new(ResolvedName {
                resolution: self.selected_frame().resolution(name),
                cached: RefCell::default(),
            });
            names.insert(name.into(), known.clone());
            known
        })
    }

    fn read_matches(&self, read: &RecordedRead) -> bool {
        match read {
            RecordedRead::Register(register, answer) => self.register(*register) == *answer,
            RecordedRead::Program(block) => self.0.thread.block == *block,
            RecordedRead::Callers(answer) => self.callers() == answer,
            RecordedRead::Memory(address, answer, was_read) => {
                let mut bytes = vec![0; answer.len()];
                self.read(*address, &mut bytes).is_ok() == *was_read && (!was_read || bytes == *answer)
            }
        }
    }

    /// Searches this thread's frames for `name`. Unwinding costs two more reads, so the innermost frame is tried first.
    fn search(&self, warp: &Warp, name: &str, owner: &OwningFrame) -> CachedLookup {
        let (gpu, lane, recorder) = (self.gpu(), self.0.thread.lane.lane, Recorder(self, RefCell::default()));
        let find =
            |returns: &[CodeAddr]| owner.find(gpu, &stack_above(gpu, warp, lane, None, returns), &recorder, name);
        // After a fault, and in injected code, only the return addresses show which frame is the thread's own.
        let needs_callers = FaultCause::of(gpu, warp, lane).is_some()
            || is_in_injected_routine(gpu, warp, lane)
            || matches!(owner, OwningFrame::Call(.., true));
        let found = (!needs_callers).then(|| find(&[])).flatten().or_else(|| {
            recorder.1.borrow_mut().push(RecordedRead::Callers(self.callers().clone()));
            self.callers().as_ref().map_or_else(
                |why| Some(Err(LookupError::UnreadableStack(Unavailable::Unreadable(why.to_string())))),
                |returns| find(returns),
            )
        });
        let absent = || match owner {
            OwningFrame::Call(function, ..) | OwningFrame::Innermost(function) => {
                Err(LookupError::NotInCall(function.clone()))
            }
            OwningFrame::Any => Err(self.selected_frame().why_unknown(name, owner)),
        };
        (recorder.1.take(), found.unwrap_or_else(absent))
    }
}

/// Forwards reads to a thread, and records them.
struct Recorder<'s>(&'s dyn ThreadContext, RefCell<Vec<RecordedRead>>);

impl ThreadContext for Recorder<'_> {
    fn register(&self, register: Register) -> Result<u32, Unavailable> {
        let answer = self.0.register(register);
        self.1.borrow_mut().push(RecordedRead::Register(register, answer.clone()));
        answer
    }

    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        let answer = self.0.read(address, buffer);
        self.1.borrow_mut().push(RecordedRead::Memory(address, buffer.into(), answer.is_ok()));
        answer
    }

    fn resolve(&self, address: Address) -> Address {
        self.0.resolve(address)
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        self.0.generic_pointer(address)
    }
}

impl ThreadContext for GpuScope<'_> {
    fn register(&self, register: Register) -> Result<u32, Unavailable> {
        self.register_bytes(register, 0..4)
    }

    fn register_bytes(&self, register: Register, bytes: Range<u64>) -> Result<u32, Unavailable> {
        let captured =
            self.captures().and_then(|it| it.register(Some(self.gpu()), self.0.thread.lane, register, bytes));
        captured.map_or_else(|| self.view().register(register), Ok)
    }

    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unavailable> {
        if self.captures().and_then(|it| it.read(Some(self.gpu()), self.0.thread.lane, address, buffer)).is_some() {
            return Ok(());
        }
        let fetched =
            self.0.is_batched.then(|| self.0.launch.read_cache.read(self.gpu(), &self.0.thread, address, buffer));
        fetched.flatten().map_or_else(|| self.view().read(address, buffer), Ok)
    }

    fn resolve(&self, address: Address) -> Address {
        self.view().resolve(address)
    }

    fn generic_pointer(&self, address: Address) -> Option<u64> {
        self.view().generic_pointer(address)
    }

    fn buffer_at(&self, address: Address) -> Option<Buffer> {
        self.view().buffer_at(address)
    }

    fn class_of_virtual_table(&self, address: u64) -> Option<Arc<Type>> {
        self.view().class_of_virtual_table(address)
    }
}

impl Writer for GpuScope<'_> {
    fn set_register(&self, register: Register, value: u32) -> Result<(), Unavailable> {
        self.view().set_register(register, value)
    }

    fn write(&self, address: Address, bytes: &[u8]) -> Result<(), Unavailable> {
        self.view().write(address, bytes)
    }
}

impl expr::Scope for GpuScope<'_> {
    fn lookup(&self, name: &str) -> Result<Value, LookupError> {
        let (known, selected_frame) = (self.name(name), self.selected_frame());
        let owner = match &known.resolution {
            Resolution::Fixed(value) => return value.clone(),
            Resolution::Coordinate(of) => return Ok(of(&self.0.thread)),
            Resolution::InFrame(owner) => owner,
        };
        if self.0.is_selected {
            let found = selected_frame.own_frames().iter().find_map(|frame| in_frame(self.gpu(), frame, self, name));
            return found.unwrap_or_else(|| Err(selected_frame.why_unknown(name, owner)));
        }
        let warp = self.gpu().snapshot().warps.get(&self.0.thread.lane.warp).ok_or(LookupError::ThreadExited)?;
        let mut cached = known.cached.borrow_mut();
        let cached = cached.entry(LaneState::of(warp, self.0.thread.lane.lane)).or_default();
        if let Some((_, value)) = cached.iter().find(|(reads, _)| reads.iter().all(|read| self.read_matches(read))) {
            return value.clone();
        }
        let (mut reads, value) = self.search(warp, name, owner);
        reads.extend(self.gpu().is_at_point(warp).then_some(RecordedRead::Program(warp.block)));
        cached.truncate(CACHE_SIZE - 1);
        cached.insert(0, (reads, value.clone()));
        value
    }

    fn type_named(&self, name: &str) -> Option<Arc<Type>> {
        let selected_frame = self.selected_frame();
        let defined = || {
            let (frame, code) = (selected_frame.frame(), selected_frame.frame().code.as_ref()?);
            let own =
                template_type(&code.symbols, code.at, frame.depth, name).or_else(|| code.symbols.type_named(name));
            // A variant that was built in this session has its original's types already.
            let may_lack = code.symbols.original().is_none() && code.symbols.debug_level() == DebugLevel::Full;
            own.or_else(|| may_lack.then(|| self.in_whole_module(code).symbols.type_named(name))?)
        };
        builtin_type(name).or_else(defined).filter(|_| !selected_frame.has_variable(name))
    }

    fn caller(&self) -> Option<&dyn expr::Caller> {
        Some(self)
    }

    fn in_thread(&self, block: Dim3, thread: Dim3) -> Result<Self, LookupError> {
        let (snapshot, own) = (self.gpu().snapshot(), self.0.thread);
        let grid = snapshot.grid_of(&own).ok_or(LookupError::UnknownLaunch)?;
        let blocks = self.0.launch.blocks.get_or_init(|| {
            let mut blocks: HashMap<_, Vec<_>> = HashMap::default();
            for warp in snapshot.of_grid(own.lane.warp.device, own.grid) {
                blocks
                    .entry(warp.block)
                    .or_default()
                    .push((warp.first_thread.linear(grid.block_dim) / LANES as u64, warp.id));
            }
            blocks
        });
        let (warps, position) = (blocks.get(&block), thread.linear(grid.block_dim));
        let warp = warps.into_iter().flatten().find(|(number, _)| *number == position / LANES as u64);
        let lane = Lane((position % LANES as u64) as u32);
        match warp
            .map(|(_, id)| &snapshot.warps[id])
            .filter(|warp| thread.is_within(grid.block_dim) && warp.valid.contains(lane))
        {
            Some(warp) => Ok(self.visit(snapshot.thread(warp, lane), self.0.is_batched)),
            None => Err(why_absent(grid, block, Some(thread), warps.is_some()).into()),
        }
    }
}
