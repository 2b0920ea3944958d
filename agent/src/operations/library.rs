//! PyTorch's libraries: the functions that the agent calls in them, and the observers that they call back.
//!
//! An observer gets a `RecordFunction` at the start and at the end of each operation, as PyTorch's profiler does.

use std::ffi::{CStr, c_char, c_int};

use crate::call::read;
use crate::driver::Stream;

/// A function of the stable C interface, which stores one property of a tensor.
pub type Getter = unsafe extern "C" fn(tensor: *const u64, result: *mut u64) -> c_int;
/// It returns a null `unique_ptr`, through its first argument.
pub type OnStart = unsafe extern "C" fn(&mut u64, Record) -> &mut u64;
pub type OnEnd = unsafe extern "C" fn(Record, u64);

/// A `RecordScope`.
#[derive(Clone, Copy)]
pub enum Scope {
    Operation,
    Node,
}

/// A `RecordFunctionCallback`.
#[repr(C)]
struct Observer {
    on_start: OnStart,
    on_end: OnEnd,
    probability: f64,
    scopes: [bool; 10],
    /// Inputs, outputs and ids.
    needs: [bool; 3],
}

/// A `RecordFunction`, during a call of an observer.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Record(u64);

/// An `IValue`: its payload, and its tag in the low half of the next word.
pub type Value = [u64; 2];

/// Where a `RecordFunction` has its members, in words from its sequence number. A variant has a name or a schema.
const SCHEMA_AT: isize = -5;
const HAS_SCHEMA_AT: isize = -1;
const INPUTS_AT: isize = 1;
const OUTPUTS_AT: isize = 10;
/// More words than it has, and more than a `std::ostringstream` has.
const ROOM: usize = 256;

pub struct Library {
    /// The addresses of the table of virtual functions of a plain tensor, and of the undefined tensor.
    pub plain_class: u64,
    pub undefined: u64,
    /// For its type, its device's type and index, its rank, its sizes, its strides, and its offset in its storage.
    pub getters: [Getter; 7],
    name: unsafe extern "C" fn(Record) -> *const c_char,
    add_observer: unsafe extern "C" fn(Observer) -> u64,
    current_stream: unsafe extern "C" fn(c_int, &mut u64) -> c_int,
    /// Makes a `std::ostringstream`, prints a schema to it, gives its string, and destroys it.
    printing: [unsafe extern "C" fn(*mut u64, u64); 4],
    /// The index of the word of a `RecordFunction` that has its sequence number.
    sequence_at: usize,
}

/// The address of a symbol of PyTorch's library for CUDA, or of a library that this needs.
///
/// # Safety
/// `T` must be an integer, or the type of the function that has this name.
unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    unsafe extern "C" {
        fn dlopen(name: *const c_char, flags: c_int) -> u64;
        fn dlsym(library: u64, name: *const c_char) -> u64;
    }
    const IF_LOADED: c_int = 5;
    // SAFETY: both names are C strings, no library is loaded, and the rest is the caller's promise.
    unsafe {
        let library = Some(dlopen(c"libtorch_cuda.so".as_ptr(), IF_LOADED)).filter(|library| *library != 0)?;
        Some(dlsym(library, name.as_ptr())).filter(|at| *at != 0).map(|at| std::mem::transmute_copy(&at))
    }
}

/// Where a new `RecordFunction` has its sequence number, if the members around that are the ones that the agent knows: an empty
/// name before it, and after it no inputs, an empty map, no outputs, three more members and a handle of -1.
fn find_sequence(words: &[u64; ROOM]) -> Option<usize> {
    let at = words.iter().position(|word| *word == u64::MAX)?;
    let address = |index| words.as_ptr().wrapping_add(index).addr() as u64;
    let name = at.checked_add_signed(SCHEMA_AT)?;
    let expected = [0, 0, address(at + 9), 1, 0, 0, 1f32.to_bits().into(), 0, 0, 0, 0, 0, 0, 0, 0, u64::MAX];
    (words[name] == address(name + 2) && words[at + 1..].starts_with(&expected)).then_some(at)
}

impl Library {
    /// None if PyTorch lacks something, or has another layout.
    pub fn find() -> Option<Self> {
        /// A scope in which no observer is called.
        const UNUSED_SCOPE: u8 = 3;
        // SAFETY: a mangled name fixes a function's parameters, and the C interface is stable. The record has room.
        unsafe {
            let construct: unsafe extern "C" fn(*mut u64, u8) = symbol(c"_ZN2at14RecordFunctionC1ENS_11RecordScopeE")?;
            let destroy: unsafe extern "C" fn(*mut u64) = symbol(c"_ZN2at14RecordFunctionD1Ev")?;
            let mut record = [0; ROOM];
            construct(record.as_mut_ptr(), UNUSED_SCOPE);
            let sequence_at = find_sequence(&record);
            destroy(record.as_mut_ptr());
            Some(Self {
                plain_class: symbol::<u64>(c"_ZTVN3c1010TensorImplE")? + 16,
                undefined: symbol(c"_ZN3c1019UndefinedTensorImpl10_singletonE")?,
                getters: [
                    symbol(c"aoti_torch_get_dtype")?,
                    symbol(c"aoti_torch_get_device_type")?,
                    symbol(c"aoti_torch_get_device_index")?,
                    symbol(c"aoti_torch_get_dim")?,
                    symbol(c"aoti_torch_get_sizes")?,
                    symbol(c"aoti_torch_get_strides")?,
                    symbol(c"aoti_torch_get_storage_offset")?,
                ],
                name: symbol(c"_ZNK2at14RecordFunction4nameEv")?,
                add_observer: symbol(c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?,
                current_stream: symbol(c"aoti_torch_get_current_cuda_stream")?,
                printing: [
                    symbol(c"_ZNSt7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEEC1ESt13_Ios_Openmode")?,
                    symbol(c"_ZN3c10lsERSoRKNS_14FunctionSchemaE")?,
                    symbol(c"_ZNKSt7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEE3strEv")?,
                    symbol(c"_ZNSt7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEED1Ev")?,
                ],
                sequence_at: sequence_at?,
            })
        }
    }

    /// Has each thread call an observer from now on. That of operations gets their inputs and their outputs.
    pub fn observe(&self, scope: Scope, on_start: OnStart, on_end: OnEnd) {
        let (scopes, has_values) = (std::array::from_fn(|it| it == scope as usize), matches!(scope, Scope::Operation));
        let observer = Observer { on_start, on_end, probability: 1.0, scopes, needs: [has_values, has_values, false] };
        // SAFETY: any thread may call it at any time.
        unsafe { (self.add_observer)(observer) };
    }

    /// The stream in which the calling thread's operations on a GPU run.
    pub fn stream(&self, device: u64) -> Option<Stream> {
        let mut stream = 0;
        // SAFETY: it takes an index that it checks, and writes one handle.
        (unsafe { (self.current_stream)(device as c_int, &mut stream) } == 0).then(|| Stream::of_torch(stream))
    }

    fn member(&self, record: Record, at: isize) -> u64 {
        // SAFETY: the layout has been checked, and the record lives while its observer runs.
        unsafe { read(record.0 + 8 * self.sequence_at.wrapping_add_signed(at) as u64) }.unwrap_or(0)
    }

    pub fn name<'a>(&self, record: &'a Record) -> &'a CStr {
        // SAFETY: it gives a string that lives as long as the record.
        unsafe { CStr::from_ptr((self.name)(*record)) }
    }

    /// The address of its `FunctionSchema`, if it is an operation's.
    pub fn schema(&self, record: Record) -> Option<u64> {
        (self.member(record, HAS_SCHEMA_AT) as u8 == 1).then(|| self.member(record, SCHEMA_AT))
    }

    /// The text of that. It is never freed.
    pub fn schema_text(&self, record: Record) -> Option<&'static str> {
        const FOR_OUTPUT: u64 = 16;
        let ([construct, print, give, destroy], schema) = (self.printing, self.schema(record)?);
        let (mut stream, string) = ([0u64; ROOM], Box::leak(Box::new([0u64; 4])));
        // SAFETY: the stream has room, and a string starts with its address and its length.
        unsafe {
            construct(stream.as_mut_ptr(), FOR_OUTPUT);
            print(stream.as_mut_ptr(), schema);
            give(string.as_mut_ptr(), stream.as_mut_ptr().expose_provenance() as u64);
            destroy(stream.as_mut_ptr(), 0);
            str::from_utf8(std::slice::from_raw_parts(string[0] as *const u8, string[1] as usize)).ok()
        }
    }

    /// The last `count` of its inputs, since an interpreter gives its whole stack.
    ///
    /// # Safety
    /// This must be the call at the operation's start.
    pub unsafe fn inputs<'a>(&self, record: &'a Record, count: usize) -> Option<&'a [Value]> {
        let [start, length] = [0, 1].map(|at| self.member(*record, INPUTS_AT + at));
        // SAFETY: the caller's promise.
        unsafe { last(start, length, count) }
    }

    /// The same for its outputs. It has none if it has thrown an exception.
    pub fn outputs<'a>(&self, record: &'a Record, count: usize) -> Option<&'a [Value]> {
        let [start, end] = [0, 1].map(|at| self.member(*record, OUTPUTS_AT + at));
        // SAFETY: the record owns that vector.
        unsafe { last(start, (end - start) / size_of::<Value>() as u64, count) }
    }
}

/// # Safety
/// There must be `length` values at `start`, which stay.
pub unsafe fn last<'a>(start: u64, length: u64, count: usize) -> Option<&'a [Value]> {
    let start = if length == 0 { std::ptr::dangling() } else { start as *const Value };
    // SAFETY: the caller's promise.
    let all = unsafe { std::slice::from_raw_parts(start, length as usize) };
    all.get(all.len().checked_sub(count)?..)
}
