//! Putting a check before each access of the selected kernels, and of the functions that those can call.

use std::collections::{BTreeSet, HashMap};

use cudap_checks::Unchecked;
use cudap_ptx::analysis::{Access, CallGraph, Derivation, FrameSlot, Object, Provenance, UsedNames, pointer_words};
use cudap_ptx::{Function, Rewriter, Signature, StateSpace};

use super::check::{Check, hidden_parameters, load_bounds};
use super::plan::{CheckPlan, UncheckedInstruction};
use super::request::{Bounds, Request};
use super::{fusion, layout, pointers, routine};
use crate::instrument::output::Output;
use crate::instrument::pass::Unit;
use crate::instrument::rounding::lines_with_code;
use crate::instrument::source::Source;

/// A module with its analyses.
struct Emitter<'a> {
    source: &'a Source,
    graph: &'a CallGraph<'a>,
    provenance: &'a Provenance<'a>,
    bounds: Bounds,
}

impl<'a> Emitter<'a> {
    /// Adds the parameters that bring bounds, to each declaration and each call.
    fn pass_bounds(&self, rewriter: &mut Rewriter) {
        let Self { graph, provenance, .. } = self;
        for header in graph.module.headers() {
            let bounded = graph.index_of(&header.name).into_iter().flat_map(|it| provenance.bounded_parameters(it));
            let names = bounded.flat_map(|index| hidden_parameters(*index));
            let more: String = names.map(|name| format!(", .param .b64 {name}")).collect();
            if !more.is_empty()
                && let Some(at) = Signature::parse(graph.module, header).closing_parenthesis
            {
                rewriter.insert(at, more);
            }
        }
        for (caller, (body, calls)) in graph.bodies.iter().zip(&graph.calls).enumerate() {
            for (number, call) in calls.iter().enumerate() {
                let statement = &body.statements[call.statement];
                for &index in provenance.bounded_parameters(call.callee) {
                    let [start, extent] = ["s", "x"].map(|part| format!("%cdg{part}{}_{index}", call.statement));
                    let argument = provenance.argument(caller, number, index);
                    let base = if let Derivation::Of(base, _) = argument { Some(base) } else { None };
                    let load = load_bounds(base, &provenance.objects, provenance.pointers(caller), [&start, &extent]);
                    rewriter
                        .insert(body.scopes[statement.scope].start, format!(" .reg .b64 {start}, {extent}; {load}"));
                    if let Some(at) = statement.closing_parenthesis() {
                        rewriter.insert(at, format!(", {start}, {extent}"));
                    }
                }
            }
        }
    }

    /// Checks one function and adds its sites to `sites`. Gives the instructions that it has to leave.
    fn check_function(
        &self,
        own: usize,
        sites: &mut Vec<bool>,
        rewriter: &mut Rewriter,
    ) -> BTreeSet<UncheckedInstruction> {
        let (function, body) = (&self.graph.module.functions()[own], &self.graph.bodies[own]);
        let (mut numbers, mut left) = (HashMap::new(), BTreeSet::new());
        pointers::look_up(body, self.provenance.pointers(own), rewriter);
        let used = if self.source.is_optimised() { UsedNames::of(body) } else { UsedNames::default() };
        for (index, statement) in body.statements.iter().enumerate() {
            let accesses = Access::of(statement, body).unwrap_or_else(|what| {
                let line = statement.loc.and_then(|loc| Some((self.graph.module.file_path(loc.file)?, loc.line)));
                left.insert(UncheckedInstruction::new(function.name(), line, what.to_string()));
                Vec::new()
            });
            for (number, access) in accesses.into_iter().enumerate() {
                let check = Check {
                    access: access.narrowed(statement, &used),
                    predicate: statement.predicate,
                    derivation: self.provenance.derivation(own, statement.scope, access.base),
                    named: access.named_space(self.graph.module, body, statement),
                    objects: &self.provenance.objects,
                    pointers: self.provenance.pointers(own),
                    bounds: self.bounds,
                };
                if check.is_idle() {
                    continue;
                }
                // An inlined call is told by the line that it is inlined at, which may be inlined itself.
                let line = statement.loc.map(|loc| (loc.file, loc.line, loc.inlined_at()));
                let site = *numbers.entry((line.ok_or(index), access.kind, access.space)).or_insert_with(|| {
                    sites.push(function.is_kernel && line.is_none_or(|(.., call)| call.is_none()));
                    sites.len() as u32 - 1
                });
                rewriter.insert(statement.start, check.text(site, Access::MAX_PER_STATEMENT * index + number));
            }
        }
        left
    }

    /// Checks `kernels` and all that they can call.
    fn check_kernels(&self, kernels: &[usize], plan: &mut CheckPlan, rewriter: &mut Rewriter) {
        let checked = self.graph.reachable(kernels).into_iter();
        let left = checked.map(|function| (function, self.check_function(function, &mut plan.sites, rewriter)));
        let left: Vec<_> = left.filter(|(_, left)| !left.is_empty()).collect();
        for &kernel in kernels.iter().filter(|_| !left.is_empty()) {
            let below = self.graph.reachable(&[kernel]);
            let own = left.iter().filter(|(index, _)| below.contains(index)).flat_map(|(_, left)| left.iter().cloned());
            plan.unchecked.insert(self.graph.module.functions()[kernel].name().into(), own.collect());
        }
    }
}

/// Adds the checks, their control block and their routine, unless the module has no kernel that is selected.
pub fn checks(unit: &Unit, request: &Request, out: &mut Output) {
    let (source, kernels) = (unit.source, unit.selected_kernels(out));
    let (functions, symbols) = (out.ptx.functions(), &source.symbols);
    if kernels.is_empty() {
        return;
    }
    let entries: HashMap<_, _> = symbols.cubin().functions().iter().map(|it| (&*it.name, it.range.start)).collect();
    let slots = |function: &Function| {
        let entry = entries.get(function.name()).filter(|_| !source.is_optimised());
        let variables = entry.into_iter().flat_map(|entry| symbols.stack_variables(*entry));
        variables.map(|(offset, it)| FrameSlot { size: it.ty.size, name: it.name, offset }).collect()
    };
    let graph = CallGraph::of(out.ptx);
    let pointers = |index: usize| match entries.get(functions[index].name()) {
        Some(entry) if request.bounds.global && kernels.contains(&index) => {
            let signature = Signature::parse(graph.module, &functions[index].header);
            pointer_words(&signature, &graph.bodies[index], &symbols.pointer_parameters(*entry))
        }
        _ => Vec::new(),
    };
    let provenance = Provenance::with_pointers(&graph, &request.bounds.spaces(), &slots, &pointers);
    let variables = out.ptx.variables().values().filter(|space| **space != StateSpace::Shared).count();
    // An extract has constants in global memory, and a finding names the memory that they are declared in.
    let as_declared = |object: &Object| match source.ptx.variables().get(&object.symbol) {
        Some(StateSpace::Const) if object.space == StateSpace::Global => {
            Object { space: StateSpace::Const, ..object.clone() }
        }
        _ => object.clone(),
    };
    let mut plan = CheckPlan {
        objects: provenance.objects.iter().map(as_declared).collect(),
        kernels: kernels.iter().map(|index| functions[*index].name().into()).collect(),
        children: graph
            .child_kernels
            .iter()
            .copied()
            .filter(|index| kernels.contains(index))
            .map(|index| functions[index].name().into())
            .collect(),
        ranges: variables + layout::MAX_ALLOWED,
        sites: request.reports.iter().flat_map(|it| &it.sites).map(|site| site.is_one_place).collect(),
        reports: request.reports.clone(),
        ..CheckPlan::default()
    };

    let emitter = Emitter { source, graph: &graph, provenance: &provenance, bounds: request.bounds };
    if request.is_for_accesses() {
        emitter.pass_bounds(&mut out.rewriter);
        emitter.check_kernels(&kernels, &mut plan, &mut out.rewriter);
    }
    for (kernel, left) in request.reports.iter().flat_map(|it| &it.unchecked) {
        let left = left.iter().map(|Unchecked { check, function, place, what }| {
            let what = format!("{what}, for {}", check.sought());
            UncheckedInstruction::new(function, place.as_ref().map(|it| (&*it.path, it.line)), what)
        });
        plan.unchecked.entry(kernel.clone()).or_default().extend(left);
    }
    if source.is_optimised()
        && graph.bodies.iter().any(fusion::has_products)
        && let Some(kept) = lines_with_code(unit, out)
    {
        graph.bodies.iter().for_each(|body| fusion::pin(body, &kept, &mut out.rewriter));
    }
    let sites_at = layout::sites_at(plan.ranges);
    out.declare_control_block(layout::VARIABLE, sites_at + 8 * plan.sites.len() as u64);
    out.rewriter.declare(routine::text(source, request, sites_at, &out.routine_loc()));

    let mut starts = plan.kernels.iter().filter_map(|name| entries.get(name.as_str()));
    out.needs.larger_stack |= starts.any(|entry| symbols.has_recursion(*entry));
    (out.needs.traps, out.changes_all_kernels, out.accepts_rounding) = (true, true, true);
    out.keep_plan(plan);
}
