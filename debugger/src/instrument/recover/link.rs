//! Choosing what of each unit goes into one module, as the linker has.
//!
//! One module compiles without a linker, and lets the passes follow calls from one unit into another.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use cudap_ptx::Target;

use super::RecoverError;
use super::items::{self, Item, Kind, Linkage};
use super::labels::{DEPOT, debug_label, is_debug_label};
use super::unit::Unit;
use crate::ids::ImageAddr;
use crate::instrument::extract::COMPILER_DATA;
use crate::symbols::Symbols;

/// A unit, and one of its items.
pub(super) type ItemId = (usize, usize);

/// What the recovered module consists of.
#[derive(Default)]
pub(super) struct Plan {
    pub target: Target,
    /// The directives that it starts with.
    pub preamble: String,
    /// The functions that are declared first, since they may be used before they are defined.
    pub prototypes: Vec<ItemId>,
    pub items: Vec<ItemId>,
    /// Each local function that is left out as another unit has the same, and that other one.
    pub duplicates: Vec<(ItemId, ItemId)>,
    /// For each unit, the new names of its local symbols whose names were taken.
    renamed: Vec<HashMap<String, String>>,
    /// The symbols that the cubin defines and no listing does.
    pub missing: BTreeSet<String>,
    /// The prototype of each of those that is a function and is called.
    pub imports: BTreeMap<String, String>,
}

/// What an item is made of, with the numbers and names left out that depend on its unit.
struct Shape {
    hash: u64,
    /// The items of its unit that it names.
    uses: Vec<usize>,
}

struct Linker<'a> {
    symbols: &'a Symbols,
    units: &'a [Unit<'a>],
    /// For each unit: the definition of each name, or else its declaration.
    scopes: Vec<HashMap<&'a str, usize>>,
    /// For each unit: the code of its functions, by their first lines.
    code: Vec<HashMap<usize, Range<ImageAddr>>>,
    shapes: HashMap<ItemId, Shape>,
    /// What each name that is not local refers to.
    globals: HashMap<&'a str, ItemId>,
}

/// Whether a line of a function is one that each copy of that function has.
pub(super) fn is_essential(line: &str) -> bool {
    !line.is_empty() && debug_label(line).is_none()
}

/// Whether a variable is a string or a table that the compiler has made, which nothing writes to.
fn is_literal(name: &str) -> bool {
    let is_numbered = name.rsplit_once('$').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    is_numbered || COMPILER_DATA.iter().any(|start| name.starts_with(start))
}

/// The number that follows `word` in a declaration, such as its alignment or its length.
fn number_after(declaration: &str, word: &str) -> Option<u64> {
    declaration.split_once(word)?.1.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl<'a> Linker<'a> {
    fn new(symbols: &'a Symbols, units: &'a [Unit<'a>]) -> Self {
        let scope = |unit: &'a Unit| {
            let named = unit.items.iter().enumerate().filter(|(_, item)| item.kind != Kind::Preamble);
            let all = named.clone().chain(named.filter(|(_, item)| item.is_definition()));
            all.map(|(index, item)| (&*item.name, index)).collect()
        };
        let (scopes, code) = (units.iter().map(scope).collect(), units.iter().map(Unit::sections).collect());
        Self { symbols, units, scopes, code, shapes: HashMap::new(), globals: HashMap::new() }
    }

    fn item(&self, (unit, index): ItemId) -> &'a Item {
        &self.units[unit].items[index]
    }

    fn lines(&self, id: ItemId) -> impl Iterator<Item = &'a str> + use<'a> {
        self.units[id.0].ptx.lines(self.item(id).lines.clone())
    }

    fn is_local(&self, id: ItemId) -> bool {
        self.item(id).linkage == Linkage::Local && self.item(id).is_definition()
    }

    /// The items that stand for a name in their units, in the order of the text.
    fn named(&self) -> Vec<ItemId> {
        let all = self.scopes.iter().enumerate().flat_map(|(unit, scope)| scope.values().map(move |at| (unit, *at)));
        BTreeSet::from_iter(all).into_iter().collect()
    }

    fn code_of(&self, id: ItemId) -> Option<&Range<ImageAddr>> {
        self.code[id.0].get(&self.item(id).lines.start)
    }

    fn shape(&mut self, id: ItemId) -> &Shape {
        if !self.shapes.contains_key(&id) {
            let (own, mut hasher, mut uses, mut numbers) =
                (&*self.item(id).name, DefaultHasher::new(), Vec::new(), HashMap::new());
            for line in self.lines(id).filter(|line| is_essential(line)) {
                let general = items::renamed(line, |name| match self.scopes[id.0].get(name) {
                    Some(used) if *used != id.1 => {
                        uses.push(*used);
                        self.is_local((id.0, *used)).then(String::new)
                    }
                    _ if ["$L__", "LBB", "Ltmp", "prototype_", DEPOT].iter().any(|start| name.starts_with(start)) => {
                        let next = numbers.len();
                        Some(numbers.entry(name).or_insert(next).to_string())
                    }
                    _ => name.strip_prefix(own).map(String::from),
                });
                general.hash(&mut hasher);
            }
            self.shapes.insert(id, Shape { hash: hasher.finish(), uses });
        }
        &self.shapes[&id]
    }

    /// What the item `id` uses, with each name resolved.
    fn uses(&mut self, id: ItemId) -> Vec<ItemId> {
        let uses = self.shape(id).uses.clone().into_iter().map(|index| (id.0, index));
        uses.map(|used| if self.is_local(used) { used } else { self.globals[&*self.item(used).name] }).collect()
    }

    /// Which of several items with the same global name the linker has kept.
    fn choose(&mut self, mut all: Vec<ItemId>) -> Result<ItemId, RecoverError> {
        let name = &self.item(all[0]).name;
        let rank = |id: &ItemId| {
            let (item, text) = (self.item(*id), self.lines(*id).next().unwrap_or_default());
            let size = (item.kind == Kind::Variable).then(|| (number_after(text, "["), number_after(text, ".align")));
            (item.is_definition(), item.linkage, size)
        };
        let best = all.iter().map(rank).max();
        all.retain(|id| Some(rank(id)) == best);
        // Copies of a weak function that were compiled differently are told apart by the size of their code.
        let cubin = self.symbols.cubin();
        let fits = |code: &Range<ImageAddr>| cubin.code(code.start.section()).len() as u64 == code.end.offset();
        if all.iter().any(|id| self.code_of(*id).is_some()) {
            all.retain(|id| self.code_of(*id).is_some_and(fits));
        }
        let first = *all.first().ok_or_else(|| RecoverError::PartWithoutLines(name.clone()))?;
        // Of functions that are the same size, the linker keeps the first with the fewest registers.
        if all.len() > 1 && self.code_of(first).is_some() {
            let hash = self.shape(first).hash;
            if all.iter().any(|id| self.shape(*id).hash != hash) {
                return Err(RecoverError::Ambiguous(name.clone()));
            }
        }
        Ok(first)
    }

    fn resolve_globals(&mut self) -> Result<(), RecoverError> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for id in self.named().into_iter().filter(|id| !self.is_local(*id)) {
            by_name.entry(&*self.item(id).name).or_default().push(id);
        }
        for (name, all) in by_name {
            let chosen = self.choose(all)?;
            self.globals.insert(name, chosen);
        }
        Ok(())
    }

    /// `roots` and all that they use.
    fn reachable(&mut self, mut roots: Vec<ItemId>) -> BTreeSet<ItemId> {
        let mut found = BTreeSet::new();
        while let Some(id) = roots.pop() {
            if found.insert(id) {
                roots.extend(self.uses(id));
            }
        }
        found
    }

    /// A number for each local item of `live`, which two share if they and all the local items they use are the same.
    fn classes(&mut self, live: &BTreeSet<ItemId>) -> HashMap<ItemId, u64> {
        let hash = |value: &dyn Fn(&mut DefaultHasher)| {
            let mut hasher = DefaultHasher::new();
            value(&mut hasher);
            hasher.finish()
        };
        let (table, mut classes) = (self.symbols.lines(), HashMap::new());
        for id in live.iter().copied().filter(|id| self.is_local(*id)) {
            let item = self.item(id);
            let identity = (item.kind != Kind::Function && !is_literal(&item.name)).then_some(id);
            let row = self.code_of(id).and_then(|code| self.units[id.0].source_row(code.start));
            let source = row.map(|row| (table.files.get(table.rows[row].file as usize), table.rows[row].line));
            classes.insert(id, hash(&|hasher| (self.shapes[&id].hash, identity, source).hash(hasher)));
        }
        let count = |classes: &HashMap<ItemId, u64>| classes.values().collect::<HashSet<_>>().len();
        loop {
            let refine = |(id, class): (&ItemId, &u64)| {
                let used: Vec<_> = self.shapes[id].uses.iter().map(|index| classes.get(&(id.0, *index))).collect();
                (*id, hash(&|hasher| (class, &used).hash(hasher)))
            };
            let refined = classes.iter().map(refine).collect();
            if count(&refined) <= count(&classes) {
                return classes;
            }
            classes = refined;
        }
    }

    /// Drops from `live` the local items that repeat another, and renames those that only share its name.
    fn separate_locals(&mut self, live: &mut BTreeSet<ItemId>, plan: &mut Plan) -> Result<(), RecoverError> {
        let classes = self.classes(live);
        let mut taken: HashSet<_> =
            live.iter().filter(|id| !self.is_local(**id)).map(|id| &*self.item(*id).name).collect();
        let mut firsts = HashMap::new();
        for id in live.clone().into_iter().filter(|id| self.is_local(*id)) {
            let item = self.item(id);
            let first = match firsts.entry((&*item.name, classes[&id])) {
                Entry::Vacant(entry) => *entry.insert(id),
                Entry::Occupied(entry) => {
                    live.remove(&id);
                    plan.duplicates.push((id, *entry.get()));
                    *entry.get()
                }
            };
            let new_name = match first == id {
                false => plan.renamed[first.0].get(&item.name).cloned(),
                true if taken.insert(&item.name) => None,
                // The program finds kernels and variables by their names, and so do probes.
                true if item.kind != Kind::Function && !is_literal(&item.name) => {
                    return Err(RecoverError::Ambiguous(item.name.clone()));
                }
                true => Some(format!("{}$u{}", item.name, id.0)),
            };
            plan.renamed[id.0].extend(new_name.map(|name| (item.name.clone(), name)));
        }
        Ok(())
    }

    /// `variables` in an order in which each comes after those whose addresses it starts with.
    fn in_order_of_use(&mut self, variables: Vec<ItemId>, duplicates: &[(ItemId, ItemId)]) -> Vec<ItemId> {
        let (kept, mut unseen): (HashMap<_, _>, HashSet<_>) =
            (duplicates.iter().copied().collect(), variables.iter().copied().collect());
        let (mut ordered, mut stack) =
            (Vec::new(), variables.into_iter().rev().map(|id| (id, false)).collect::<Vec<_>>());
        while let Some((id, is_ready)) = stack.pop() {
            if is_ready {
                ordered.push(id);
            } else if unseen.remove(&id) {
                stack.push((id, true));
                stack.extend(self.uses(id).into_iter().map(|used| (*kept.get(&used).unwrap_or(&used), false)));
            }
        }
        ordered
    }
}

/// The directives that `unit` starts with.
fn preamble<'a>(unit: &'a Unit) -> impl Iterator<Item = (&'a str, &'a str)> {
    let own = unit.items.iter().filter(|item| item.kind == Kind::Preamble);
    own.map(|item| (&*item.name, unit.ptx.line(item.lines.start)))
}

impl Plan {
    /// That of a unit which was compiled as a whole program.
    pub fn whole(unit: &Unit) -> Self {
        let items = (0..unit.items.len()).map(|index| (0, index)).collect();
        Self { target: unit.target.clone(), items, ..Self::default() }
    }

    /// That of the units which were linked into the cubin of `symbols`. There is at least one.
    pub fn link(symbols: &Symbols, units: &[Unit]) -> Result<Self, RecoverError> {
        for unit in units {
            if let Some(other) = unit.items.iter().find(|item| item.kind == Kind::Other) {
                return Err(RecoverError::Directive(unit.ptx.line(other.lines.start).into()));
            }
        }
        let newest = units.iter().max_by_key(|unit| unit.ptx.version()).unwrap_or(&units[0]);
        let widest =
            units.iter().max_by_key(|it| (!it.code.is_empty(), it.target.arch, &it.target.suffix)).unwrap_or(newest);
        let version = preamble(newest).filter(|(name, _)| *name == ".version");
        let lines = version.chain(preamble(widest).filter(|(name, _)| *name != ".version"));
        let mut plan = Self {
            target: widest.target.clone(),
            preamble: lines.flat_map(|(_, line)| [line, "\n"]).collect(),
            renamed: vec![HashMap::new(); units.len()],
            ..Self::default()
        };

        let (cubin, mut linker) = (symbols.cubin(), Linker::new(symbols, units));
        linker.resolve_globals()?;
        let data = cubin.program_variables();
        let variables: HashSet<_> = data.iter().map(|symbol| symbol.name).collect();
        let is_kept = |id: &ItemId| match linker.item(*id) {
            item if !linker.is_local(*id) && linker.globals[&*item.name] != *id => false,
            item if item.kind == Kind::Variable => variables.contains(&*item.name),
            _ => linker.code_of(*id).is_some(),
        };
        let roots = linker.named().into_iter().filter(is_kept).collect();
        let mut live = linker.reachable(roots);

        let defined = live.iter().map(|id| linker.item(*id)).filter(|item| item.is_definition());
        let defined: HashSet<_> = defined.map(|item| &*item.name).collect();
        let functions: HashSet<_> = cubin.functions().iter().map(|function| &*function.name).collect();
        // A function that the cubin does not have either is the driver's.
        for id in live.iter().filter(|id| linker.item(**id).kind == Kind::Prototype) {
            let name = &linker.item(*id).name;
            if functions.contains(&**name) {
                plan.imports.insert(name.clone(), linker.lines(*id).flat_map(|line| [line, "\n"]).collect());
            }
        }
        let kernels = cubin.functions().iter().filter(|function| function.is_kernel).map(|kernel| &*kernel.name);
        let needed = kernels.chain(data.iter().filter(|it| it.shared_at.is_none()).map(|symbol| symbol.name));
        plan.missing = needed.filter(|name| !defined.contains(name)).map(String::from).collect();
        plan.missing.extend(plan.imports.keys().cloned());

        let used: HashSet<_> = live.iter().flat_map(|id| linker.uses(*id)).collect();
        linker.separate_locals(&mut live, &mut plan)?;
        let of_kind =
            |wanted: &[Kind]| Vec::from_iter(live.iter().copied().filter(|id| wanted.contains(&linker.item(*id).kind)));
        let (variables, bodies) = (of_kind(&[Kind::Variable]), of_kind(&[Kind::Kernel, Kind::Function]));
        let is_needed = |id: &ItemId| linker.item(*id).kind == Kind::Function || used.contains(id);
        plan.prototypes = bodies.iter().copied().filter(is_needed).collect();
        plan.items = of_kind(&[Kind::Prototype]);
        plan.items.extend(linker.in_order_of_use(variables, &plan.duplicates));
        plan.items.extend(bodies);
        Ok(plan)
    }

    /// The name that the module has for what `unit` calls `name`, if that is another.
    pub fn new_name(&self, unit: usize, name: &str) -> Option<String> {
        // DWARF names these from outside their functions, and each unit numbers them from 0.
        if unit > 0 && (is_debug_label(name) || name.starts_with(DEPOT)) {
            return Some(format!("{name}_{unit}"));
        }
        self.renamed.get(unit)?.get(name).cloned()
    }

    /// Whether any name of `unit` may change.
    pub fn renames(&self, unit: usize) -> bool {
        unit > 0 || self.renamed.first().is_some_and(|renamed| !renamed.is_empty())
    }
}
