//! Which object each address in a module is derived from.
//!
//! Shared arrays, a thread's variables and a module's lie side by side, so an address alone does not tell an overrun
//! from a right access to the neighbour. Addresses are followed into the functions that they are passed to, and out of
//! those that return them.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::call_graph::CallGraph;
use super::objects::{FrameSlot, Object};
use super::parameter_flow::ParameterWord;
use super::value_flow::{Derivation, Symbols, ValueFlow};
use crate::module::Function;
use crate::token::StateSpace;

/// How often the functions are gone through for what they pass to each other.
const ROUNDS: usize = 24;

/// The provenance of the addresses in all functions of a module.
pub struct Provenance<'a> {
    /// The objects, which [`Base::Object`](super::Base::Object) gives an index of.
    pub objects: Vec<Object>,
    flows: Vec<ValueFlow<'a>>,
}

/// Adds to `all` the objects among `directives` that are in one of `spaces`, and gives their indices.
fn collect<'a>(directives: impl Iterator<Item = &'a str>, spaces: &[StateSpace], all: &mut Vec<Object>) -> Symbols {
    let first = all.len();
    all.extend(directives.filter_map(Object::declared).filter(|object| spaces.contains(&object.space)));
    (first..all.len()).map(|index| (all[index].symbol.clone(), index)).collect()
}

/// Adds to `all` the variables of the object `frame`, and gives their indices by their offsets.
fn collect_slots(mut slots: Vec<FrameSlot>, frame: usize, all: &mut Vec<Object>) -> HashMap<i64, usize> {
    // Where two share a place, the larger comes last and counts.
    slots.sort_by_key(|slot| slot.size);
    let objects = slots.into_iter().map(|FrameSlot { name, offset, size }| {
        all.push(Object { slot_name: Some(name), size: Some(size), offset, ..all[frame].clone() });
        (offset as i64, all.len() - 1)
    });
    objects.collect()
}

impl<'a> Provenance<'a> {
    /// Follows the addresses of the objects in `spaces`. `slots` gives the variables in a function's frame, if known.
    pub fn of(graph: &'a CallGraph, spaces: &[StateSpace], slots: &dyn Fn(&Function) -> Vec<FrameSlot>) -> Self {
        Self::with_pointers(graph, spaces, slots, &|_| Vec::new())
    }

    /// The same, and follows the words of each kernel's parameters that `pointers` gives for its index.
    pub fn with_pointers(
        graph: &'a CallGraph,
        spaces: &[StateSpace],
        slots: &dyn Fn(&Function) -> Vec<FrameSlot>,
        pointers: &dyn Fn(usize) -> Vec<ParameterWord<'a>>,
    ) -> Self {
        let mut objects = Vec::new();
        let globals = Rc::new(collect(graph.module.outermost().map(|(_, line)| line), spaces, &mut objects));
        let own = graph.bodies.iter().map(|body| collect(body.directives.iter().copied(), spaces, &mut objects));
        let flows = own.collect::<Vec<_>>().into_iter().enumerate().map(|(index, own)| {
            let frame = own.values().copied().filter(|object| objects[*object].is_frame()).min();
            let stack = frame.map(|frame| collect_slots(slots(&graph.module.functions()[index]), frame, &mut objects));
            ValueFlow::new(graph, index, (own, globals.clone()), &stack.unwrap_or_default(), pointers(index))
        });
        let mut provenance = Self { flows: flows.collect(), objects };
        provenance.solve(graph);
        provenance
    }

    fn solve(&mut self, graph: &CallGraph) {
        // A function can be given more parameters only if each call of it is direct, and has braces of its own at whose
        // start the arguments can be worked out.
        let mut fixed = graph.address_taken.clone();
        for (body, calls) in graph.bodies.iter().zip(&graph.calls) {
            fixed.extend(calls.iter().filter(|call| body.statements[call.statement].scope == 0).map(|it| it.callee));
        }
        let flows = &mut self.flows;
        let (mut results, mut due) = (vec![Derivation::Plain; flows.len()], vec![true; flows.len()]);
        for round in 1..=ROUNDS {
            flows.iter_mut().zip(&due).filter(|(_, is_due)| **is_due).for_each(|(flow, _)| flow.solve(&results));
            let new: Vec<_> = flows.iter().map(ValueFlow::result).collect();
            due = graph.calls.iter().map(|calls| calls.iter().any(|it| new[it.callee] != results[it.callee])).collect();
            let mut passed = Vec::new();
            for (flow, calls) in flows.iter().zip(&graph.calls).filter(|_| round < ROUNDS) {
                for (number, call) in calls.iter().enumerate().filter(|(_, call)| !fixed.contains(&call.callee)) {
                    let parameters = flows[call.callee].signature.parameters.iter().enumerate();
                    let known = parameters.filter(|(index, parameter)| {
                        parameter.may_be_pointer && matches!(flow.argument(number, *index), Derivation::Of(..))
                    });
                    passed.extend(known.map(|(index, _)| (call.callee, index)));
                }
            }
            for (callee, index) in passed {
                due[callee] |= flows[callee].bounded.insert(index);
            }
            if !due.contains(&true) {
                return;
            }
            results = new;
        }
    }

    /// That of a register or a variable, as a statement in `scope` of `function` sees it.
    pub fn derivation(&self, function: usize, scope: usize, name: &'a str) -> Derivation {
        self.flows[function].derivation(scope, name)
    }

    /// That of an argument of a direct call, which is known by its index in [`CallGraph::calls`].
    pub fn argument(&self, function: usize, call: usize, index: usize) -> Derivation {
        self.flows[function].argument(call, index)
    }

    /// The words of a kernel's parameters that are followed.
    pub fn pointers(&self, function: usize) -> &[ParameterWord<'a>] {
        &self.flows[function].pointers
    }

    /// The parameters of `function` that some caller passes an address in a known object. The function has them as
    /// [`Base::Passed`](super::Base::Passed), and can be given their bounds as further parameters.
    pub fn bounded_parameters(&self, function: usize) -> &BTreeSet<usize> {
        &self.flows[function].bounded
    }
}
