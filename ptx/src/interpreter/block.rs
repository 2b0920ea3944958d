//! Running the warps of one block of a kernel.
//!
//! A warp runs until it ends or waits at a barrier, and then the next one does. Of a warp that has diverged, the lanes
//! that are earliest in the text run first, so they meet the others where structured code joins.

use std::cmp::Ordering;

use super::error::{Error, ErrorKind};
use super::instruction::{EventKind, LANES, Register, Shared, Values};
use super::machine::{Address, Machine};
use super::program::Program;
use super::thread::{Frame, Step, Thread};
use crate::token::StateSpace;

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
    /// At an instruction that waits for the lanes of this mask, with its operands.
    AtCollective(u32, Values),
    AtBarrier(u64),
    Exited,
}

/// The threads of one block. The kernel's parameters are the machine's.
pub struct Block<'a> {
    threads: Vec<Thread<'a>>,
    states: Vec<State>,
    /// Whether any thread has brought a true predicate to the present barrier.
    any_at_barrier: bool,
    steps: u64,
    max_steps: u64,
}

fn compare_positions(one: &Thread, other: &Thread) -> Ordering {
    let key = |frame: &Frame| (std::ptr::from_ref(frame.routine).addr(), frame.pc);
    one.callers.iter().chain([&one.frame]).map(key).cmp(other.callers.iter().chain([&other.frame]).map(key))
}

impl<'a> Block<'a> {
    /// So many threads at the start of `kernel`. Its warps may run `max_steps` instructions in all.
    pub fn new(program: &'a Program, kernel: &str, threads: u32, max_steps: u64) -> Result<Self, Error> {
        let threads =
            (0..threads).map(|index| Thread::new(program, index, kernel, &[])).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { states: vec![State::Ready; threads.len()], threads, any_at_barrier: false, steps: 0, max_steps })
    }

    /// Runs to the next event. None once all threads have exited.
    pub fn run(&mut self, machine: &mut dyn Machine) -> Result<Option<Event>, Error> {
        loop {
            if let Some(first) = self.states.iter().position(|state| *state == State::Ready) {
                match self.run_warp(machine, first / LANES * LANES)? {
                    None => continue,
                    event => return Ok(event),
                }
            }
            let live: Vec<_> = (0..self.states.len()).filter(|index| self.states[*index] != State::Exited).collect();
            let Some(&first) = live.first() else { return Ok(None) };
            let state = self.states[first];
            if !matches!(state, State::AtBarrier(_)) || live.iter().any(|index| self.states[*index] != state) {
                return Err(self.threads[first].error(ErrorKind::Deadlock));
            }
            let any = std::mem::take(&mut self.any_at_barrier);
            for index in live {
                let frame = &mut self.threads[index].frame;
                if let Some(Shared::AnyAtBarrier(result, ..)) = frame.instruction().shared() {
                    frame.set(*result, any.into());
                }
                self.release(index);
            }
        }
    }

    fn release(&mut self, index: usize) {
        self.threads[index].frame.pc += 1;
        self.states[index] = State::Ready;
    }

    /// The threads that run next in the warp whose first is `start`, and whether others are ready too.
    fn earliest(&self, start: usize) -> (Vec<usize>, bool) {
        let ready = (start..self.states.len().min(start + LANES)).filter(|index| self.states[*index] == State::Ready);
        let (mut group, mut has_others) = (Vec::<usize>::new(), false);
        for index in ready {
            let order = group.first().map(|first| compare_positions(&self.threads[index], &self.threads[*first]));
            has_others |= order.is_some_and(Ordering::is_ne);
            match order {
                Some(Ordering::Greater) => {}
                Some(Ordering::Less) => group = vec![index],
                _ => group.push(index),
            }
        }
        (group, has_others)
    }

    /// Runs the earliest lanes of a warp for as long as they are sure to stay together, and to be the earliest.
    fn run_warp(&mut self, machine: &mut dyn Machine, start: usize) -> Result<Option<Event>, Error> {
        let (group, has_others) = self.earliest(start);
        loop {
            if self.steps == self.max_steps {
                return Err(self.threads[group[0]].error(ErrorKind::StepLimit(self.max_steps)));
            }
            self.steps += 1;
            let (mut arrived, mut operation, mut next, mut is_regrouped) = (Vec::new(), None, None, has_others);
            for &index in &group {
                let thread = &mut self.threads[index];
                match thread.step(machine).map_err(|kind| thread.error(kind))? {
                    Step::Done => {
                        let own = std::ptr::from_ref(thread.frame.instruction());
                        is_regrouped |= *next.get_or_insert(own) != own;
                    }
                    Step::Returned(_) => (self.states[index], is_regrouped) = (State::Exited, true),
                    Step::Shared(shared) => {
                        arrived.push(index);
                        (operation, is_regrouped) = (Some(shared), true);
                    }
                }
            }
            if is_regrouped {
                let event = operation.map_or(Ok(None), |operation| self.arrive(machine, operation, &arrived));
                let event = event.and_then(|event| self.complete_collectives(machine, start).map(|()| event));
                return event.map_err(|kind| self.threads[group[0]].error(kind));
            }
        }
    }

    fn arrive(&mut self, machine: &dyn Machine, at: &Shared, group: &[usize]) -> Result<Option<Event>, ErrorKind> {
        let event = if let Shared::Event(kind) = *at {
            let Thread { frame, callers, .. } = &self.threads[group[0]];
            let lines = callers.iter().chain([frame]).rev().map(|frame| frame.instruction().line).collect();
            Some(Event { kind, threads: group.iter().map(|index| *index as u32).collect(), lines })
        } else {
            None
        };
        for &index in group {
            let thread = &mut self.threads[index];
            match at {
                Shared::ActiveMask(result) => {
                    thread.frame.set(*result, group.iter().map(|index| 1 << (index % LANES)).sum());
                    self.release(index);
                }
                Shared::Collective { sources, .. } => {
                    let values = thread.values(machine, sources)?;
                    self.states[index] = State::AtCollective(values[sources.len() - 1] as u32, values);
                }
                Shared::Barrier(number) => self.states[index] = State::AtBarrier(thread.value(machine, number)?),
                Shared::AnyAtBarrier(_, number, test) => {
                    self.any_at_barrier |= thread.value(machine, test)? & 1 == 1;
                    self.states[index] = State::AtBarrier(thread.value(machine, number)?);
                }
                Shared::Event(EventKind::Trap) => self.states.fill(State::Exited),
                Shared::Event(_) => self.release(index),
                Shared::Exit => self.states[index] = State::Exited,
            }
        }
        Ok(event)
    }

    /// Runs each collective instruction of a warp at which all lanes of its mask have arrived, unless they have exited.
    fn complete_collectives(&mut self, machine: &dyn Machine, start: usize) -> Result<(), ErrorKind> {
        let count = LANES.min(self.states.len() - start);
        'lanes: for first in 0..count {
            let State::AtCollective(mask, _) = self.states[start + first] else { continue };
            let opcode = &self.threads[start + first].frame.instruction().opcode;
            if mask >> first & 1 == 0 {
                return Err(ErrorKind::Unspecified(opcode.clone()));
            }
            let mut operands = [None; LANES];
            for lane in (0..count).filter(|lane| mask >> lane & 1 == 1) {
                let is_same = self.threads[start + lane].frame.instruction().opcode == *opcode;
                match self.states[start + lane] {
                    State::AtCollective(own, values) if own == mask && is_same => operands[lane] = Some(values),
                    State::Exited => {}
                    _ => continue 'lanes,
                }
            }
            for lane in (0..count).filter(|lane| operands[*lane].is_some()) {
                let thread = &mut self.threads[start + lane];
                if let Some(Shared::Collective { results, evaluate, .. }) = thread.frame.instruction().shared() {
                    thread.assign(machine, results, evaluate(lane, &operands))?;
                }
                self.release(start + lane);
            }
        }
        Ok(())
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
