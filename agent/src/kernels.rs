//! The kernels that the program launches, and what runs in the place of each.

use std::ffi::CString;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::call::{Status, read};
use crate::directory::{epoch, expecting_failure};
use crate::driver::module::{Function, Module};
use crate::driver::{Context, with_relaxed_capture};
use crate::launch_log::Fingerprint;
use crate::shared::{Protection, Record};
use crate::state::{agent, current_context};
use crate::variants::{self, Variant};

/// A kernel's symbol, and where its parameters are.
#[derive(PartialEq, Eq, Hash)]
pub struct Signature {
    pub name: CString,
    pub parameters: Vec<Range<usize>>,
    /// That of its name.
    pub fingerprint: Fingerprint,
}

/// A parameter of up to this size is taken to have no member that is left unset.
const SMALL_PARAMETER: usize = 64;

/// A word of a launch's parameters. In a struct it may be padding or an unset member, and then holds what was on the stack.
/// That is often an old pointer, or half of one.
pub struct Word {
    pub value: u64,
    /// The size of its parameter, and its offset in that.
    parameter: (usize, usize),
}

impl Word {
    /// Whether the program must have meant it as a pointer to `buffer`.
    pub fn points_to(&self, buffer: &Record) -> bool {
        match self.parameter {
            (8, _) => buffer.range().contains(&self.value),
            (..=SMALL_PARAMETER, _) | (_, 0) => self.value == buffer.start,
            _ => false,
        }
    }
}

/// One kernel in one context.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// The `CUfunction` or the `CUkernel` by which the program names it.
    handle: u64,
    /// The context of the streams that it is launched in.
    pub context: Context,
    pub function: Function,
    pub module: Module,
    /// The handle that its code was loaded under: the module, or a library.
    pub owner: u64,
    pub signature: &'static Signature,
    /// The epoch in which `variant` was chosen.
    epoch: u64,
    variant: Option<Function>,
    /// How cudap has it checked in that epoch.
    pub protection: Protection,
    /// Whether it has checks itself, since cudap has replaced its whole module.
    has_own_checks: bool,
    /// The value of [`Kernels::settings`] at which the variant got its attributes.
    settings: u64,
}

#[derive(Default)]
pub struct Kernels {
    known: HashMap<(u64, Context), Kernel>,
    /// Each is stored once, so a program can load and unload the same code for ever.
    signatures: HashSet<&'static Signature>,
    /// The library of each `CUkernel`.
    pub libraries: HashMap<u64, u64>,
    /// The library of each function and module that belongs to one.
    pub parts: HashMap<u64, u64>,
    /// The variants that are loaded, by the module that they are for and cudap's number.
    pub variants: HashMap<(Module, u64), Variant>,
    /// Goes up when the program sets an attribute of any kernel.
    pub settings: u64,
}

impl Kernels {
    /// Forgets a module or a library, and gives the variants that were for it.
    pub fn forget_owner(&mut self, owner: u64) -> Vec<Variant> {
        self.known.retain(|_, kernel| kernel.owner != owner);
        self.libraries.retain(|_, library| *library != owner);
        self.parts.retain(|_, library| *library != owner);
        self.variants.extract_if(|_, variant| variant.owner == owner).map(|(_, variant)| variant).collect()
    }

    /// Forgets contexts that have been destroyed, and with them their modules.
    pub fn forget_contexts(&mut self, destroyed: &[Context]) {
        for (_, kernel) in self.known.extract_if(|_, kernel| destroyed.contains(&kernel.context)) {
            self.parts.remove(&kernel.function.raw());
            self.parts.remove(&kernel.module.raw());
        }
        self.variants.retain(|_, variant| !destroyed.contains(&variant.context));
    }
}

impl Signature {
    /// Whether it is one of PyTorch's own kernels. Their large parameters have many members that are left unset.
    pub fn is_pytorchs(&self) -> bool {
        self.name.to_bytes().starts_with(b"_ZN2at")
    }

    /// The address and the length of its symbol.
    pub fn symbol(&self) -> [u64; 2] {
        [self.name.as_ptr().expose_provenance() as u64, self.name.count_bytes() as u64]
    }

    /// The aligned words in the `values` of its parameters, any of which may be a pointer.
    pub fn words<'a>(&'a self, values: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = Word> {
        let aligned = self.parameters.iter().zip(values).filter(|(range, _)| range.start.is_multiple_of(8));
        aligned.flat_map(|(range, bytes)| {
            let word = |(index, word): (usize, &[u8; 8])| Word {
                value: u64::from_ne_bytes(*word),
                parameter: (range.len(), 8 * index),
            };
            bytes.as_chunks().0.iter().enumerate().map(word)
        })
    }

    /// The bytes of each parameter of a launch. None if the launch has none for some.
    ///
    /// # Safety
    /// `parameters` and `extra` must be what the program has given for this kernel, and outlive the result.
    pub unsafe fn values(&self, parameters: u64, extra: u64) -> impl Iterator<Item = Option<&[u8]>> {
        const BUFFER: u64 = 1;
        const BUFFER_SIZE: u64 = 2;
        // SAFETY: `extra` is null or a list of keys and values that ends with a 0, and the rest is the caller's promise.
        unsafe {
            let setting = |wanted| {
                let keys = (extra..).step_by(16).map_while(|at| Some((read::<u64>(at).filter(|key| *key != 0)?, at)));
                keys.filter(|(key, _)| *key == wanted).find_map(|(_, at)| read::<u64>(at + 8)).filter(|it| *it != 0)
            };
            let buffer = setting(BUFFER).zip(setting(BUFFER_SIZE).and_then(|size| read::<usize>(size)));
            self.parameters.iter().zip(0..).map(move |(range, index)| {
                let start = match buffer {
                    _ if parameters != 0 => read(parameters + 8 * index).filter(|start| *start != 0)?,
                    buffer => buffer.filter(|(_, size)| range.end <= *size)?.0 + range.start as u64,
                };
                Some(std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start as usize), range.len()))
            })
        }
    }
}

/// Asks the driver about a kernel that is new.
///
/// # Safety
/// The same as for [`Kernel::find`].
unsafe fn describe(handle: u64, context: Context) -> Result<Kernel, Status> {
    let library = agent().kernels.libraries.get(&handle).copied();
    // SAFETY: the caller's promise.
    let (given, of_kernel) = unsafe { (Function::from_raw(handle), || Function::of_kernel(handle)) };
    // A kernel's library is not known if the program looked it up before the agent was loaded.
    let is_function = library.is_none() && expecting_failure(|| given.module()).is_ok();
    let function = if is_function { given } else { of_kernel()? };
    let (module, name, parameters) =
        (function.module()?, function.name()?, expecting_failure(|| function.parameters()));
    let signature = Signature { fingerprint: Fingerprint::default().with(name.as_bytes()), name, parameters };
    let kernels = &mut agent().kernels;
    let signature = kernels.signatures.get(&signature).copied().unwrap_or_else(|| Box::leak(signature.into()));
    kernels.signatures.insert(signature);
    let library = library.or_else(|| [handle, module.raw()].iter().find_map(|it| kernels.parts.get(it).copied()));
    // A graph's node names the same kernel by its function.
    kernels.parts.extend(library.map(|library| (module.raw(), library)));
    let owner = library.unwrap_or(module.raw());
    let (epoch, variant, has_own_checks, settings) = Default::default();
    Ok(Kernel {
        handle,
        context,
        function,
        module,
        owner,
        signature,
        epoch,
        has_own_checks,
        variant,
        protection: Protection::Canaries,
        settings,
    })
}

impl Kernel {
    /// The kernel that `handle` means in `context`. None if the driver does not know it.
    ///
    /// # Safety
    /// The program must have given `handle` to the driver as a function or a kernel.
    pub unsafe fn find(handle: u64, context: Context) -> Option<Self> {
        let known = agent().kernels.known.get(&(handle, context)).copied();
        known.or_else(|| {
            // SAFETY: the caller's promise.
            let kernel = (handle != 0).then(|| in_context(context, || unsafe { describe(handle, context) }))?.ok()?;
            Some(kernel.keep())
        })
    }

    fn keep(self) -> Self {
        agent().kernels.known.insert((self.handle, self.context), self);
        self
    }

    /// Whether cudap has decided what is to run in its place in this epoch.
    pub fn is_decided(&self) -> bool {
        self.epoch == epoch()
    }

    /// Whether it is sure to be checked, if it runs as its variant or else as itself.
    pub fn has_checks(&self, is_variant: bool) -> bool {
        if is_variant { self.protection == Protection::Table } else { self.has_own_checks }
    }

    /// What is to run in its place, if anything. cudap is asked once in each epoch.
    pub fn variant(&mut self) -> Option<Function> {
        let epoch = epoch();
        if self.epoch == epoch && (self.variant.is_none() || self.settings == agent().kernels.settings) {
            return self.variant;
        }
        let settings = agent().kernels.settings;
        if self.epoch != epoch {
            // A variant that cannot be loaded yet is asked for again.
            (self.variant, self.protection) = in_context(self.context, || variants::choose(self)).ok()?;
            self.has_own_checks = self.variant.is_none() && self.protection == Protection::Table;
        }
        let refused = self.variant.and_then(|variant| variant.copy_attributes(self.function).err());
        refused.into_iter().for_each(|status| variants::report_refusal(self, status));
        (self.epoch, self.settings, self.variant) = (epoch, settings, self.variant.filter(|_| refused.is_none()));
        self.keep().variant
    }
}

fn in_context<T>(context: Context, work: impl FnOnce() -> T) -> T {
    context.enter(|| {
        current_context();
        with_relaxed_capture(work)
    })
}
