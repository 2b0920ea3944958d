//! Advice from a kernel's counters. docs/advice.md states each rule.

use super::advice::AdviceTopic;
use super::sweep::SHORT_KERNEL;
use crate::metrics;
use crate::summary::{Advice, Kernel, Line, Measured};
use crate::units::{Bytes, Nanos, Percent};

const UNCOALESCED: AdviceTopic = AdviceTopic {
    id: "uncoalesced-access",
    title: "Uncoalesced access",
    cure: "Have neighbouring threads touch neighbouring addresses: index the last dimension by `threadIdx.x`, or go through shared memory.",
};
const BANKS: AdviceTopic = AdviceTopic {
    id: "bank-conflicts",
    title: "Bank conflicts",
    cure: "Pad each row of the shared array by one element, or swizzle its index.",
};
const SPILLS: AdviceTopic = AdviceTopic {
    id: "spills",
    title: "Spills",
    cure: "Loosen `__launch_bounds__` or `-maxrregcount`, keep fewer values alive, and index local arrays only by constants.",
};
const MEMORY: AdviceTopic = AdviceTopic {
    id: "bound-by-memory",
    title: "Bound by memory",
    cure: "Move fewer bytes: join kernels that pass over the same data, use smaller types, or compute what is now loaded.",
};
const COMPUTE: AdviceTopic = AdviceTopic {
    id: "bound-by-compute",
    title: "Bound by compute",
    cure: "Do fewer or cheaper operations: a better algorithm, `float` for `double`, or the tensor cores.",
};
const LATENCY: AdviceTopic = AdviceTopic {
    id: "bound-by-latency",
    title: "Bound by latency",
    cure: "Give the SMs more to choose from while warps wait: more warps, or more independent work in each thread.",
};

/// The utilisation from which a unit counts as a kernel's bottleneck.
const BOUND: Percent = Percent(60.0);
const SECTOR: f64 = 32.0;
/// The reasons for which a warp waits for global or local memory.
const GLOBAL_STALLS: [&str; 2] = ["long_scoreboard", "lg_throttle"];

/// What slows one launch.
struct Cause<'a> {
    topic: &'static AdviceTopic,
    evidence: String,
    /// The line that contributes most.
    line: Option<&'a Line>,
    /// The part of the kernel's time that it wastes, if that can be estimated.
    waste: Option<Percent>,
}

type Found<'a> = Option<Cause<'a>>;

fn sum(launch: &Measured, names: &[&str]) -> Option<f64> {
    names.iter().map(|name| launch.metrics.get(*name)).sum()
}

/// The line with the most samples of the `reasons`, or of any reason if that list is empty.
fn worst_line<'a>(launch: &'a Measured, reasons: &[&str]) -> Option<&'a Line> {
    let samples = |line: &&Line| -> u64 {
        let counts = line.stalls.iter().filter(|stall| reasons.is_empty() || reasons.contains(&stall.reason.as_str()));
        counts.map(|stall| stall.samples).fold(0, u64::saturating_add)
    };
    launch.lines.iter().rev().max_by_key(samples).filter(|line| samples(line) > 0)
}

fn uncoalesced(launch: &Measured) -> Found<'_> {
    let all_sectors = sum(launch, &metrics::GLOBAL_SECTORS)?;
    let side = |(side, word): (usize, &str)| {
        let [requests, sectors] =
            [metrics::GLOBAL_REQUESTS, metrics::GLOBAL_SECTORS].map(|it| launch.metrics.get(it[side]));
        let (each, sectors) = (sectors? / requests?, *sectors?);
        // Without a byte count, the verdict assumes the widest access, of 16 bytes, and the saving one of 4.
        let counted = launch.metrics.get(metrics::LOADED_BYTES).copied().filter(|_| word == "load");
        let [most, least] = [16.0, 4.0].map(|size| counted.unwrap_or(sectors / each * 32.0 * size) / SECTOR);
        let (wasted, used) =
            ([most, least].map(|used| (sectors - used).max(0.0) / all_sectors), Percent(most * 100.0 / sectors));
        let bound = if counted.is_some() { "" } else { "at most " };
        let evidence =
            format!("A warp's global {word} touches {each:.1} sectors of 32 bytes, and uses {bound}{used} of them.");
        let is_bad = used.0 <= 55.0 && wasted[0] >= 0.125;
        (each > 4.0).then(|| (is_bad.then_some(evidence), [wasted[0], wasted[usize::from(is_bad)]]))
    };
    // A strided load may hide among coalesced ones, so the waste of both sides counts if one of them is bad.
    let (sides, wasted): (Vec<_>, Vec<_>) = ["load", "store"].into_iter().enumerate().filter_map(side).unzip();
    let [sure, waste] = [0, 1].map(|at| Percent(wasted.iter().map(|side| side[at]).sum::<f64>() * 100.0));
    let sides = Vec::from_iter(sides.into_iter().flatten());
    let matters = !sides.is_empty() && sure.0 >= 25.0 && launch.memory_throughput >= launch.compute_throughput;
    let line = worst_line(launch, &GLOBAL_STALLS);
    matters.then(|| Cause { topic: &UNCOALESCED, evidence: sides.join(" "), line, waste: Some(waste) })
}

fn bank_conflicts(launch: &Measured) -> Found<'_> {
    let share = sum(launch, &[metrics::SHARED_CONFLICTS])? / sum(launch, &[metrics::SHARED_WAVEFRONTS])?;
    let cost = Percent(share * sum(launch, &[metrics::SHARED_LOAD])?);
    let evidence = format!(
        "{} of shared memory's turns are repeats for a busy bank. They fill {cost} of the kernel's time.",
        Percent(share * 100.0)
    );
    let line = worst_line(launch, &["short_scoreboard", "mio_throttle"]);
    (share >= 0.3 && cost.0 >= 10.0).then_some(Cause { topic: &BANKS, evidence, line, waste: Some(cost) })
}

fn spills(launch: &Measured) -> Found<'_> {
    let local = sum(launch, &metrics::LOCAL_SECTORS)?;
    let share = Percent(local * 100.0 / (local + sum(launch, &metrics::GLOBAL_SECTORS)?));
    let (bytes, registers) = (Bytes((local * SECTOR) as u64), launch.shape.registers);
    let evidence = format!(
        "It moves {bytes} to and from local memory, {share} of its traffic. Each thread has {registers} registers."
    );
    (share.0 >= 20.0).then(|| Cause {
        topic: &SPILLS,
        evidence,
        line: worst_line(launch, &GLOBAL_STALLS),
        waste: Some(share),
    })
}

/// A launch that is too small to fill the GPU is not reported as latency-bound.
fn bound(launch: &Measured) -> Found<'_> {
    let (compute, memory, line) = (launch.compute_throughput?, launch.memory_throughput?, worst_line(launch, &[]));
    if compute >= BOUND && compute >= memory {
        let evidence = format!("The SMs run at {compute} of their peak, and memory at {memory}.");
        return Some(Cause { topic: &COMPUTE, evidence, line, waste: None });
    }
    if memory >= BOUND {
        let units = [("DRAM", metrics::DRAM), ("L2", metrics::L2), ("L1", metrics::L1)];
        let loads = units.into_iter().filter_map(|(unit, name)| Some((unit, *launch.metrics.get(name)?)));
        let unit = loads.max_by(|one, other| one.1.total_cmp(&other.1)).map_or("Memory", |(unit, _)| unit);
        let evidence = format!("{unit} runs at {memory} of its peak, and the SMs at {compute}.");
        return Some(Cause { topic: &MEMORY, evidence, line, waste: None });
    }
    let stall = launch.stalls.iter().find(|it| !it.reason.ends_with("selected"));
    let line = stall.map_or(line, |it| worst_line(launch, &[&it.reason]));
    let stall = stall.map(|it| format!(" Warps are {} in {} of the samples.", it.meaning, it.share));
    let limit = launch.shape.occupancy_limit.zip(launch.shape.theoretical_occupancy);
    let limit = limit.map(|(limit, most)| format!(" Occupancy is held to {most} by {}.", limit.words()));
    let more: String = stall.into_iter().chain(limit).collect();
    let is_small =
        launch.time < Some(SHORT_KERNEL) || launch.shape.blocks() < u64::from(launch.shape.multiprocessors) * 3 / 4;
    let evidence = format!("The SMs run at only {compute} of their peak, and memory at {memory}.{more}");
    (!is_small).then_some(Cause { topic: &LATENCY, evidence, line, waste: None })
}

/// Advice for each significant measured kernel, from its longest measured launch.
pub fn on_kernels(kernels: &[Kernel]) -> Vec<Advice> {
    let mut whole = Nanos::default();
    kernels.iter().filter(|kernel| !kernel.measured.is_empty()).for_each(|kernel| whole += kernel.time.0);
    let mut advice = Vec::new();
    for kernel in kernels.iter().filter(|kernel| kernel.time.of(whole).0 >= 5.0) {
        let Some(launch) = kernel.longest_measured() else { continue };
        // A specific cause is more useful than the bottleneck that it leads to.
        let mut found: Vec<_> =
            [uncoalesced(launch), bank_conflicts(launch), spills(launch)].into_iter().flatten().collect();
        if found.is_empty() {
            found.extend(bound(launch));
        }
        advice.extend(found.into_iter().map(|Cause { topic, evidence, line, waste }| {
            let blame = line.map(|it| format!(" {} has {} of the samples.", it.place.name(), it.share));
            let saving = waste.map(|waste| Nanos((kernel.time.0 as f64 * waste.0.min(100.0) / 100.0) as u64));
            let advice = topic.because(Some(&kernel.name), evidence + &blame.unwrap_or_default(), saving);
            Advice { is_from_counters: true, place: line.map(|it| it.place.clone()), ..advice }
        }));
    }
    advice
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The evidence for a launch with so many requests and sectors of loads and of stores, and so many loaded bytes.
    fn evidence(requests: [f64; 2], sectors: [f64; 2], bytes: f64) -> Option<String> {
        let names =
            [metrics::GLOBAL_REQUESTS, metrics::GLOBAL_SECTORS].into_iter().flatten().chain([metrics::LOADED_BYTES]);
        let values = [requests, sectors].into_iter().flatten().chain([bytes]);
        let launch = Measured { metrics: names.map(String::from).zip(values).collect(), ..Measured::default() };
        uncoalesced(&launch).map(|cause| cause.evidence)
    }

    #[test]
    fn a_strided_store_is_found_beside_mixed_loads_and_a_wide_store_is_not() {
        // The counters of the solver's strided stencil.
        let found = evidence([268_224.0, 32_768.0], [2_746_368.0, 1_048_576.0], 52_903_936.0).unwrap();
        assert_eq!(found, "A warp's global store touches 32.0 sectors of 32 bytes, and uses at most 50% of them.");
        assert_eq!(evidence([0.0, 1000.0], [0.0, 16_000.0], 0.0), None);
    }
}
