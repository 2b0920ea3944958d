//! The driver's functions that the agent intercepts or calls, selected from [`cuda_calls`] at compile time.

use cuda_calls::{Role, TABLE, Tag};

use crate::shared::MAX_FUNCTIONS;

/// Why the agent needs a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It only calls it.
    Calling,
    /// It intercepts it, to keep its records.
    Tracking,
    /// It intercepts it only for the memory checker.
    Checking,
    /// It always intercepts it, to follow the program's kernels and how much it has queued.
    Launching,
    /// It needs it only for shadow memory, and then intercepts it.
    Shadowing,
}

/// One exported symbol of the driver.
#[derive(Clone, Copy)]
pub struct Function {
    /// Its name without suffixes.
    pub name: &'static str,
    version: &'static str,
    /// The suffix of a variant in which stream 0 means the calling thread's own.
    pub(crate) per_thread: Option<&'static str>,
    pub(crate) role: Option<Role>,
    /// Why the agent needs it.
    pub purpose: Purpose,
}

impl Function {
    /// The name that it is exported under.
    pub fn symbol(&self) -> String {
        [self.name, self.version, self.per_thread.unwrap_or("")].concat()
    }
}

/// All of them. A function's index here is also that of its thunk and of its trampoline.
pub static FUNCTIONS: &[Function] = SELECTED.0.split_at(SELECTED.1).0;

static SELECTED: ([Function; MAX_FUNCTIONS], usize) = select();

const fn purpose(row: &cuda_calls::Function) -> Option<Purpose> {
    use Role::*;
    match row.role {
        Some(Allocate(_) | AllocatePitched | AllocateAsync(_) | Register(_))
        | Some(Free | FreeHost | FreeAsync | Unregister | Unmap) => Some(Purpose::Tracking),
        Some(AllocateOpaque | AttachMemory | GetAddressRange | GetPointerAttribute | GetPointerAttributes)
        | Some(Copy(_, None) | Await) => Some(Purpose::Checking),
        Some(
            Launch(_) | Graph(_) | Unload | GetModule | GetKernel | EnumerateKernels | GetFunction | ConfigureKernel,
        )
        | Some(Copy(_, Some(_)) | Enqueue(_))
        | Some(DestroyContext | ReleasePrimaryContext | CreateGreenContext | DestroyGreenContext) => {
            Some(Purpose::Launching)
        }
        Some(WriteUnseen | Export(_)) => Some(Purpose::Shadowing),
        None if row.has(Tag::CalledForShadow) => Some(Purpose::Shadowing),
        Some(Load(_)) | None if row.has(Tag::CalledByAgent) => Some(Purpose::Calling),
        Some(Load(_)) | None => None,
    }
}

/// The functions, and how many there are.
const fn select() -> ([Function; MAX_FUNCTIONS], usize) {
    let unused = Function { name: "", version: "", per_thread: None, role: None, purpose: Purpose::Calling };
    let (mut all, mut count, mut rows) = ([unused; MAX_FUNCTIONS], 0, TABLE);
    while let [row, later_rows @ ..] = rows {
        let mut versions = row.versions;
        while let ([version, later_versions @ ..], Some(purpose)) = (versions, purpose(row)) {
            assert!(count + 2 <= MAX_FUNCTIONS, "raise MAX_FUNCTIONS, and add a row of thunks");
            let plain = Function { name: row.name, version, per_thread: None, role: row.role, purpose };
            all[count] = plain;
            count += 1;
            // The agent's own calls name their streams, so it has no use for the other variant.
            if row.per_thread.is_some() && !matches!(purpose, Purpose::Calling) {
                all[count] = Function { per_thread: row.per_thread, ..plain };
                count += 1;
            }
            versions = later_versions;
        }
        rows = later_rows;
    }
    (all, count)
}

const fn equal(mut one: &[u8], mut other: &[u8]) -> bool {
    while let ([a, one_rest @ ..], [b, other_rest @ ..]) = (one, other)
        && *a == *b
    {
        (one, other) = (one_rest, other_rest);
    }
    one.is_empty() && other.is_empty()
}

/// The index of the function with this symbol. In a `const` block, an unknown symbol is an error at compile time.
pub(crate) const fn index_of(symbol: &str) -> usize {
    let mut index = 0;
    loop {
        assert!(index < FUNCTIONS.len(), "give this function the tag CalledByAgent in cuda-calls");
        let function = &FUNCTIONS[index];
        if let Some((name, version)) = symbol.as_bytes().split_at_checked(function.name.len())
            && equal(name, function.name.as_bytes())
            && equal(version, function.version.as_bytes())
        {
            return index;
        }
        index += 1;
    }
}
