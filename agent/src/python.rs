//! The Python stacks of the program's calls. Each distinct one is stored once and never moves, since cudap reads it.

use std::borrow::Cow;
use std::ffi::c_int;
use std::hash::Hasher;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use cudap_cpython::{Code, Frame, Interpreter, Layout, Memory};
use foldhash::HashMap;

use crate::directory::CUDAP_DIRECTORY;
use crate::shared::{PYTHON_FRAMES, PYTHON_STACKS, PythonRecord};
use crate::stacks;
use crate::state::Agent;

/// How many bits of a code object's address choose its slot among the recent ones.
const SLOT_BITS: u32 = 14;
/// Code that is compiled again and again has ever new identities. They are dropped above this number.
const MAX_IDENTIFIED: usize = 1 << 18;
/// Among a stack's items: a call of the evaluator. Any other item is the index of a code object and an offset in it.
const EVALUATOR: u64 = u64::MAX;

/// The program's memory, as far as it belongs to CPython's runtime or to the calling thread's frames.
struct OwnMemory;

impl Memory for OwnMemory {
    fn bytes(&self, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        // SAFETY: the reader follows only what the thread's own frames keep alive, and reads only fields that no other
        // thread writes, so it needs no lock. cudap has checked that the layout is that of this CPython.
        Some(unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address as usize), length) }.into())
    }
}

/// The program's CPython.
struct Runtime {
    layout: Layout,
    this_thread: extern "C" fn() -> u64,
    is_finalizing: extern "C" fn() -> c_int,
}

static RUNTIME: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let python = &CUDAP_DIRECTORY.python;
    let word = |offset| OwnMemory.bytes(python.runtime.load(Relaxed) + offset, 8)?.first_chunk().copied();
    let layout = Layout::of(python.version.load(Relaxed) as u32, |offset| word(offset).map(u64::from_ne_bytes))?;
    // SAFETY: with a version, cudap has stored the addresses of these functions. Neither needs CPython's lock.
    unsafe {
        let this_thread: Option<extern "C" fn() -> u64> = std::mem::transmute(python.this_thread.load(Relaxed));
        let is_finalizing: Option<extern "C" fn() -> c_int> = std::mem::transmute(python.is_finalizing.load(Relaxed));
        Some(Runtime { layout, this_thread: this_thread?, is_finalizing: is_finalizing? })
    }
});

/// The index of the calling thread's Python stack. It is 0 if the thread has none, or if there is no room for it.
pub fn capture(agent: &mut Agent) -> u32 {
    let Some(runtime) = &*RUNTIME else { return 0 };
    // CPython frees the frames of daemon threads as it shuts down, though they may still run native code. So nothing may
    // wait between this test and the reads.
    let thread = if (runtime.is_finalizing)() == 0 { (runtime.this_thread)() } else { 0 };
    if thread == 0 {
        return 0;
    }
    let interpreter = Interpreter { memory: &OwnMemory, layout: &runtime.layout };
    agent.python.get_or_insert_with(PythonStacks::new).index(&interpreter, thread).unwrap_or(0)
}

/// A copy of a code object, with its names in the form that cudap reads.
struct KnownCode {
    code: &'static Code<'static>,
    function: String,
    file: String,
}

pub struct PythonStacks {
    codes: Vec<KnownCode>,
    code_indices: HashMap<&'static Code<'static>, u32>,
    /// For each slot of addresses, the code that was last seen at one of them. Another may have taken its place since.
    recent: Vec<u32>,
    stacks: Vec<[u64; 2]>,
    /// By a hash of their items.
    stack_indices: HashMap<u64, u32>,
    /// The same by a hash of [`Interpreter::identify`].
    identified: HashMap<u64, u32>,
    /// The items of the stack that is being captured. It is kept for its capacity.
    key: Vec<u64>,
    /// Whether a stack has had the function in which one of PyTorch's `GradScaler`s begins its work.
    pub has_gradient_scaler: bool,
}

/// The form in which cudap reads `items`.
pub fn address_and_length<T>(items: &[T]) -> [u64; 2] {
    [items.as_ptr().expose_provenance() as u64, items.len() as u64]
}

impl PythonStacks {
    fn new() -> Self {
        let mut stacks = Vec::with_capacity(PYTHON_STACKS);
        stacks.push([0; 2]);
        CUDAP_DIRECTORY.python_stacks.store(address_and_length(&stacks)[0], Relaxed);
        let (codes, code_indices, stack_indices, identified, key, has_gradient_scaler) = Default::default();
        Self {
            codes,
            code_indices,
            recent: vec![0; 1 << SLOT_BITS],
            stacks,
            stack_indices,
            identified,
            key,
            has_gradient_scaler,
        }
    }

    fn is_full(&self) -> bool {
        self.stacks.len() == PYTHON_STACKS
    }

    fn code_index(&mut self, address: u64, code: Code) -> Option<u32> {
        let slot = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize;
        if self.codes.get(self.recent[slot] as usize).is_none_or(|known| *known.code != code) {
            self.recent[slot] = match self.code_indices.get(&code) {
                Some(index) => *index,
                None if self.is_full() => return None,
                None => self.add_code(code.into_owned()),
            };
        }
        Some(self.recent[slot])
    }

    fn add_code(&mut self, code: Code<'static>) -> u32 {
        let (code, index) = (&*Box::leak(code.into()), self.codes.len() as u32);
        let function = code.function();
        self.has_gradient_scaler |= function.ends_with("_lazy_init_scale_growth_tracker");
        self.codes.push(KnownCode { code, function, file: code.file() });
        self.code_indices.insert(code, index);
        index
    }

    fn record(&self, item: u64) -> PythonRecord {
        let record = |known: &KnownCode| PythonRecord {
            function: address_and_length(known.function.as_bytes()),
            file: address_and_length(known.file.as_bytes()),
            line: known.code.line(item as u32).map_or(0, u64::from),
        };
        self.codes.get((item >> 32) as usize).map(record).unwrap_or_default()
    }

    #[inline]
    fn index(&mut self, interpreter: &Interpreter<OwnMemory>, thread: u64) -> Option<u32> {
        let mut hasher = stacks::hasher();
        let visit = |one, other| hasher.write_u128(u128::from(one) << 64 | u128::from(other));
        let Some(identity) = interpreter.identify(thread, 2 * PYTHON_FRAMES, visit).map(|()| hasher.finish()) else {
            return self.intern(interpreter, thread);
        };
        self.identified.get(&identity).copied().or_else(|| {
            if self.identified.len() > MAX_IDENTIFIED {
                self.identified.clear();
            }
            self.intern(interpreter, thread).inspect(|index| _ = self.identified.insert(identity, *index))
        })
    }

    #[inline(never)]
    fn intern(&mut self, interpreter: &Interpreter<OwnMemory>, thread: u64) -> Option<u32> {
        self.key.clear();
        for frame in interpreter.frames(thread).take(PYTHON_FRAMES) {
            let item = match frame {
                Frame::Evaluator(_) => EVALUATOR,
                Frame::Omitted => break,
                Frame::Python(call) => {
                    let Some(code) = interpreter.code(call.code) else { continue };
                    u64::from(self.code_index(call.code, code)?) << 32 | u64::from(call.offset)
                }
            };
            self.key.push(item);
        }
        let hash = stacks::hash(&self.key);
        let known = self.stack_indices.get(&hash).copied();
        if known.is_some() || self.is_full() {
            return known;
        }
        let (records, index) =
            (Vec::from_iter(self.key.iter().map(|item| self.record(*item))), self.stacks.len() as u32);
        self.stacks.push(address_and_length(records.leak()));
        self.stack_indices.insert(hash, index);
        Some(index)
    }
}
