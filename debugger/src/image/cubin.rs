//! A cubin: the ELF file that holds one module's machine code.
//!
//! All code addresses are [`ImageAddr`], both for the compiler's image and for the driver's relocated copy. So a
//! module's symbols are the same before and after its functions load, and are parsed only once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use object::read::elf::{FileHeader, SectionHeader as _, Sym};
use object::{LittleEndian as LE, elf};

use super::imports::{self, Import};
use super::metadata::{self, Metadata, Parameter, Patch};
use super::relocate::{self, SymbolValue};
use super::tables::ElfTables;
use super::{Callee, Elf, Flow, ImageError, Instruction, Operation, sass};
use crate::ids::{CodeAddr, INSTRUCTION, ImageAddr, Register};

/// The bit of `st_other` that marks a kernel.
const KERNEL: u8 = 0x10;

/// A function in the symbol table.
#[derive(Debug, Clone)]
pub struct FunctionSymbol {
    /// Its mangled name.
    pub name: Arc<str>,
    /// Its code. In optimised builds a kernel's range covers its callees too.
    pub range: Range<ImageAddr>,
    /// Whether it is `__global__`.
    pub is_kernel: bool,
}

struct CodeSection {
    bytes: Bytes,
    loaded_at: Option<CodeAddr>,
}

/// A parsed cubin.
pub struct Cubin {
    data: Bytes,
    arch: u32,
    code: BTreeMap<u32, CodeSection>,
    functions: Vec<FunctionSymbol>,
    metadata: OnceLock<Metadata>,
    /// The index of each kernel in `functions`, by name.
    kernels: OnceLock<HashMap<Arc<str>, usize>>,
    launches_kernels: OnceLock<bool>,
    imports: OnceLock<HashMap<String, Import>>,
}

impl Cubin {
    /// Reads the section and symbol tables. Debug information is read on demand.
    pub fn parse(data: Bytes) -> Result<Self, ImageError> {
        let header = Elf::parse(&*data)?;
        if header.e_machine(LE) != elf::EM_CUDA {
            return Err(ImageError::NotCuda);
        }
        // The architecture moved up a byte with version 8 of the ABI.
        let shift = if header.e_ident().abi_version >= 8 { 8 } else { 0 };
        let arch = header.e_flags(LE).0 >> shift & 0xff;

        let tables = ElfTables::parse(&data)?;
        let mut code = BTreeMap::new();
        for (index, section) in tables.sections.enumerate() {
            if relocate::is_code(section) && tables.sections.section_name(LE, section)?.starts_with(b".text") {
                let loaded_at = Some(CodeAddr(tables.start(index))).filter(|address| address.0 != 0);
                code.insert(
                    index.0 as u32,
                    CodeSection { bytes: data.slice_ref(section.data(LE, &*data)?), loaded_at },
                );
            }
        }
        let mut functions = Vec::new();
        for (index, symbol) in tables.symbols.enumerate().filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC) {
            let Some(SymbolValue::Code { at, .. }) = relocate::target(&tables, index) else { continue };
            let Some(section) = code.get(&at.section()) else { continue };
            let size = symbol.st_size(LE).min((section.bytes.len() as u64).saturating_sub(at.offset()));
            let name = String::from_utf8_lossy(tables.symbols.symbol_name(LE, symbol)?);
            // A callee inside an optimised kernel's section is named `$kernel$callee`.
            let name = name.rsplit('$').next().filter(|_| name.starts_with('$')).unwrap_or(&name).into();
            functions.push(FunctionSymbol {
                name,
                range: at..at.plus(size),
                is_kernel: symbol.st_other().0 & KERNEL != 0,
            });
        }
        functions.sort_by_key(|function| (function.range.start, std::cmp::Reverse(function.range.end)));
        let (metadata, kernels, launches_kernels, imports) = Default::default();
        Ok(Self { data, arch, code, functions, metadata, kernels, launches_kernels, imports })
    }

    /// The whole file.
    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    /// The architecture it was built for: 90 for sm_90.
    pub fn arch(&self) -> u32 {
        self.arch
    }

    /// Every function, in address order.
    pub fn functions(&self) -> &[FunctionSymbol] {
        &self.functions
    }

    /// Whether its kernels can launch others.
    pub(crate) fn launches_kernels(&self) -> bool {
        *self.launches_kernels.get_or_init(|| self.functions.iter().any(|it| it.name.contains("LaunchDevice")))
    }

    /// The kernel whose symbol is `name`.
    pub fn kernel_named(&self, name: &str) -> Option<&FunctionSymbol> {
        let kernels = || self.functions.iter().enumerate().filter(|(_, function)| function.is_kernel);
        let kernels = self.kernels.get_or_init(|| kernels().map(|(index, it)| (it.name.clone(), index)).collect());
        kernels.get(name).map(|index| &self.functions[*index])
    }

    /// The functions in the section of `at`, by address. An optimised kernel has its callees in its own section.
    pub(crate) fn functions_in_section(&self, at: ImageAddr) -> impl Iterator<Item = &FunctionSymbol> {
        self.functions.iter().filter(move |function| function.range.start.section() == at.section())
    }

    /// The smallest function that covers `at`.
    pub fn function_at(&self, at: ImageAddr) -> Option<&FunctionSymbol> {
        let before = &self.functions[..self.functions.partition_point(|function| function.range.start <= at)];
        let same_section = before.iter().rev().take_while(|function| function.range.start.section() == at.section());
        same_section.into_iter().find(|function| function.range.contains(&at))
    }

    /// The sections that the driver had already loaded when it made this copy, with their addresses.
    pub(crate) fn loaded_sections(&self) -> impl Iterator<Item = (u32, CodeAddr)> {
        self.code.iter().filter_map(|(index, section)| Some((*index, section.loaded_at?)))
    }

    /// The machine code of a section.
    pub fn code(&self, section: u32) -> &[u8] {
        self.code.get(&section).map_or(&[], |section| &section.bytes)
    }

    /// Whether there is a non-empty section of this name.
    pub(crate) fn has_section(&self, name: &str) -> bool {
        let size = |tables: ElfTables| Some(tables.sections.section_by_name(LE, name.as_bytes())?.1.sh_size(LE));
        ElfTables::parse(&self.data).ok().and_then(size).is_some_and(|size| size > 0)
    }

    /// A debug section, with every code address relocated to an [`ImageAddr`]. Empty if there is none.
    pub(crate) fn debug_section(&self, name: &str) -> Vec<u8> {
        ElfTables::parse(&self.data).ok().and_then(|tables| relocate::debug_section(&tables, name)).unwrap_or_default()
    }

    /// The contents of each section whose name starts with `prefix`, not relocated.
    pub(crate) fn sections_named_like(&self, prefix: &str) -> Vec<&[u8]> {
        self.named_sections(prefix).into_iter().map(|(_, data)| data).collect()
    }

    /// The same, each with its name.
    pub(crate) fn named_sections(&self, prefix: &str) -> Vec<(&[u8], &[u8])> {
        super::tables::named_sections(&self.data, prefix)
    }

    fn word(&self, at: ImageAddr) -> Option<u128> {
        Some(u128::from_le_bytes(*self.code(at.section()).get(at.offset() as usize..)?.first_chunk()?))
    }

    /// The `YIELD` instructions in `range`.
    pub fn yields(&self, range: Range<ImageAddr>) -> impl Iterator<Item = ImageAddr> {
        self.instructions(range).map(|(at, _)| at).filter(|at| self.word(*at).is_some_and(sass::is_yield))
    }

    /// A copy of the file in which the instructions at `places` do nothing.
    pub(crate) fn with_nops(&self, places: &[ImageAddr]) -> Bytes {
        let mut bytes = self.bytes().to_vec();
        for (at, word) in places.iter().filter_map(|at| Some((at, self.word(*at)?))) {
            let start = self.code(at.section()).as_ptr().addr() - self.bytes().as_ptr().addr() + at.offset() as usize;
            bytes[start..][..size_of_val(&word)].copy_from_slice(&sass::as_nop(word).to_le_bytes());
        }
        bytes.into()
    }

    /// Decodes the control flow of the instruction at `at`.
    pub fn instruction(&self, at: ImageAddr) -> Option<Instruction> {
        let mut instruction = sass::decode(self.word(at)?, at, self.arch);
        match &mut instruction.flow {
            // Optimised code also uses a relative call for a far jump within a function.
            Flow::Call(Callee::Code(to)) if self.function_at(*to).is_some_and(|f| f.range.start != *to) => {
                instruction.flow = Flow::Branch(*to);
            }
            Flow::Call(callee @ Callee::Unknown) => {
                *callee = self.metadata().callees.get(&at).cloned().unwrap_or(Callee::Unknown)
            }
            Flow::IndirectBranch(targets) => {
                *targets = self.metadata().branch_targets.get(&at).cloned().unwrap_or_default()
            }
            _ => {}
        }
        Some(instruction)
    }

    /// Decodes the effects on registers and memory of the instruction at `at`.
    pub fn operation(&self, at: ImageAddr) -> Option<Operation> {
        Some(Operation::new(self.word(at)?, self.arch))
    }

    /// The instructions in `range`.
    pub fn instructions(&self, range: Range<ImageAddr>) -> impl Iterator<Item = (ImageAddr, Instruction)> {
        let addresses = (range.start.0..range.end.0).step_by(INSTRUCTION as usize).map(ImageAddr);
        addresses.map_while(|at| Some((at, self.instruction(at)?)))
    }

    /// Whether the instruction at `at` may write the general register `number`. True if that is not known.
    pub(crate) fn may_write(&self, at: ImageAddr, number: u32) -> bool {
        self.operation(at).is_none_or(|operation| operation.writes().has(Register::General(number)))
    }

    /// Whether the instruction at `at` stores to the thread's stack.
    pub(crate) fn stores_local(&self, at: ImageAddr) -> bool {
        self.word(at).is_some_and(sass::stores_local)
    }

    /// Whether the instruction at `at` is only a branch, a no-op or, with `or_copies`, a register copy.
    pub(crate) fn only_branches(&self, at: ImageAddr, or_copies: bool) -> bool {
        self.word(at).is_some_and(|word| {
            let jumps = matches!(sass::decode(word, at, self.arch).flow, Flow::Branch(_));
            jumps || sass::is_no_op(word) || or_copies && sass::is_copy(word)
        })
    }

    /// The block barrier at which a warp whose PC is `at` may be waiting. A barrier does not block a warp at once, but
    /// at the first instruction after it that is not plain arithmetic.
    pub fn barrier_before(&self, at: ImageAddr) -> Option<ImageAddr> {
        let is_arithmetic = |at: &ImageAddr| self.word(*at).is_some_and(sass::is_arithmetic);
        let mut earlier = std::iter::successors(Some(at.previous()), |at| Some(at.previous())).take(256);
        let last = earlier.find(|at| !is_arithmetic(at)).filter(|last| last.next() == at || !is_arithmetic(&at))?;
        (self.instruction(last)?.flow == Flow::Barrier).then_some(last)
    }

    /// Whether the instruction at `at` is a `WARPSYNC` that directly precedes a barrier.
    pub(crate) fn syncs_for_barrier(&self, at: ImageAddr) -> bool {
        let mut later = std::iter::successors(Some(at.next()), |at| Some(at.next())).take(4);
        let next = later.find(|at| !self.word(*at).is_some_and(sass::is_no_op)).and_then(|at| self.instruction(at));
        self.word(at).is_some_and(sass::is_warp_sync) && next.is_some_and(|next| next.flow == Flow::Barrier)
            || self.syncs_for_cluster_barrier(at)
    }

    /// Whether the instruction at `at` is a `WARPSYNC` that precedes a cluster barrier, with only fences in between.
    pub fn syncs_for_cluster_barrier(&self, at: ImageAddr) -> bool {
        let mut later =
            std::iter::successors(Some(at.next()), |at| Some(at.next())).take(16).map_while(|at| self.word(at));
        self.word(at).is_some_and(sass::is_warp_sync)
            && later.find(|word| !sass::is_no_op(*word) && !sass::is_fence(*word)).is_some_and(sass::is_cluster_barrier)
    }

    /// Whether the instruction at `at` is a `pmevent` (`PMTRIG` in SASS).
    pub(crate) fn is_event(&self, at: ImageAddr) -> bool {
        self.word(at).is_some_and(sass::is_event)
    }

    /// The event number of the `pmevent` at `at`.
    pub(crate) fn event_number(&self, at: ImageAddr) -> Option<u32> {
        self.word(at).filter(|word| sass::is_event(*word)).map(sass::event_number)
    }

    /// The general register whose value the store at `at` writes.
    pub(crate) fn stored_register(&self, at: ImageAddr) -> Option<u32> {
        self.word(at).map(sass::stored_register)
    }

    /// The general register that the instruction at `at` compares as `> 0`, if it is such a comparison.
    pub(crate) fn tested_register(&self, at: ImageAddr) -> Option<u32> {
        sass::tested_register(self.word(at)?)
    }

    /// How many registers each thread of the kernel at `entry` uses.
    pub fn register_count(&self, entry: ImageAddr) -> Option<u32> {
        self.metadata().register_counts.get(&entry).copied()
    }

    /// The variables that it shares with another module, by their symbols.
    fn imports(&self) -> &HashMap<String, Import> {
        self.imports.get_or_init(|| {
            let all = ElfTables::parse(&self.data).map(|tables| imports::read(&tables)).unwrap_or_default();
            all.into_iter().map(|import| (import.symbol.clone(), import)).collect()
        })
    }

    /// The name, address and size of each variable. Those of an import are the shared variable's.
    fn variable_places(&self) -> impl Iterator<Item = (&[u8], u64, u64)> {
        let table = ElfTables::parse(&self.data).map(|tables| tables.symbols).unwrap_or_default();
        table.iter().filter(|symbol| symbol.st_type() != elf::STT_FUNC).filter_map(move |symbol| {
            let name = table.symbol_name(LE, symbol).ok()?;
            Some(match str::from_utf8(name).ok().and_then(|name| self.imports().get(name)) {
                Some(import) => (name, import.address, import.size),
                None => (name, symbol.st_value(LE), symbol.st_size(LE)),
            })
        })
    }

    /// The symbols that name exactly one variable. A linked cubin may have one for each of its files.
    pub(crate) fn unique_variables(&self) -> HashSet<&str> {
        let (mut once, mut again) = (HashSet::new(), HashSet::new());
        for name in self.variable_places().filter_map(|(name, ..)| str::from_utf8(name).ok()) {
            again.extend(once.replace(name));
        }
        &once - &again
    }

    /// The name and address of the first variable that `pick` accepts, given its name, address and size.
    fn find_variable(&self, pick: impl Fn(&[u8], u64, u64) -> bool) -> Option<(String, u64)> {
        let (name, start, _) = self.variable_places().find(|(name, start, size)| pick(name, *start, *size))?;
        Some((String::from_utf8_lossy(name).into(), start))
    }

    /// The first variable whose name starts with `prefix`, and its address. That is valid only in the relocated copy.
    pub fn variable(&self, prefix: &str) -> Option<(String, u64)> {
        self.find_variable(|name, _, _| name.starts_with(prefix.as_bytes()))
    }

    /// The address of the variable `name`. Only the driver's relocated copy has it.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let (_, address) = self.find_variable(|own, _, _| own == name.as_bytes())?;
        (address > u32::MAX.into()).then_some(address)
    }

    /// The name and start of the variable that contains `address`. This needs the driver's relocated copy.
    pub(crate) fn variable_at(&self, address: u64) -> Option<(String, u64)> {
        self.find_variable(|_, start, size| address.wrapping_sub(start) < size)
    }

    /// The name and address range of each variable in global memory. This needs the driver's relocated copy.
    pub fn variables(&self) -> Vec<(String, Range<u64>)> {
        let placed = self.variable_places().filter_map(|(name, start, size)| {
            let range = start..start.checked_add(size)?;
            (start > u32::MAX.into() && !range.is_empty()).then(|| (String::from_utf8_lossy(name).into(), range))
        });
        placed.collect()
    }

    /// A word of constant bank 4, from which optimised code loads the addresses of its variables. Core dumps omit that
    /// bank.
    pub fn linked_word(&self, offset: u32) -> Option<u32> {
        let tables = ElfTables::parse(&self.data).ok()?;
        let bank = tables.sections.section_by_name(LE, b".nv.constant4")?.1.data(LE, tables.data).ok()?;
        super::integer_at(bank, offset as usize & !7, 8).filter(|address| *address != 0)?;
        super::integer_at(bank, offset as usize, 4).map(|word| word as u32)
    }

    /// The relocation that the loader applies to the instruction at `at`.
    pub fn patch(&self, at: ImageAddr) -> Option<&Patch> {
        self.metadata().patches.get(&at)
    }

    /// The parameters of the kernel whose code is in `section`, in order. They need no debug information.
    pub fn parameters(&self, section: u32) -> &[Parameter] {
        self.metadata().parameters.get(&section).map_or(&[], Vec::as_slice)
    }

    /// Whether a `__constant__` variable lies at this global address. This needs the driver's relocated copy.
    pub(crate) fn has_constant_at(&self, address: u64) -> bool {
        self.metadata().constants.iter().any(|range| range.contains(&address))
            || self.imports().values().any(|it| it.is_constant && address.wrapping_sub(it.address) < it.size)
    }

    fn metadata(&self) -> &Metadata {
        self.metadata
            .get_or_init(|| ElfTables::parse(&self.data).map(|tables| metadata::read(&tables)).unwrap_or_default())
    }
}
