//! What the memory checker has looked at, and what it could not. Without that a clean run would mean nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cudap_agent::shadow_header::{CLOCK_FULL, GRANULE_LOST, LAUNCH_LEFT_OUT, OUT_OF_PAGES};
use cudap_agent::shared::{
    CHECK_NANS, GRAPH_WITHOUT_CANARIES, Kind, NO_CANARIES, NO_OPERATIONS, NO_SHADOW_MEMORY, Protection, Record,
    SCALED_GRADIENTS, SHADOW_BUSY, UNKNOWN_CUPY, UNREAD_TENSORS, shortfall,
};

use super::inferior::Inferior;
use super::{Caveat, Event, Events, Warning};
use crate::backend::host::environment;
use crate::backend::live::KernelQuery;
use crate::diagnose::Pool;
use crate::instrument::passes::access_checks::{CheckPlan, UncheckedInstruction};
use crate::instrument::{Built, Skip};
use crate::symbols::names;
use crate::text::{counted, grouped};

/// How many things that were not checked are told of as they come.
const MOST_TOLD: usize = 20;
/// How the kernels start that CuPy compiles for its own functions.
const CUPYS_OWN: &str = "cupy_";
/// A pool's block of up to this size holds one number, such as that of `.item()`.
const SCALAR: u64 = 16;

/// The checker's reach in one run. A kernel counts once the host has launched it, or a kernel that may launch it.
#[derive(Debug, Clone, Default)]
pub struct CheckCoverage {
    /// The kernels that were checked.
    pub checked: BTreeSet<String>,
    /// Those that were not, each with why, as a clause to follow "since".
    pub unchecked: BTreeMap<String, String>,
    /// Those of them whose overrunning writes are found by canaries.
    pub guarded: BTreeSet<String>,
    /// Those of them that PyTorch's operations have launched, whose results are searched for NaNs.
    pub searched: BTreeSet<String>,
    /// Of both, the ones that come with a framework. Its user cannot build them in another way.
    stock: BTreeSet<String>,
    /// The instructions that were left out of kernels which were checked.
    pub instructions: BTreeSet<UncheckedInstruction>,
    /// The kernels that used memory whose bounds cannot be known.
    pub unknown_memory: BTreeSet<String>,
    /// Whether the program has taken its buffers from a pool, which hides their bounds.
    pub has_pool: bool,
    /// Whether it has taken them from a framework's allocator, and their bounds are known.
    pub has_tensors: bool,
    /// Whether some launches that were to have canaries have had none.
    lacks_canaries: bool,
    /// Whatever else has narrowed it, as sentences.
    pub caveats: Vec<String>,
    stacks: HashSet<u32>,
    reported: usize,
}

fn kernel_note(name: &str, why: &str) -> String {
    format!("The kernel {name:.200} is not checked, since {why}.")
}

fn instruction_note(UncheckedInstruction { place, what }: &UncheckedInstruction) -> String {
    format!("Not checked in {place:.200}: {what}.")
}

fn unknown_note(name: &str) -> String {
    format!(
        "The kernel {name:.200} uses memory whose bounds cudap cannot know, such as the device's heap, a graph's or another process's."
    )
}

impl CheckCoverage {
    fn tell(&mut self, note: String) -> Option<String> {
        self.reported += 1;
        (self.reported <= MOST_TOLD).then_some(note)
    }

    /// Gives a note for the user, if that is news.
    pub(super) fn note_unknown(&mut self, symbol: &str) -> Option<String> {
        let name = names::qualified(symbol);
        self.unknown_memory.insert(name.clone()).then(|| self.tell(unknown_note(&name)))?
    }

    /// Keeps a caveat, and gives it back if it is new.
    pub(super) fn add_caveat(&mut self, caveat: Caveat) -> Option<Caveat> {
        let text = caveat.to_string();
        let is_new = !self.caveats.contains(&text);
        self.caveats.extend(is_new.then_some(text));
        is_new.then_some(caveat)
    }

    /// A line for each thing that was not checked. Kernels that have the same reason share one, and the [tally](Self::tally)
    /// says all there is to say of stock kernels.
    pub fn notes(&self) -> Vec<String> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        let own = self.unchecked.iter().filter(|(name, _)| !self.stock.contains(*name));
        own.for_each(|(name, why)| by_reason.entry(why).or_default().push(name));
        let kernels = by_reason.into_iter().map(|(why, names)| match names.len() - 1 {
            0 => kernel_note(names[0], why),
            more => {
                format!("{} The same holds for {}.", kernel_note(names[0], why), counted(more as u64, "other kernel"))
            }
        });
        let others =
            self.instructions.iter().map(instruction_note).chain(self.unknown_memory.iter().map(|it| unknown_note(it)));
        self.caveats.iter().cloned().chain(kernels).chain(others).collect()
    }

    /// Whether the kernels that were not checked are a framework's, and have had canaries or a search of their results. That is
    /// all that can be had for them.
    pub fn is_left_to_agent(&self) -> bool {
        match self.guarded.is_empty() {
            true => !self.searched.is_empty(),
            false => self.has_tensors && !self.lacks_canaries && self.guarded.len() == self.unchecked.len(),
        }
    }

    /// One sentence on the kernels.
    pub fn tally(&self) -> String {
        let (checked, all) = (self.checked.len() as u64, (self.checked.len() + self.unchecked.len()) as u64);
        format!("The memory checker has checked {} of {}.{}", grouped(checked), counted(all, "kernel"), self.others())
    }

    /// Sentences to follow that one, if the agent has looked at what some of the other kernels wrote.
    pub fn others(&self) -> String {
        let which = |some: &BTreeSet<String>| match (some.len(), self.unchecked.len()) {
            (0, _) => None,
            (1, 1) => Some("the other one".into()),
            (some, all) if some == all => Some(format!("the other {}", grouped(some as u64))),
            (some, _) => Some(format!("{} of the others", grouped(some as u64))),
        };
        let only = if self.searched.is_empty() { "only " } else { "" };
        let guarded = which(&self.guarded).map(|which| {
            format!(
                " In {which}, which cannot be recompiled, {only}writes just past the end of a buffer were looked for."
            )
        });
        let searched = which(&self.searched)
            .map(|which| format!(" For {which}, NaNs were looked for in the results of PyTorch's operations."));
        guarded.into_iter().chain(searched).collect()
    }

    /// Takes in a kernel that is about to run as `built`. One that has run unchecked once counts as that.
    pub(super) fn note_kernel(
        &mut self,
        query: &KernelQuery,
        built: &Built,
        protection: Protection,
        events: &mut Events,
    ) {
        let (symbol, mut notes) = (&*query.name, Vec::new());
        match built.variant.as_ref().and_then(|variant| variant.plan::<CheckPlan>()) {
            Some(plan) if plan.kernels.contains(symbol) => {
                for symbol in plan.children.iter().map(String::as_str).chain([symbol]) {
                    let (name, left) = (names::qualified(symbol), plan.unchecked.get(symbol).into_iter().flatten());
                    notes.extend(left.filter(|it| self.instructions.insert((*it).clone())).map(instruction_note));
                    self.checked.extend((!self.unchecked.contains_key(&name)).then_some(name));
                }
            }
            _ => {
                let name = names::qualified(symbol);
                let why = built.unchecked.as_ref().unwrap_or(&Skip::NoPtx);
                let is_guarded = protection == Protection::Canaries;
                let is_stock = (is_guarded && self.has_tensors || query.is_in_operation)
                    && (matches!(why, Skip::VendorLibrary | Skip::NoPtxInPackage(_)) || name.starts_with(CUPYS_OWN));
                let note = (!is_stock).then(|| kernel_note(&name, &why.to_string()));
                self.stock.extend(is_stock.then(|| name.clone()));
                self.guarded.extend(is_guarded.then(|| name.clone()));
                self.searched.extend(query.is_in_operation.then(|| name.clone()));
                self.checked.remove(&name);
                notes.extend(self.unchecked.insert(name, why.to_string()).is_none().then_some(note).flatten());
            }
        }
        events.extend(notes.into_iter().filter_map(|note| self.tell(note)).map(Event::Note));
    }

    /// Says so if the program's allocations come from a pool, or if the agent or the kernels have had to check less.
    pub(super) fn note_pools(&mut self, inferior: &Inferior, events: &mut Events) {
        let Some(heap) = &inferior.image.heap else { return };
        let is_set = |setting: &str| {
            let (name, value) = setting.split_once('=').unwrap_or_default();
            environment(inferior.process.pid(), name).is_some_and(|it| it == value)
        };
        let records = heap.records();
        let hooked = inferior.image.agent.iter().flat_map(|agent| &agent.frameworks.hooked);
        let is_known = |pool: &Pool| hooked.clone().any(|mark| *mark == pool.mark) && !heap.has_gap(UNKNOWN_CUPY);
        let is_new = |record: &&Record| record.size > SCALAR && self.stacks.insert(record.allocation_stack);
        let new: Vec<_> = records.by_address.iter().filter(is_new).collect();
        let mut caveats = Vec::new();
        for (record, pool) in new.into_iter().filter_map(|it| Some((it, Pool::of(&heap.stack(it.allocation_stack))?))) {
            let hides = !is_known(pool) && !pool.setting.is_some_and(is_set);
            caveats.extend(hides.then_some(Caveat::Pool(pool)));
            // Kernels seldom use the host's memory.
            self.has_pool |= hides && record.kind != Kind::Pinned;
            self.has_tensors |= !hides;
        }
        caveats.extend((heap.missed() > 0).then_some(Caveat::TooManyAllocations));
        let gaps = [
            (GRAPH_WITHOUT_CANARIES, Caveat::GraphWithoutCanaries),
            (NO_OPERATIONS, Caveat::NoOperations),
            (UNREAD_TENSORS, Caveat::UnreadTensors),
            (SCALED_GRADIENTS, Caveat::ScaledGradients),
            (NO_SHADOW_MEMORY, Caveat::NoShadowMemory),
            (SHADOW_BUSY, Caveat::ShadowBusy),
            (shortfall(OUT_OF_PAGES), Caveat::OutOfPages),
            (shortfall(LAUNCH_LEFT_OUT), Caveat::LaunchLeftOut),
            (shortfall(CLOCK_FULL), Caveat::ClockFull),
            (shortfall(GRANULE_LOST), Caveat::GranuleLost),
        ];
        caveats.extend(gaps.into_iter().filter_map(|(gap, caveat)| heap.has_gap(gap).then_some(caveat)));
        let lacks_operations = inferior.image.agent.as_ref().is_some_and(|agent| agent.frameworks.lacks_operations);
        caveats.extend((lacks_operations && heap.has_option(CHECK_NANS)).then_some(Caveat::NoOperations));
        self.lacks_canaries = heap.has_gap(NO_CANARIES);
        caveats.extend(self.lacks_canaries.then_some(Caveat::NoCanaries));
        caveats.into_iter().for_each(|caveat| self.warn_once(caveat, events));
    }

    pub(super) fn warn_once(&mut self, caveat: Caveat, events: &mut Events) {
        events.extend(self.add_caveat(caveat).map(Warning::Caveat).map(Event::Warning));
    }
}
