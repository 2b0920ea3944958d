//! The call graph and control flow of a cubin: each function's callees, loops and barriers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use super::Symbols;
use crate::ids::{ImageAddr, Space};
use crate::image::{Callee, Cubin, Direction, Flow};

#[derive(Default)]
struct FunctionSummary {
    callees: Vec<usize>,
    calls_unknown: bool,
    barriers: Vec<ImageAddr>,
    /// Each range runs from the target of a backward branch to the branch.
    loops: Vec<RangeInclusive<ImageAddr>>,
    yields: Vec<ImageAddr>,
    /// The branches to each branch target.
    jumps: BTreeMap<ImageAddr, Vec<ImageAddr>>,
}

/// What is known of the functions of a cubin, computed on first use.
pub struct CallGraph {
    summaries: Vec<OnceLock<FunctionSummary>>,
    /// The functions that can run inside a recursion.
    deep: OnceLock<HashSet<usize>>,
}

impl CallGraph {
    pub(super) fn new(cubin: &Cubin) -> Self {
        Self { summaries: cubin.functions().iter().map(|_| OnceLock::new()).collect(), deep: OnceLock::new() }
    }
}

impl Symbols {
    fn function_index(&self, at: ImageAddr) -> Option<usize> {
        let start = self.cubin.function_at(at)?.range.start;
        self.cubin.functions().partition_point(|function| function.range.start <= start).checked_sub(1)
    }

    fn summary(&self, function: usize) -> &FunctionSummary {
        self.calls.summaries[function].get_or_init(|| {
            let mut summary = FunctionSummary::default();
            for (at, instruction) in self.cubin.instructions(self.cubin.functions()[function].range.clone()) {
                if matches!(instruction.flow, Flow::Branch(_) | Flow::IndirectBranch(_)) {
                    let targets = instruction.successors(at).into_iter().filter(|to| *to != at.next());
                    targets.for_each(|to| summary.jumps.entry(to).or_default().push(at));
                }
                match instruction.flow {
                    // A probe's own loops and waits are short, so they do not count.
                    Flow::Branch(_) | Flow::Yield if self.injected_site_at(at).is_some() => {}
                    Flow::Call(Callee::Code(callee)) => summary.callees.extend(self.function_index(callee)),
                    Flow::Call(Callee::Unknown) => summary.calls_unknown = true,
                    Flow::Barrier | Flow::ClusterBarrier => summary.barriers.push(at),
                    Flow::Yield => summary.yields.push(at),
                    Flow::Branch(to) if to <= at => summary.loops.push(to..=at),
                    Flow::IndirectBranch(targets) if targets.is_empty() || targets.iter().any(|to| *to <= at) => {
                        summary.loops.push(at..=at);
                    }
                    _ => {}
                }
            }
            summary
        })
    }

    /// The functions that are reachable from `roots`, and those among them that may recurse.
    fn reachable(&self, roots: Vec<usize>) -> (HashSet<usize>, HashSet<usize>) {
        let (mut seen, mut recursive, mut open) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut work: Vec<_> = roots.into_iter().map(|root| (root, true)).collect();
        let mut met_unknown = false;
        while let Some((function, entering)) = work.pop() {
            if !entering {
                open.remove(&function);
            } else if open.contains(&function) {
                recursive.insert(function);
            } else if seen.insert(function) {
                let summary = self.summary(function);
                open.insert(function);
                work.push((function, false));
                work.extend(summary.callees.iter().map(|callee| (*callee, true)));
                if summary.calls_unknown {
                    recursive.insert(function);
                    if !std::mem::replace(&mut met_unknown, true) {
                        work.extend(self.device_functions().into_iter().map(|callee| (callee, true)));
                    }
                }
            }
        }
        (seen, recursive)
    }

    fn device_functions(&self) -> Vec<usize> {
        self.cubin
            .functions()
            .iter()
            .enumerate()
            .filter(|(_, function)| !function.is_kernel)
            .map(|(index, _)| index)
            .collect()
    }

    /// Every block or cluster barrier that is reachable from `callee`.
    pub(crate) fn barriers_below(&self, callee: &Callee) -> Vec<ImageAddr> {
        let roots = match callee {
            Callee::Code(at) => self.function_index(*at).into_iter().collect(),
            Callee::Unknown => self.device_functions(),
            Callee::Driver(_) => Vec::new(),
        };
        self.reachable(roots).0.into_iter().flat_map(|function| self.summary(function).barriers.clone()).collect()
    }

    /// Whether the function that contains `at` may recurse.
    pub(crate) fn may_recurse(&self, at: ImageAddr) -> bool {
        self.function_index(at).is_some_and(|function| self.reachable(vec![function]).1.contains(&function))
    }

    /// Whether any function that is reachable from the one at `entry` may recurse.
    pub(crate) fn has_recursion(&self, entry: ImageAddr) -> bool {
        !self.reachable(self.function_index(entry).into_iter().collect()).1.is_empty()
    }

    /// Whether any of `places` is in a function that is reachable from the kernel at `entry`.
    pub(crate) fn reaches(&self, entry: ImageAddr, places: impl IntoIterator<Item = ImageAddr>) -> bool {
        let below = self.reachable(self.function_index(entry).into_iter().collect()).0;
        places.into_iter().any(|at| self.function_index(at).is_some_and(|function| below.contains(&function)))
    }

    /// The entries of the functions that are reachable from those at `entries`, and of those themselves.
    pub(crate) fn functions_below(&self, entries: impl Iterator<Item = ImageAddr>) -> Vec<ImageAddr> {
        let below = self.reachable(entries.filter_map(|entry| self.function_index(entry)).collect()).0;
        below.into_iter().map(|function| self.cubin.functions()[function].range.start).collect()
    }

    /// The call site of the function at `callee`, if the kernel at `entry` can reach it through only one.
    pub(super) fn only_call_of(&self, callee: ImageAddr, entry: ImageAddr) -> Option<ImageAddr> {
        let (wanted, below) = (self.function_index(callee)?, self.reachable(vec![self.function_index(entry)?]).0);
        let callers = below.iter().filter(|function| self.summary(**function).callees.contains(&wanted));
        let code =
            callers.flat_map(|function| self.cubin.instructions(self.cubin.functions()[*function].range.clone()));
        let mut calls = code.filter(|(_, call)| call.flow == Flow::Call(Callee::Code(callee))).map(|(at, _)| at);
        let is_all_known = below.iter().all(|function| !self.summary(*function).calls_unknown);
        calls.next().filter(|_| is_all_known && calls.next().is_none())
    }

    /// Whether `at` can run inside a recursion, where the stack may be nearly full.
    pub fn may_run_deep(&self, at: ImageAddr) -> bool {
        let functions = self.cubin.functions();
        let Some(own) = self.function_index(at).filter(|own| !functions[*own].is_kernel) else { return false };
        let recursive = || self.reachable(self.device_functions()).1.into_iter().collect();
        self.calls.deep.get_or_init(|| self.reachable(recursive()).0).contains(&own)
    }

    /// The back edge of each loop and the entry of each recursive function that the kernel at `entry` can reach. A
    /// thread that runs for long must pass one of them repeatedly.
    pub fn loop_points(&self, entry: ImageAddr) -> Vec<ImageAddr> {
        let (functions, recursive) = self.reachable(self.function_index(entry).into_iter().collect());
        let loops =
            functions.into_iter().flat_map(|function| self.summary(function).loops.iter().map(|body| *body.end()));
        loops.chain(recursive.into_iter().map(|function| self.cubin.functions()[function].range.start)).collect()
    }

    /// Whether the line table attributes `at` to a line that it does not belong to.
    ///
    /// Join points and epilogues have no row of their own. They inherit the preceding line, such as the end of an
    /// `else`, which most threads that pass them have not run. So do the loads of spilled registers for the next row.
    /// A probe's code does not belong to its line either, except for its stop instruction.
    pub fn is_join(&self, at: ImageAddr) -> bool {
        if self.injected_site_at(at).is_some() {
            return !self.is_site_stop(at);
        }
        let (Some(row), Some(function), true) =
            (self.lines().row_at(at), self.function_index(at), self.scopes().describes(at))
        else {
            return false;
        };
        let is_reload = |(at, _)| {
            let access = self.cubin.operation(at).and_then(|operation| operation.access());
            access.is_some_and(|it| (it.space, it.direction) == (Space::Local, Direction::Read))
        };
        if at > row.start && self.cubin.instructions(at..row.end).all(is_reload) {
            return true;
        }
        let only_branches = |from: ImageAddr, to: ImageAddr, or_copies| {
            self.cubin.instructions(from..to).all(|(at, _)| self.cubin.only_branches(at, or_copies))
        };
        let mut targets = self.summary(function).jumps.range(..=at).rev().take_while(|(to, _)| **to > row.start);
        targets.any(|(&to, from)| {
            // A row may also start with a jump into its own first block, as that of a closing brace or of `k++` does.
            let leaves =
                || self.cubin.instructions(to..row.end).any(|(_, next)| matches!(next.flow, Flow::Return | Flow::Exit));
            let opens_row =
                self.falls_into(to) && only_branches(row.start, to, !leaves()) && !only_branches(to, row.end, true);
            from[0] < row.start && !opens_row
        })
    }

    /// Those of `marks` that can be the last one that a thread executed on its way to `at`.
    pub(super) fn last_passed(&self, marks: &BTreeSet<ImageAddr>, at: ImageAddr) -> BTreeSet<ImageAddr> {
        let (mut found, mut seen, mut work) = (BTreeSet::new(), HashSet::new(), vec![at]);
        let Some(function) = self.function_index(at) else { return found };
        let jumps = &self.summary(function).jumps;
        while let Some(at) = work.pop() {
            // Code between two branch targets is straight-line.
            let (mark, target) = (marks.range(..=at).next_back(), jumps.range(..=at).next_back());
            match target.filter(|(to, _)| mark.is_none_or(|mark| mark < to)) {
                None => found.extend(mark),
                Some((&to, from)) if seen.insert(to) => {
                    work.extend(from.iter().copied().chain(self.falls_into(to).then(|| to.previous())));
                }
                Some(_) => {}
            }
        }
        found
    }

    /// The predecessors of `at` in its function's control flow graph.
    pub fn predecessors(&self, at: ImageAddr) -> Vec<ImageAddr> {
        let Some(function) = self.function_index(at) else { return Vec::new() };
        let is_first = self.cubin.functions()[function].range.start == at;
        let jumps = self.summary(function).jumps.get(&at).into_iter().flatten().copied();
        jumps.chain((!is_first && self.falls_into(at)).then(|| at.previous())).collect()
    }

    /// Whether the previous instruction can fall through to `at`.
    fn falls_into(&self, at: ImageAddr) -> bool {
        self.cubin.instruction(at.previous()).is_some_and(|last| last.successors(at.previous()).contains(&at))
    }

    /// The loops of the function that contains `at`, each from its header to its back edge.
    pub fn loops(&self, at: ImageAddr) -> &[RangeInclusive<ImageAddr>] {
        self.function_index(at).map_or(&[], |function| &self.summary(function).loops)
    }

    /// The innermost loop around `at`.
    pub fn loop_at(&self, at: ImageAddr) -> Option<RangeInclusive<ImageAddr>> {
        let around = self.loops(at).iter().filter(|body| body.contains(&at));
        around.min_by_key(|body| body.end().0 - body.start().0).cloned()
    }

    /// Whether `at` is in a loop that has a `YIELD`, as loops that wait for other threads do.
    pub(crate) fn in_yielding_loop(&self, at: ImageAddr) -> bool {
        self.function_index(at).map(|function| self.summary(function)).is_some_and(|summary| {
            summary.loops.iter().any(|body| body.contains(&at) && summary.yields.iter().any(|at| body.contains(at)))
        })
    }
}
