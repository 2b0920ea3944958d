//! Running the warps of one block of a kernel.
//!
//! Of a warp that has diverged, the lanes that are earliest in the text run first, so they meet the others where
//! structured code joins. [`Block::run`] runs each warp until it ends or waits. A scheduler that is to be fair gives
//! warps turns with [`Block::take_turn`].

use std::cmp::Ordering;

use super::error::{Error, ErrorKind};
use super::instruction::{Barrier, BarrierKind, Collective, EventKind, LANES, Register, Shared, Values};
use super::machine::{Address, Machine};
use super::program::Program;
use super::thread::{Frame, Step, Thread};
use crate::token::StateSpace;

/// How many rounds of a loop lanes may run before others get a turn.
const PATIENCE: u32 = 1024;
/// How many rounds one counts as if it may be waiting for another thread.
const POLLING_ROUND: u32 = 64;
const BARRIERS: u64 = 16;

/// Lanes of one warp that have just run a `pmevent`, a `brkpt` or a `trap`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// Which of those.
    pub kind: EventKind,
    /// Their numbers in the block, in order.
    pub threads: Vec<u32>,
    /// The line of the module that has the instruction, and then that of each call that led to it.
    pub lines: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    /// It is ready once no other lane of its warp is.
    Yielded,
    /// At an instruction that waits for the lanes of this mask, with its operands.
    AtCollective(u32, Values),
    /// It waits for the rest of its warp at a barrier. It has the barrier's number, its count of threads and a predicate.
    AtBarrier(Values),
    /// It waits for other warps at the barrier with this number.
    InBarrier(u64),
    Exited,
}

/// What the warps that have arrived at one barrier have brought to it.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    warps: u64,
    /// How many threads it is for, or 0 for all.
    count: u64,
    /// How many predicates have been false, and how many true.
    votes: [u64; 2],
}

/// The loops of one warp.
#[derive(Clone, Copy, Default)]
struct Looping {
    /// Whether the present round may be waiting for another thread.
    has_polled: bool,
    /// The rounds of the present turn.
    rounds: u32,
    /// The rounds for which ready lanes have been passed over.
    neglect: u32,
}

/// The threads of one block. The kernel's parameters are the machine's.
pub struct Block<'a> {
    threads: Vec<Thread<'a>>,
    states: Vec<State>,
    barriers: [Arrivals; BARRIERS as usize],
    loops: Vec<Looping>,
    /// How often each thread has arrived at the cluster's barrier.
    cluster_arrivals: Vec<u32>,
    /// The least [`Block::cluster_phase`] of the other blocks of its cluster, which whoever runs those keeps up to date.
    pub phase_of_others: u32,
    steps: u64,
    max_steps: u64,
}

fn compare_positions(one: &Thread, other: &Thread) -> Ordering {
    let key = |frame: &Frame| (std::ptr::from_ref(frame.routine).addr(), frame.pc);
    one.callers.iter().chain([&one.frame]).map(key).cmp(other.callers.iter().chain([&other.frame]).map(key))
}

/// The threads of a warp that a mask names.
fn threads_of(warp: usize, mask: u32) -> impl Iterator<Item = usize> {
    let rest = std::iter::successors(Some(mask), |mask| Some(mask & mask.wrapping_sub(1)));
    rest.take_while(|mask| *mask != 0).map(move |mask| warp * LANES + mask.trailing_zeros() as usize)
}

impl<'a> Block<'a> {
    /// So many threads at the start of `kernel`. Its warps may run `max_steps` instructions in all.
    pub fn new(program: &'a Program, kernel: &str, threads: u32, max_steps: u64) -> Result<Self, Error> {
        let threads =
            (0..threads).map(|index| Thread::new(program, index, kernel, &[])).collect::<Result<Vec<_>, _>>()?;
        let (states, loops) =
            (vec![State::Ready; threads.len()], vec![Looping::default(); threads.len().div_ceil(LANES)]);
        let (barriers, cluster_arrivals) = (Default::default(), vec![0; threads.len()]);
        Ok(Self { states, threads, barriers, loops, cluster_arrivals, phase_of_others: u32::MAX, steps: 0, max_steps })
    }

    /// Runs to the next event. None once all threads have exited.
    pub fn run(&mut self, machine: &mut dyn Machine) -> Result<Option<Event>, Error> {
        while let Some(warp) = self.ready_warp(0)? {
            if let Some(event) = self.run_lanes(machine, warp, u64::MAX)?.1 {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// The first warp that can run, counted round from the one with the number `from`. None once all threads have exited.
    pub fn ready_warp(&self, from: usize) -> Result<Option<usize>, Error> {
        let mut warps = (from..from + self.loops.len()).map(|warp| warp % self.loops.len());
        if let Some(warp) = warps.find(|warp| self.can_run(*warp)) {
            return Ok(Some(warp));
        }
        let waiting = self.states.iter().position(|state| *state != State::Exited);
        waiting.map_or(Ok(None), |thread| Err(self.threads[thread].error(ErrorKind::Deadlock)))
    }

    /// Runs a warp for at most `steps` instructions, or to an event.
    ///
    /// A long loop ends the turn, and lanes that stay in one give way to the rest of their warp. So each thread makes
    /// progress, even while another waits for it in a loop.
    pub fn take_turn(&mut self, machine: &mut dyn Machine, warp: usize, steps: u64) -> Result<Option<Event>, Error> {
        let end = self.steps.saturating_add(steps);
        self.loops[warp].rounds = 0;
        while self.steps < end && self.loops[warp].rounds < PATIENCE && self.can_run(warp) {
            let (group, event) = self.run_lanes(machine, warp, end)?;
            if event.is_some() {
                return Ok(event);
            }
            if self.loops[warp].neglect >= PATIENCE {
                self.loops[warp].neglect = 0;
                self.hold_back(warp, group);
            }
        }
        Ok(None)
    }

    /// Has those of `lanes` that are ready give way to the rest of their warp, as they may from sm_70 on.
    pub fn hold_back(&mut self, warp: usize, lanes: u32) {
        let ready = self.lanes(warp, |state| state == State::Ready);
        threads_of(warp, lanes & ready).for_each(|index| self.states[index] = State::Yielded);
    }

    /// How often all its threads that are left have arrived at the cluster's barrier.
    pub fn cluster_phase(&self) -> u32 {
        let live = self.cluster_arrivals.iter().zip(&self.states).filter(|(_, state)| **state != State::Exited);
        live.map(|(arrivals, _)| *arrivals).min().unwrap_or(u32::MAX)
    }

    fn can_run(&self, warp: usize) -> bool {
        self.states[warp * LANES..].iter().take(LANES).any(|state| matches!(state, State::Ready | State::Yielded))
    }

    /// The mask of the lanes of a warp whose state `test` accepts.
    fn lanes(&self, warp: usize, test: impl Fn(State) -> bool) -> u32 {
        let own = self.states[warp * LANES..].iter().take(LANES).enumerate();
        own.map(|(lane, state)| u32::from(test(*state)) << lane).sum()
    }

    fn release(&mut self, index: usize) {
        self.threads[index].frame.pc += 1;
        self.states[index] = State::Ready;
    }

    /// The lanes that run next in a warp, and the earliest of its other threads that are ready.
    fn earliest(&self, warp: usize) -> (u32, Option<usize>) {
        let (mut group, mut rival) = (0, None);
        let order = |one: usize, other: usize| compare_positions(&self.threads[one], &self.threads[other]);
        for index in threads_of(warp, self.lanes(warp, |state| state == State::Ready)) {
            let (first, own) = (threads_of(warp, group).next(), 1 << (index % LANES));
            match first.map(|first| order(index, first)) {
                Some(Ordering::Greater) => rival = rival.filter(|rival| order(*rival, index).is_le()).or(Some(index)),
                Some(Ordering::Less) => (group, rival) = (own, first),
                _ => group |= own,
            }
        }
        (group, rival)
    }

    /// Runs the earliest lanes of a warp while they stay together and the earliest, up to the step `end` or the end of a
    /// loop's round. It gives their mask.
    fn run_lanes(&mut self, machine: &mut dyn Machine, warp: usize, end: u64) -> Result<(u32, Option<Event>), Error> {
        if self.lanes(warp, |state| state == State::Ready) == 0 {
            threads_of(warp, self.lanes(warp, |state| state == State::Yielded))
                .for_each(|index| self.states[index] = State::Ready);
        }
        let (group, rival) = self.earliest(warp);
        let first = warp * LANES + group.trailing_zeros() as usize;
        if rival.is_none() && self.lanes(warp, |state| state == State::Yielded) == 0 {
            self.loops[warp].neglect = 0;
        }
        loop {
            if self.steps == self.max_steps {
                return Err(self.threads[first].error(ErrorKind::StepLimit(self.max_steps)));
            }
            self.steps += 1;
            let Thread { frame, callers, .. } = &self.threads[first];
            let (pc, depth) = (frame.pc, callers.len());
            self.loops[warp].has_polled |= frame.instruction().may_poll;
            let (mut arrived, mut operation, mut next, mut is_split, mut has_exited) = (0, None, None, false, false);
            for index in threads_of(warp, group) {
                let thread = &mut self.threads[index];
                match thread.step(machine).map_err(|kind| thread.error(kind))? {
                    Step::Done => {
                        let own = std::ptr::from_ref(thread.frame.instruction());
                        is_split |= *next.get_or_insert(own) != own;
                    }
                    Step::Returned(_) => (self.states[index], has_exited) = (State::Exited, true),
                    Step::Shared(shared) => (arrived, operation) = (arrived | 1 << (index % LANES), Some(shared)),
                }
            }
            if operation.is_some() || has_exited {
                let event = operation.map_or(Ok(None), |operation| self.arrive(machine, operation, warp, arrived));
                let event = event.and_then(|event| self.complete_collectives(machine, warp).map(|()| event));
                self.complete_barriers(warp);
                return event.map(|event| (group, event)).map_err(|kind| self.threads[first].error(kind));
            }
            let leader = &self.threads[first];
            if !is_split && leader.callers.len() == depth && leader.frame.pc <= pc {
                let Looping { has_polled, rounds, neglect } = &mut self.loops[warp];
                let weight = if std::mem::take(has_polled) { POLLING_ROUND } else { 1 };
                (*rounds, *neglect) = (rounds.saturating_add(weight), neglect.saturating_add(weight));
                return Ok((group, None));
            }
            let has_caught_up = rival.is_some_and(|rival| compare_positions(leader, &self.threads[rival]).is_ge());
            if is_split || has_caught_up || self.steps == end {
                return Ok((group, None));
            }
        }
    }

    fn arrive(
        &mut self,
        machine: &mut dyn Machine,
        at: &'a Shared,
        warp: usize,
        group: u32,
    ) -> Result<Option<Event>, ErrorKind> {
        let event = if let Shared::Event(kind) = *at {
            let threads: Vec<_> = threads_of(warp, group).map(|index| index as u32).collect();
            let Thread { frame, callers, .. } = &self.threads[threads[0] as usize];
            let lines = callers.iter().chain([frame]).rev().map(|frame| frame.instruction().line).collect();
            Some(Event { kind, threads, lines })
        } else {
            None
        };
        let phase = matches!(at, Shared::ClusterWait).then(|| self.cluster_phase().min(self.phase_of_others));
        for index in threads_of(warp, group) {
            let thread = &mut self.threads[index];
            match at {
                Shared::Modelled(operations) => {
                    operations.iter().try_for_each(|operation| thread.run(machine, operation).map(drop))?;
                    self.release(index);
                }
                Shared::ClusterArrive => {
                    self.cluster_arrivals[index] += 1;
                    self.release(index);
                }
                Shared::ClusterWait if Some(self.cluster_arrivals[index]) <= phase => self.release(index),
                // It ends the turn, and looks again in the next.
                Shared::ClusterWait => (self.states[index], self.loops[warp].rounds) = (State::Yielded, PATIENCE),
                Shared::ActiveMask(result) => {
                    thread.frame.set(*result, group.into());
                    self.release(index);
                }
                Shared::Collective { sources, kind } => {
                    let values = thread.values(machine, sources)?;
                    match values[sources.len() - 1] as u32 {
                        mask if mask >> (index % LANES) & 1 == 1 => {
                            self.states[index] = State::AtCollective(mask, values)
                        }
                        // A lane that is not in its own mask has no defined result.
                        _ => {
                            let results = if let Collective::Compute(results, _) = kind { &results[..] } else { &[] };
                            thread.assign(machine, results, None)?;
                            self.release(index);
                        }
                    }
                }
                Shared::Barrier(Barrier { sources, .. }) => match thread.values(machine, sources)? {
                    values @ [..BARRIERS, ..] => self.states[index] = State::AtBarrier(values),
                    _ => return Err(ErrorKind::Unspecified(thread.frame.instruction().opcode.clone())),
                },
                Shared::Event(EventKind::Trap) => self.states.fill(State::Exited),
                Shared::Event(_) => self.release(index),
                Shared::Exit => self.states[index] = State::Exited,
            }
        }
        Ok(event)
    }

    /// Runs each collective instruction of a warp at which all lanes of its mask have arrived, unless they have exited.
    fn complete_collectives(&mut self, machine: &mut dyn Machine, warp: usize) -> Result<(), ErrorKind> {
        let live = self.lanes(warp, |state| state != State::Exited);
        for first in threads_of(warp, live) {
            let State::AtCollective(mask, _) = self.states[first] else { continue };
            let opcode = |index: usize| &self.threads[index].frame.instruction().opcode;
            let operands_of = |index: usize| match self.states[index] {
                State::AtCollective(own, values) if own == mask && opcode(index) == opcode(first) => Some(values),
                _ => None,
            };
            if threads_of(warp, mask & live).any(|index| operands_of(index).is_none()) {
                continue;
            }
            let mut operands = [None; LANES];
            threads_of(warp, mask & live).for_each(|index| operands[index % LANES] = operands_of(index));
            for index in threads_of(warp, mask & live) {
                let thread = &mut self.threads[index];
                match thread.frame.instruction().shared() {
                    Some(Shared::Collective { kind: Collective::Compute(results, evaluate), .. }) => {
                        thread.assign(machine, results, evaluate(index % LANES, &operands))?
                    }
                    Some(Shared::Collective { kind: Collective::Matrices(matrices), .. }) => {
                        thread.transfer(machine, matrices, &operands)?
                    }
                    _ => {}
                }
                self.release(index);
            }
        }
        Ok(())
    }

    fn barrier_of(&self, thread: usize) -> Option<&'a Barrier> {
        let Shared::Barrier(barrier) = self.threads[thread].frame.instruction().shared()? else { return None };
        Some(barrier)
    }

    /// Has a warp arrive at a barrier once all its lanes that are left are at one of that number, at whatever instruction,
    /// and opens the barriers that are then complete.
    fn complete_barriers(&mut self, warp: usize) {
        let live = self.lanes(warp, |state| state != State::Exited);
        if let Some(first) = threads_of(warp, live).next() {
            let State::AtBarrier([number, count, ..]) = self.states[first] else { return };
            if self.lanes(warp, |state| matches!(state, State::AtBarrier([own, ..]) if own == number)) != live {
                return;
            }
            let arrivals = &mut self.barriers[number as usize];
            (arrivals.warps, arrivals.count) = (arrivals.warps + 1, count);
            for index in threads_of(warp, live) {
                if let State::AtBarrier([_, _, vote, _]) = self.states[index] {
                    self.barriers[number as usize].votes[vote as usize & 1] += 1;
                }
                self.states[index] = State::InBarrier(number);
                if self.barrier_of(index).is_some_and(|barrier| barrier.kind == BarrierKind::Arrive) {
                    self.release(index);
                }
            }
        }
        (0..BARRIERS).for_each(|number| self.open_if_complete(number));
    }

    /// A barrier does not wait for threads that have exited.
    fn open_if_complete(&mut self, number: u64) {
        let Arrivals { warps, count, votes: [noes, ayes] } = self.barriers[number as usize];
        let is_in = |state: &State| *state == State::InBarrier(number);
        let has_all = || self.states.iter().all(|state| is_in(state) || *state == State::Exited);
        if warps == 0 || !(count != 0 && warps * LANES as u64 >= count || has_all()) {
            return;
        }
        self.barriers[number as usize] = Arrivals::default();
        for index in 0..self.states.len() {
            let Some(barrier) = self.barrier_of(index).filter(|_| is_in(&self.states[index])) else { continue };
            let result = match barrier.kind {
                BarrierKind::All => (noes == 0).into(),
                BarrierKind::Any => (ayes != 0).into(),
                _ => ayes,
            };
            self.threads[index].frame.set(barrier.result, result);
            self.release(index);
        }
    }

    fn register_named(&self, thread: u32, name: &str) -> Option<Register> {
        let frame = &self.threads.get(thread as usize)?.frame;
        let layout = &frame.routine.layout;
        let mut scopes = std::iter::successors(Some(frame.instruction().scope), |scope| *layout.parents.get(*scope)?);
        scopes.find_map(|scope| layout.registers.get(&(scope, name.into())).copied())
    }

    /// The register that `name` means at a thread's next instruction.
    pub fn register(&self, thread: u32, name: &str) -> Option<u64> {
        self.register_named(thread, name).map(|register| self.threads[thread as usize].frame.registers[register])
    }

    /// Changes that register, and says whether there is one.
    pub fn set_register(&mut self, thread: u32, name: &str, value: u64) -> bool {
        let register = self.register_named(thread, name);
        register.map(|register| self.threads[thread as usize].frame.set(register, value)).is_some()
    }

    /// The bytes at a local address, if they are in one of the thread's frames.
    pub fn stack(&mut self, thread: u32, offset: u64, size: usize) -> Option<&mut [u8]> {
        self.threads.get_mut(thread as usize)?.stack(Address { space: StateSpace::Local, offset }, size)
    }
}
