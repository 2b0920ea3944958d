//! What is worked out once for a module, however many of its kernels are extracted.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use cudap_ptx::token::symbols;
use cudap_ptx::{Item, ItemKind, Module, StateSpace};

use super::assemble::Extract;
use super::debug_data::DebugData;
use super::unshareable::Unshareable;
use super::uses;
use super::variable::{Sharing, Variable};
use crate::image::Cubin;

/// The functions that the driver gives to every module, and whose state belongs to the context.
const DRIVER_FUNCTIONS: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

/// From this architecture on, a cubin has a second copy of its code, in the sections `.nv.merc.*`.
const SECOND_COPY_FROM: u32 = 100;

/// A result that is worked out when it is first needed.
type Lazy<T> = OnceLock<Result<T, Unshareable>>;

/// The items of a module, each known by its index.
pub(crate) struct ModuleIndex {
    pub(super) items: Vec<Item>,
    pub(super) variables: HashMap<usize, Variable>,
    /// Whether a variable starts with the address of a constant as an offset in its bank.
    pub(super) has_bank_offsets: bool,
    has_second_copy: bool,
    /// By the kernel's symbol.
    pub(super) extracts: HashMap<String, Lazy<Extract>>,
    /// The items that declare or define each symbol.
    by_symbol: HashMap<String, Vec<usize>>,
    /// For each item, the items that an extract with it needs too.
    uses: Vec<Lazy<Vec<usize>>>,
    debug_data: OnceLock<Option<DebugData>>,
}

/// The lines of an item as one.
fn joined(ptx: &Module, item: &Item) -> String {
    ptx.lines(item.lines.clone()).collect::<Vec<_>>().join(" ")
}

impl ModuleIndex {
    /// Reads no function's body and no debug information. `loaded` is the original's machine code.
    pub(super) fn of(ptx: &Module, loaded: &Cubin) -> Self {
        let can_be_found = loaded.unique_variables();
        let (items, mut variables, mut by_symbol) = (ptx.items(), HashMap::new(), HashMap::<_, Vec<_>>::new());
        let functions: HashSet<_> = ptx.headers().iter().map(|header| header.name.as_str()).collect();
        for (index, item) in items.iter().enumerate() {
            let declared = match item.kind {
                ItemKind::Function(number) => vec![ptx.functions()[number].name().into()],
                ItemKind::Prototype(number) => vec![ptx.headers()[number].name.clone()],
                ItemKind::Alias => symbols(&joined(ptx, item)).take(1).map(String::from).collect(),
                ItemKind::Variable => {
                    let variable = Variable::parse(&joined(ptx, item), &functions, &can_be_found);
                    variables.entry(index).or_insert(variable).symbols.clone()
                }
                ItemKind::Section | ItemKind::Other => Vec::new(),
            };
            declared.into_iter().for_each(|symbol| by_symbol.entry(symbol).or_default().push(index));
        }
        let is_constant = |symbol: &str| ptx.variables().get(symbol) == Some(&StateSpace::Const);
        let mut initial = variables.values().flat_map(|variable| &variable.initial);
        let kernels = ptx.functions().iter().filter(|function| function.is_kernel);
        Self {
            has_bank_offsets: initial.any(|(symbol, is_generic)| !is_generic && is_constant(symbol)),
            has_second_copy: loaded.arch() >= SECOND_COPY_FROM,
            extracts: kernels.map(|kernel| (kernel.name().into(), Lazy::new())).collect(),
            uses: items.iter().map(|_| Lazy::new()).collect(),
            debug_data: OnceLock::new(),
            items,
            variables,
            by_symbol,
        }
    }

    pub(super) fn items_named(&self, symbol: &str) -> &[usize] {
        self.by_symbol.get(symbol).map_or(&[], Vec::as_slice)
    }

    pub(super) fn variable_named(&self, symbol: &str) -> Option<&Variable> {
        self.variables.get(self.items_named(symbol).first()?)
    }

    /// The module's sections, in pieces.
    pub(super) fn debug_data(&self, ptx: &Module) -> Result<&DebugData, Unshareable> {
        let sections = self.items.iter().filter(|item| item.kind == ItemKind::Section).map(|item| item.lines.clone());
        self.debug_data.get_or_init(|| DebugData::parse(ptx, sections)).as_ref().ok_or(Unshareable::DebugInformation)
    }

    /// An import's initial value is the loaded module's business. A copy's is made again, and needs what it names.
    fn uses_of_variable(&self, variable: &Variable) -> Result<Vec<usize>, Unshareable> {
        let mut named = variable.initial.iter().map(|(symbol, _)| symbol);
        match variable.sharing {
            _ if variable.is_virtual_table() => Err(Unshareable::VirtualTable),
            Sharing::Impossible => Err(Unshareable::Variable(variable.symbols.join(", "))),
            Sharing::Import { .. } if self.has_second_copy => Err(Unshareable::SecondCopy(variable.symbols.join(", "))),
            Sharing::Import { .. } => Ok(Vec::new()),
            Sharing::Copy => named.try_fold(Vec::new(), |used, symbol| match self.variable_named(symbol) {
                Some(_) => Ok([&used, self.items_named(symbol)].concat()),
                None => Err(Unshareable::FunctionAddress),
            }),
        }
    }

    fn uses_of(&self, ptx: &Module, index: usize) -> Result<Vec<usize>, Unshareable> {
        let item = &self.items[index];
        match item.kind {
            ItemKind::Function(number) => uses::of(self, ptx, &ptx.functions()[number]),
            ItemKind::Prototype(number) => {
                let name = &ptx.headers()[number].name;
                let is_defined = |it: &usize| !matches!(self.items[*it].kind, ItemKind::Prototype(_));
                match DRIVER_FUNCTIONS.contains(&name.as_str()) || self.items_named(name).iter().any(is_defined) {
                    true => Ok(Vec::new()),
                    false => Err(Unshareable::ExternalFunction(name.clone())),
                }
            }
            ItemKind::Alias => Ok(symbols(&joined(ptx, item)).flat_map(|it| self.items_named(it)).copied().collect()),
            ItemKind::Variable => self.uses_of_variable(&self.variables[&index]),
            ItemKind::Section | ItemKind::Other => Ok(Vec::new()),
        }
    }

    /// The items that the code of `kernels` needs, or why one of them cannot run in another module.
    pub(super) fn reach<'a>(
        &self,
        ptx: &Module,
        kernels: impl IntoIterator<Item = &'a str>,
    ) -> Result<BTreeSet<usize>, Unshareable> {
        let (mut seen, mut work) = (BTreeSet::new(), Vec::<usize>::new());
        for kernel in kernels {
            self.extracts.get(kernel).ok_or(Unshareable::NoSuchKernel)?;
            work.extend(self.items_named(kernel));
        }
        while let Some(index) = work.pop() {
            if seen.insert(index) {
                let used = self.uses[index].get_or_init(|| self.uses_of(ptx, index));
                work.extend(used.as_ref().map_err(Unshareable::clone)?);
            }
        }
        Ok(seen)
    }
}
