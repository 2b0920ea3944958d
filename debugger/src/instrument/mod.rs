//! Probes: code that is put into a module's PTX as it loads, to test breakpoints' conditions on the GPU.
//!
//! A probe stands where a breakpoint would, and has one instruction, its stop, that gets the breakpoint instead. It
//! lets a warp come to that only if a [filter](crate::expr::filter) passes one of its lanes. The filter is set in
//! global memory, while the program runs. If it has the form that was compiled into the probe, only its constants are
//! written; any other goes to a small interpreter. A probe that has not been set lets every warp through.

mod compiler;
mod emit;
mod entrances;
pub mod guards;
mod layout;
mod panel;
mod ptxas;
mod source;
mod surroundings;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

pub use compiler::Compiler;
pub use layout::Setting;
pub use panel::Panel;
pub use source::Source;
pub use surroundings::Site;

use self::guards::Guards;
use crate::expr::filter::{Filter, Step};
use crate::ids::{ImageAddr, ProbeId};
use crate::symbols::{GUARD_ROUTINE, Symbols};
use crate::task::Task;

/// The most probes in one module.
const MAX_PROBES: usize = 256;
/// The most steps that are compiled into one.
const MAX_COMPILED: usize = 1024;
/// With this many registers, a block of 1,024 threads still fits.
const ANY_BLOCK_FITS: u32 = 64;
/// With this many, an SM still holds as many threads as it can.
const FULL_OCCUPANCY: u32 = 32;

/// One probe.
struct Probe {
    /// The line of the PTX that it stands before.
    line: usize,
    /// The line of the instruction that it is for, which may be further into a block that cannot be entered.
    origin: usize,
    compiled: Option<Vec<Step>>,
    /// What it can pass to the interpreter. None if it does not call that.
    inputs: Option<Vec<Arc<str>>>,
}

/// A module that has been compiled with probes.
pub struct Plan {
    /// What it was made from.
    pub source: Arc<Source>,
    /// The new cubin.
    pub cubin: Bytes,
    /// Its guards.
    pub guards: Option<Guards>,
    /// Whether its products may be fused with other sums than the original's, and so round differently.
    pub may_round_differently: bool,
    /// What the names of the variables that set its probes and guards end in. No other module has it.
    hash: String,
    probes: Vec<Probe>,
    sites: Sites,
}

/// Instructions of the original that should get a probe, each with how many inlined calls deep its breakpoint is,
/// and the filter that it is wanted for now.
pub type Wishes = BTreeMap<(ImageAddr, usize), Option<Filter>>;
type Sites = BTreeMap<(ImageAddr, usize), Vec<ProbeId>>;

fn design(source: &Source, wishes: &Wishes) -> (Vec<Probe>, Sites) {
    let (mut probes, mut sites) = (Vec::<Probe>::new(), Sites::new());
    let mut wishes: Vec<_> = wishes.iter().collect();
    wishes.sort_by_key(|(_, filter)| filter.is_none());
    for (&(at, depth), filter) in wishes {
        let points = source.insertion_points(at, depth).unwrap_or_default();
        let compiled = filter.as_ref().filter(|filter| Plan::can_compile(filter)).map(|filter| filter.steps.clone());
        // The interpreter needs more stack than a recursion may have left.
        let inputs = (!source.symbols.may_run_deep(at)).then(|| Site::inputs(source, at, compiled.as_deref()));
        if probes.len() + points.len() > MAX_PROBES || compiled.is_none() && inputs.is_none() {
            continue;
        }
        for (line, origin) in points {
            let index = probes.iter().position(|probe| probe.line == line).unwrap_or(probes.len());
            if index == probes.len() {
                probes.push(Probe { line, origin, compiled: compiled.clone(), inputs: inputs.clone() });
            }
            sites.entry((at, depth)).or_default().push(ProbeId(index as u32));
        }
    }
    (probes, sites)
}

impl Plan {
    /// Compiles `source` with probes. None if no wish can have one. The error is a clause, to follow "since".
    pub fn make(
        source: &Arc<Source>,
        wishes: &Wishes,
        compiler: &Compiler,
        task: &dyn Task,
    ) -> Result<Option<Self>, String> {
        Self::with_guards(source, wishes, None, compiler, task)
    }

    /// The same, and with guards if they are wished for.
    pub fn with_guards(
        source: &Arc<Source>,
        wishes: &Wishes,
        guards: Option<&guards::Wish>,
        compiler: &Compiler,
        task: &dyn Task,
    ) -> Result<Option<Self>, String> {
        let ((probes, sites), guards) =
            (design(source, wishes), guards.and_then(|wish| Guards::design(source, wish, compiler, task)));
        if probes.is_empty() && guards.is_none() {
            return Ok(None);
        }
        let cubin = source.symbols.cubin();
        let kernels = cubin.functions().iter().filter(|function| function.is_kernel);
        let probed = kernels.filter(|kernel| {
            guards.is_some() || source.symbols.reaches(kernel.range.start, sites.keys().map(|(at, _)| *at))
        });
        let had: Vec<_> =
            probed.filter_map(|kernel| Some((&*kernel.name, cubin.register_count(kernel.range.start)?))).collect();
        let compile = |least: u32| {
            // Registers are given out by eights.
            let caps: Vec<_> =
                had.iter().map(|(name, count)| (*name, count.next_multiple_of(8).clamp(least, 255))).collect();
            let (text, hash) = emit::module(source, &probes, guards.as_ref(), &caps);
            let cubin = compiler.compile(&text, &source.options, task)?;
            let symbols = Symbols::parse(cubin.clone()).map_err(|error| format!("ptxas wrote {error}"))?;
            check(&symbols, probes.len(), &caps)?;
            match source.is_optimised()
                && source::unfused_products(&symbols) != source::unfused_products(&source.symbols)
            {
                true if guards.is_none() => Err("a probe there would change how the optimised code rounds".to_string()),
                differs => Ok((cubin, hash, differs)),
            }
        };
        let (cubin, hash, may_round_differently) = compile(FULL_OCCUPANCY)
            .or_else(|why| if why == ptxas::CANCELLED { Err(why) } else { compile(ANY_BLOCK_FITS) })?;
        let guards = guards.map(|(guards, _)| guards);
        Ok(Some(Self { source: source.clone(), cubin, guards, may_round_differently, hash, probes, sites }))
    }

    /// Whether `filter` is small enough to be compiled into a probe.
    pub fn can_compile(filter: &Filter) -> bool {
        filter.steps.len() <= MAX_COMPILED && Setting::compiled(filter).is_some()
    }

    /// Whether it has as many probes as a module can.
    pub fn is_full(&self) -> bool {
        self.probes.len() == MAX_PROBES
    }

    /// The probes that stand for an instruction of the original, `depth` inlined calls deep. With `-G` the depth makes
    /// no difference to where they are.
    pub fn probes_for(&self, at: ImageAddr, depth: usize) -> Option<&[ProbeId]> {
        let mut here = self.sites.range((at, 0)..=(at, usize::MAX));
        here.find(|((_, own), _)| *own == depth || !self.source.is_optimised()).map(|(_, probes)| &probes[..])
    }

    /// An instruction of the original that a probe stands for.
    pub fn site_of(&self, probe: ProbeId) -> Option<ImageAddr> {
        self.sites.iter().find(|(_, probes)| probes.contains(&probe)).map(|((at, _), _)| *at)
    }

    /// How to have a probe apply `filter`. None if only a probe that is compiled for it can.
    pub fn setting(&self, probe: ProbeId, filter: &Filter) -> Option<Setting> {
        let probe = self.probes.get(probe.0 as usize)?;
        match probe.compiled.as_ref() == Some(&filter.steps) {
            true => Setting::compiled(filter),
            false => Setting::interpreted(filter, probe.inputs.as_ref()?),
        }
    }
}

/// Makes sure that the new code can stand in for the old.
fn check(new: &Symbols, probes: usize, caps: &[(&str, u32)]) -> Result<(), String> {
    if (0..probes as u32).any(|id| new.probe_stops(ProbeId(id)).next().is_none()) {
        return Err("ptxas dropped a probe".into());
    }
    for (name, cap) in caps {
        let kernel = new.cubin().kernel_named(name);
        if kernel.and_then(|kernel| new.cubin().register_count(kernel.range.start)).is_none_or(|count| count > *cap) {
            return Err("a probe would need more registers than a launch may have".into());
        }
    }
    let has_stop = |at| new.is_guard_trap(at);
    let mut copies = new.cubin().functions().iter().filter(|function| &*function.name == GUARD_ROUTINE);
    if !copies.all(|copy| new.cubin().instructions(copy.range.clone()).any(|(at, _)| has_stop(at))) {
        return Err("ptxas has rearranged the stop of a guard".into());
    }
    Ok(())
}
