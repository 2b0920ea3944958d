//! What the checks add their code through. Every name that is added has `cudap` or `%cd` in it.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use cudap_ptx::analysis::{Access, CallGraph};
use cudap_ptx::{Body, Position, Rewriter, StateSpace, Statement, Target};

use crate::places::Places;
use crate::plan::{Decoder, REPORT_BIT, REPORT_ROUTINE, ROUTINE_PREFIX, SITE_SHIFT};
use crate::thread_state::{self, STATE};
use crate::{Check, Input, Place, Plan, Site, Unchecked, Violation, address};

/// One statement, and the index of its function.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    pub function: usize,
    pub statement: &'a Statement<'a>,
}

impl At<'_> {
    /// The index of the statement in `body`, which is its function's.
    pub fn index(self, body: &Body) -> usize {
        body.statements.partition_point(|it| it.start < self.statement.start)
    }
}

/// `code` on one line and in braces of its own.
fn scoped(code: &str) -> String {
    format!(" {{ {} }} ", code.replace('\n', " "))
}

/// The predicate that holds where a statement's does not.
pub(crate) fn opposite(predicate: &str) -> String {
    predicate.strip_prefix('!').map_or(format!("!{predicate}"), Into::into)
}

/// Code that reports three words of 64 bits at a site. Each is a register or a number.
pub(crate) fn report(site: &str, [first, second, third]: [&str; 3]) -> String {
    format!(
        "{{ .reg .b64 %cdra, %cdrb, %cdrc; .reg .b32 %cdrn, %cdrh; mov.u64 %cdra, {first}; mov.u64 %cdrb, {second}; \
         mov.u64 %cdrc, {third}; mov.u32 %cdrn, 0; mov.u32 %cdrh, {site}; \
         call {REPORT_ROUTINE}, (%cdra, %cdrb, %cdrc, %cdrn, %cdrh); }}"
    )
}

/// The order of code at one position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Declaration,
    Entry,
    After,
    Before,
}

/// Collects the edits of all checks.
pub(crate) struct Editor<'a> {
    pub input: &'a Input<'a>,
    pub graph: &'a CallGraph<'a>,
    pub target: Target,
    /// The kernels to check, and all that they can call.
    pub functions: BTreeSet<usize>,
    places: Places<'a>,
    code: Vec<(Order, Position, String)>,
    routines: String,
    labels: usize,
    state_size: u32,
    /// The parts of the thread's state that start as zeros.
    zeroed: Vec<Range<u32>>,
    /// Those that do so everywhere but in the kernels to check.
    zeroed_elsewhere: Vec<Range<u32>>,
    /// See [`Plan::spare_registers`].
    pub spare_registers: u32,
    /// Where the thread's state has the number of the last line of the user's that made a call.
    caller_at: Option<u32>,
    /// Where it has the result of [`crate::allocations::look_up`], once any code uses that.
    pub look_up_at: Option<u32>,
    sites: Vec<Site>,
    unchecked: HashMap<usize, BTreeSet<Unchecked>>,
}

impl<'a> Editor<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let target = Target::find(input.graph.module.code().as_bytes()).unwrap_or_default();
        Self {
            input,
            graph: input.graph,
            functions: input.graph.reachable(input.kernels),
            places: Places::new(input, target.is_debug),
            target,
            code: Vec::new(),
            routines: String::new(),
            labels: 0,
            state_size: 0,
            zeroed: Vec::new(),
            zeroed_elsewhere: Vec::new(),
            spare_registers: 0,
            caller_at: None,
            look_up_at: None,
            sites: Vec::new(),
            unchecked: HashMap::new(),
        }
    }

    /// The statements of `functions`, in the order of the text.
    pub fn statements_of(&self, functions: &BTreeSet<usize>) -> Vec<At<'a>> {
        let of = |&function: &usize| {
            self.graph.bodies[function].statements.iter().map(move |statement| At { function, statement })
        };
        functions.iter().flat_map(of).collect()
    }

    /// All statements that are to be checked.
    pub fn statements(&self) -> Vec<At<'a>> {
        self.statements_of(&self.functions)
    }

    /// A label that no other code has.
    pub fn label(&mut self) -> String {
        self.labels += 1;
        format!("$cudap_c{}", self.labels)
    }

    /// Sets `size` bytes of [the thread's state](thread_state) aside, and gives their offset. That is a multiple of 16.
    pub fn reserve(&mut self, size: u32) -> u32 {
        let offset = self.reserve_uninitialised(size);
        self.zeroed.push(offset..self.state_size);
        offset
    }

    /// The same for bytes that the kernels to check set for themselves.
    pub fn reserve_for_entry(&mut self, size: u32) -> u32 {
        let offset = self.reserve_uninitialised(size);
        self.zeroed_elsewhere.push(offset..self.state_size);
        offset
    }

    /// The same for bytes that need not start as zeros, and so cost nothing until they are used.
    pub fn reserve_uninitialised(&mut self, size: u32) -> u32 {
        let offset = self.state_size;
        self.state_size += size.next_multiple_of(16);
        offset
    }

    /// The [scoped] `code` for the threads that run `statement`.
    fn guarded(&mut self, statement: &Statement, code: &str) -> String {
        let code = scoped(code);
        let Some(predicate) = statement.predicate else { return code };
        let (skip, opposite) = (self.label(), opposite(predicate));
        format!(" {{ @{opposite} bra {skip};{code}{skip}: }} ")
    }

    /// Has the threads that run a statement run `code` before it. That may declare registers.
    pub fn before(&mut self, at: At, code: &str) {
        let (At { function, statement }, code) = (at, self.guarded(at.statement, code));
        // Nothing may come between the parameters of a call and the call.
        let has_parameters = statement.scope != 0 && statement.call().is_some();
        let start =
            if has_parameters { self.graph.bodies[function].scopes[statement.scope].start } else { statement.start };
        self.code.push((Order::Before, start, code));
    }

    /// The same after it.
    pub fn after(&mut self, at: At, code: &str) {
        let code = self.guarded(at.statement, code);
        self.code.push((Order::After, at.statement.end, code));
    }

    /// Has all threads that come to a statement run `code` before it, whatever its predicate.
    pub fn always_before(&mut self, at: At, code: &str) {
        self.code.push((Order::Before, at.statement.start, scoped(code)));
    }

    /// The same after it.
    pub fn always_after(&mut self, at: At, code: &str) {
        self.code.push((Order::After, at.statement.end, scoped(code)));
    }

    /// Puts `code` before a statement of a function's outermost scope, with no braces. So other code can jump to its labels.
    pub fn bare_before(&mut self, at: At, code: &str) {
        self.code.push((Order::Before, at.statement.start, format!(" {} ", code.replace('\n', " "))));
    }

    /// The same after it.
    pub fn bare_after(&mut self, at: At, code: &str) {
        self.code.push((Order::After, at.statement.end, format!(" {} ", code.replace('\n', " "))));
    }

    /// Declares registers for the whole of `function`.
    pub fn declare(&mut self, function: usize, declarations: &str) {
        let outermost = self.graph.bodies[function].scopes.first();
        self.code.extend(outermost.map(|scope| (Order::Declaration, scope.start, format!(" {declarations} "))));
    }

    /// Has each thread run `code` once as it enters `function`.
    pub fn at_entry(&mut self, function: usize, code: &str) {
        self.code.extend(self.graph.bodies[function].entry().map(|entry| (Order::Entry, entry, scoped(code))));
    }

    /// Adds a function. Its address is taken, so that ptxas does not copy it into each caller.
    pub fn add_routine(&mut self, result: &str, name: &str, parameters: &str, body: &str) {
        debug_assert!(name.starts_with(ROUTINE_PREFIX), "the debugger would show {name} as the program's");
        let loc = self.input.routine_loc;
        self.routines += &format!(
            ".func {result} {name}({parameters})\n{{\n{loc}\n{body}\n}}\n.global .align 8 .u64 {name}_address = {name};\n"
        );
    }

    /// See [`Access::named_space`].
    pub fn named_space(&self, at: At, access: &Access) -> Option<StateSpace> {
        access.named_space(self.graph.module, &self.graph.bodies[at.function], at.statement)
    }

    /// Code that puts the generic address of `access` in a register, or jumps to `skip` in a thread that does not make it.
    pub fn address(&self, at: At, access: &Access, register: &str, skip: &str) -> String {
        let absent = address::skip_if_absent(access, ["%cdap", "%cdaw"], skip);
        let generic = address::generic(access, self.named_space(at, access), "%cdaw", register);
        format!("{{ .reg .pred %cdap; .reg .b32 %cdaw; {absent} {generic} }}")
    }

    /// Adds a table in global memory. It must come before the routines that read it.
    pub fn add_table(&mut self, name: &str, words: &[u32]) {
        let list = Vec::from_iter(words.iter().map(u32::to_string)).join(",");
        self.routines += &format!(".global .align 16 .u32 {name}[{}] = {{{list}}};\n", words.len());
    }

    /// The line that a user would name for a statement.
    pub fn place(&mut self, at: At) -> Option<Place> {
        self.places.of(at.function, at.statement).map(|(place, _)| place)
    }

    /// That line if it is the user's, and not one of a library's function or of a library's kernel.
    pub fn own_place(&mut self, at: At) -> Option<Place> {
        self.places.of(at.function, at.statement).filter(|(_, is_own)| *is_own).map(|(place, _)| place)
    }

    /// The number that stands for a line in [`Editor::load_place`].
    pub fn number(&mut self, place: Place) -> u32 {
        self.places.number(place)
    }

    /// Code that puts the number of the user's line in a register of 32 bits, for [`Plan::place`]. In a library's function
    /// that is the line which has called it.
    pub fn load_place(&mut self, at: At, register: &str) -> String {
        match self.places.of(at.function, at.statement) {
            Some((place, is_own)) if is_own || self.graph.module.functions()[at.function].is_kernel => {
                format!("mov.u32 {register}, {};", self.places.number(place))
            }
            _ => {
                let offset = self.caller_at.unwrap_or_else(|| self.reserve(4));
                self.caller_at = Some(offset);
                format!("ld.local.u32 {register}, [{STATE}+{offset}];")
            }
        }
    }

    /// Adds a site, and gives the word by which a [report] names it. `decoder` is later given the report's words.
    pub fn site(
        &mut self,
        check: Check,
        at: At,
        decoder: impl Fn([u64; 3], &Plan) -> Violation + Send + Sync + 'static,
    ) -> u32 {
        let is_inlined = at.statement.loc.is_some_and(|loc| loc.inlined_at().is_some());
        let is_one_place = self.graph.module.functions()[at.function].is_kernel && !is_inlined;
        self.sites.push(Site { check, is_one_place, decoder: Box::new(decoder) as Decoder });
        (self.sites.len() as u32 - 1) << SITE_SHIFT | REPORT_BIT
    }

    /// The code of a [report] at a new site.
    pub fn report(
        &mut self,
        check: Check,
        at: At,
        words: [&str; 3],
        decoder: impl Fn([u64; 3], &Plan) -> Violation + Send + Sync + 'static,
    ) -> String {
        report(&self.site(check, at, decoder).to_string(), words)
    }

    /// Lists a statement as one that `check` cannot model.
    pub fn leave_out(&mut self, check: Check, at: At, what: impl ToString) {
        let (place, function) = (self.place(at), self.graph.module.functions()[at.function].name().into());
        self.unchecked.entry(at.function).or_default().insert(Unchecked {
            check,
            function,
            place,
            what: what.to_string(),
        });
    }

    /// Has each call from a line of the user's leave that line for [`Editor::load_place`] until it returns.
    fn note_callers(&mut self) {
        let Some(offset) = self.caller_at else { return };
        let mut callers = BTreeSet::new();
        for at in self.statements().into_iter().filter(|at| at.statement.call().is_some()) {
            if let Some((place, true)) = self.places.of(at.function, at.statement) {
                let number = self.places.number(place);
                self.before(at, &format!("st.local.u32 [{STATE}+{offset}], {number};"));
                // A library's function may have called this one, and goes on with its own caller's line.
                let statements = &self.graph.bodies[at.function].statements;
                let later = &statements[statements.partition_point(|it| it.start <= at.statement.start)..];
                let results = later.iter().take_while(|it| it.scope == at.statement.scope && it.has("param"));
                let end = results.take_while(|it| it.operation() == "ld").last().unwrap_or(at.statement).end;
                self.code.push((Order::After, end, format!(" st.local.u32 [{STATE}+{offset}], %cdcaller; ")));
                if callers.insert(at.function) {
                    self.declare(at.function, ".reg .b32 %cdcaller;");
                    self.at_entry(at.function, &format!("ld.local.u32 %cdcaller, [{STATE}+{offset}];"));
                }
            }
        }
    }

    pub fn finish(mut self, rewriter: &mut Rewriter) -> Plan {
        self.note_callers();
        if self.state_size > 0 {
            let everywhere = [&self.zeroed[..], &self.zeroed_elsewhere].concat();
            let zeroed = |function| if self.input.kernels.contains(&function) { &self.zeroed[..] } else { &everywhere };
            thread_state::add(self.graph, self.state_size, zeroed, rewriter);
        }
        self.code.sort_by_key(|(order, ..)| *order);
        for (order, at, code) in self.code {
            // The memory checker has to see an access first. One that is out of bounds may also race, or read what is unwritten.
            if order == Order::Before { rewriter.insert_last(at, code) } else { rewriter.insert(at, code) }
        }
        // They call the routine for reports, which has to come first.
        rewriter.declare_last(self.routines);
        let left = self.input.kernels.iter().map(|&kernel| {
            let own = self.graph.reachable(&[kernel]).into_iter().filter_map(|it| self.unchecked.get(&it));
            (self.graph.module.functions()[kernel].name().into(), BTreeSet::from_iter(own.flatten().cloned()))
        });
        Plan {
            unchecked: left.filter(|(_, left)| !left.is_empty()).collect(),
            sites: self.sites,
            spare_registers: self.spare_registers,
            places: self.places.all,
        }
    }
}
