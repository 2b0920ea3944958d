//! The code that stands at each statement that matters to the race check.

use std::collections::{BTreeSet, HashMap, HashSet};

use cudap_ptx::analysis::{Access, AccessKind, Base, Derivation, Object, Provenance};
use cudap_ptx::token::{type_size, vector_length};

use super::inline::{self, Inline, REPLACED};
use super::inputs::{INPUTS, Inputs};
use super::layout::Layout;
use super::report::Race;
use super::roles::{Checked, Role, Scope};
use super::stamp::Kind;
use super::thread::*;
use super::{clock, copies, launch, runs, shadow};
use crate::editor::{At, Editor, opposite};
use crate::thread_state::STATE;
use crate::{Check, Violation};

/// The most words whose checks a module has inline, for the sake of the time that ptxas takes.
const MAX_INLINE_WORDS: u64 = 128;

/// What all sites of a module depend on.
pub(super) struct Sites<'a> {
    pub provenance: Provenance<'a>,
    /// By kernel.
    pub inputs: HashMap<usize, Inputs>,
    /// The offset of the check's part of the thread's state.
    pub state: u32,
    pub layout: Layout,
}

/// The variable that the address of an access is derived from.
pub(super) fn object<'a, 'b>(provenance: &'b Provenance<'a>, at: At, access: &Access<'a>) -> Option<&'b Object> {
    match provenance.derivation(at.function, at.statement.scope, access.base) {
        Derivation::Of(Base::Object(object), _) => Some(&provenance.objects[object]),
        _ => None,
    }
}

/// Calls a routine that takes the state and one more word.
fn call(routine: &str, argument: impl std::fmt::Display) -> String {
    format!("mov.u32 %cdxw, {argument}; call {routine}, (%cdxs, %cdxw);")
}

fn set_flags(kept: u32, added: u32) -> String {
    format!(
        "ld.local.u32 %cdxw, [%cdxs+{FLAGS}]; and.b32 %cdxw, %cdxw, {kept}; or.b32 %cdxw, %cdxw, {added}; st.local.u32 [%cdxs+{FLAGS}], %cdxw;"
    )
}

/// The kind of an access under a lock, after a fence of this scope.
fn locked(fence: Option<Scope>) -> u32 {
    (match fence {
        None => Kind::LockedWithoutFence,
        Some(Scope::Block) => Kind::LockedForBlock,
        Some(Scope::Device) => Kind::LockedForDevice,
    }) as u32
}

/// Leaves what a write stores in the state. Only a plain store tells, and all other writes count as storing zeros.
pub(super) fn keep_value(at: At) -> String {
    let statement = at.statement;
    let shape = statement.modifiers().filter(|word| type_size(word).or(vector_length(word)).is_some());
    match statement.operands.get(1).filter(|_| statement.operation() == "st") {
        Some(value) => format!("st.local.{} [%cdxs+{VALUE}], {value};", Vec::from_iter(shape).join(".")),
        None => format!("st.local.v2.u64 [%cdxs+{VALUE}], {{0, 0}};"),
    }
}

impl<'a> Sites<'a> {
    fn with_state(&self, code: &str) -> String {
        format!(
            ".reg .pred %cdxq; .reg .b32 %cdxw, %cdxh; .reg .b64 %cdxs, %cdxa; add.u64 %cdxs, {STATE}, {}; {code}",
            self.state
        )
    }

    /// Starts the threads of `kernel`, which is left unchecked unless `is_checked`.
    pub fn begin(&self, editor: &mut Editor, kernel: usize, is_checked: bool) {
        let inputs = self.inputs.get(&kernel).map_or("", |inputs| &inputs.code);
        let code = if is_checked { launch::entry(editor, self.layout, inputs) } else { unchecked() };
        editor.declare(kernel, &format!(".reg .b32 {INPUTS};"));
        editor.at_entry(kernel, &self.with_state(&format!("mov.u32 {INPUTS}, 0; {code}")));
    }

    /// The lanes of `mask` find the highest of their clocks, by raising a guess until no lane has a higher one.
    fn warp_barrier(&self, editor: &mut Editor, mask: &str) -> String {
        let [again, done] = [editor.label(), editor.label()];
        self.with_state(&format!(
            ".reg .b32 %cdxl; ld.local.u32 %cdxh, [%cdxs+{CLOCK}]; mov.u32 %cdxw, 0;
{again}: setp.gt.u32 %cdxq, %cdxh, %cdxw; vote.sync.ballot.b32 %cdxl, %cdxq, {mask}; setp.eq.u32 %cdxq, %cdxl, 0; @%cdxq bra {done};
bfind.u32 %cdxl, %cdxl; shfl.sync.idx.b32 %cdxw, %cdxh, %cdxl, 31, {mask}; bra {again};
{done}: call {}, (%cdxs, %cdxw);",
            clock::WARP_BARRIER
        ))
    }

    /// For a read that needs no check in some launches: code that sets `%cdxq` in those.
    fn is_skipped(&self, at: At, Checked { access, .. }: Checked) -> Option<String> {
        let bit = self.inputs.get(&at.function)?.bits.get(&at.statement.start)?;
        (access.kind == AccessKind::Read)
            .then(|| format!("and.b32 %cdxw, {INPUTS}, {bit}; setp.ne.u32 %cdxq, %cdxw, 0;"))
    }

    /// The code that has a routine check an access. `replaced` is the routine's last argument.
    fn access(&self, editor: &mut Editor, at: At, checked: Checked<'a>, replaced: &str) -> String {
        let Checked { access, size, kind, observes, tests, is_async, operand } = checked;
        let (done, is_read) = (editor.label(), access.kind == AccessKind::Read);
        let uses = (u32::from(observes) * shadow::OBSERVES) | (u32::from(tests) * shadow::TESTS);
        let how = (size as u32) << shadow::SIZE_SHIFT | uses | kind as u32;
        let mut code = String::from_iter(self.is_skipped(at, checked).map(|test| format!("{test} @%cdxq bra {done};")));
        code += &format!("{} mov.u32 %cdxh, {how}; ", editor.address(at, &access, "%cdxa", &done));
        code.extend((access.kind == AccessKind::Write).then(|| keep_value(at)));
        code.extend(is_async.then(|| copies::issue(size)));
        code += &editor.load_place(at, "%cdxw");

        let variable = object(&self.provenance, at, &access);
        let mut site = || {
            let (direction, variable) = (access.kind, variable.cloned());
            let decode = move |words, plan: &_| {
                Violation::Race(Race { variable: variable.clone(), ..Race::decode(words, direction, size, plan) })
            };
            editor.site(Check::Race, at, decode)
        };
        // A warning has its own site, so that silencing it hides no race.
        let (site, _) = (site(), matches!(kind, Kind::Volatile | Kind::Flag).then(site));
        let call = |routine| format!("call {routine}, (%cdxs, %cdxa, %cdxh, %cdxw, {replaced}, {site});");
        let check = match operand {
            Some((ty, operand)) => {
                format!(
                    "setp.eq.{ty} %cdxq, {operand}, 0; @%cdxq {} @!%cdxq {}",
                    call(shadow::READ),
                    call(shadow::WRITE)
                )
            }
            None => call(if is_read { shadow::READ } else { shadow::WRITE }),
        };
        self.with_state(&format!("{code} {check} {done}:"))
    }

    /// The check of one access of a run. What the routine does stays at the access, so that a stop has its line.
    fn in_run(&self, editor: &mut Editor, inline @ Inline { at, checked, .. }: Inline<'a>) -> String {
        let [slow, back, over] = [(); 3].map(|()| editor.label());
        let replaced = if checked.access.kind == AccessKind::Read { "0" } else { REPLACED };
        let by_routine = self.access(editor, at, checked, replaced);
        editor.bare_before(at, &format!("bra.uni {over}; {slow}: {{ {by_routine} }} bra {back}; {over}:"));
        let absent = at.statement.predicate.map(|predicate| format!("@{} bra {back};", opposite(predicate)));
        let skip = self.is_skipped(at, checked).map(|test| format!("{test} @%cdxq bra {back};"));
        let check = skip.unwrap_or_default() + &inline.code(editor, &slow);
        format!("{} {{ {} }} {back}:", absent.unwrap_or_default(), self.with_state(&check))
    }

    /// Adds the checks of a run that ends in `last`.
    fn add_run(&self, editor: &mut Editor, last: At, run: Vec<Inline<'a>>) {
        let [start, end] = [editor.label(), editor.label()];
        let skips: Option<Vec<_>> = run.iter().map(|it| self.is_skipped(it.at, it.checked)).collect();
        let skip = skips.map(|all| {
            all.iter().map(|test| format!("{test} @!%cdxq bra {start};")).collect::<String>() + &format!("bra {end};")
        });
        let state =
            self.with_state(&format!("{} {start}: {}", skip.unwrap_or_default(), Inline::load_state(self.layout)));
        let checks = String::from_iter(run.into_iter().map(|inline| self.in_run(editor, inline)));
        editor.bare_after(last, &format!("{{ {state} }} {checks} {end}:"));
    }

    /// Adds the code for all roles. Reads that most launches skip are the last to get inline code.
    pub fn add_all(&self, editor: &mut Editor<'a>, roles: Vec<(At<'a>, Role<'a>)>) {
        let (mut inlined, mut others, mut words) = (HashMap::new(), HashSet::new(), 0);
        let mut statements =
            Vec::from_iter(roles.chunk_by(|one, other| one.0.statement.start == other.0.statement.start));
        statements.sort_by_key(|own| matches!(own[0], (at, Role::Access(it)) if self.is_skipped(at, it).is_some()));
        for own in statements {
            let inline = match *own {
                [(at, Role::Access(checked))] if !editor.target.is_debug && runs::can_follow(at.statement) => {
                    Inline::of(at, checked, self.layout).filter(|_| words < MAX_INLINE_WORDS)
                }
                _ => None,
            };
            if let Some(inline) = inline {
                words += inline.words();
                inlined.insert(inline.at.statement.start, inline);
            } else {
                others.insert(own[0].0.statement.start);
                own.iter().for_each(|(at, role)| self.add(editor, *at, *role));
            }
        }
        for function in BTreeSet::from_iter(inlined.values().map(|inline| inline.at.function)) {
            editor.declare(function, inline::REGISTERS);
            for (statement, run) in runs::of(&editor.graph.bodies[function], &mut inlined, &others) {
                self.add_run(editor, At { function, statement }, run);
            }
        }
    }

    fn add(&self, editor: &mut Editor, at: At, role: Role<'a>) {
        let Layout { has_copies, has_handovers, .. } = self.layout;
        let (before, after) = match role {
            Role::Access(checked) => (Some(self.access(editor, at, checked, "0")), None),
            Role::BlockBarrier(_) => (None, Some(self.with_state(&clock::block_barrier(editor, self.layout)))),
            Role::WarpBarrier(mask) => (None, Some(self.warp_barrier(editor, mask))),
            Role::WarpAccess => (Some(self.warp_barrier(editor, "-1")), Some(self.warp_barrier(editor, "-1"))),
            Role::Release(scope) => (Some(self.with_state(&call(clock::RELEASE, locked(Some(scope))))), None),
            Role::Acquire if has_handovers => (Some(self.with_state(&set_flags(u32::MAX, HAS_ACQUIRED))), None),
            Role::Exchange => {
                let acquires = if has_handovers { set_flags(u32::MAX, HAS_ACQUIRED) } else { String::new() };
                (Some(self.with_state(&format!("st.local.u32 [%cdxs+{HAS_EXCHANGED}], 1; {acquires}"))), None)
            }
            Role::MayLock(fence) if has_handovers => {
                let (result, done) = (at.statement.operands[0], editor.label());
                let bits = at.statement.modifiers().rev().find_map(type_size).unwrap_or(4) * 8;
                let lock = set_flags(HAS_ACQUIRED, locked(fence) << LOCK_SHIFT | fence.map_or(HAS_JUST_LOCKED, |_| 0));
                (
                    None,
                    Some(
                        self.with_state(&format!(
                            "setp.ne.b{bits} %cdxq, {result}, 0; @%cdxq bra {done}; {lock} {done}:"
                        )),
                    ),
                )
            }
            Role::CommitCopies if has_copies => (None, Some(self.with_state(&copies::commit()))),
            Role::AwaitCopies(left) if has_copies => {
                let commit = if left.is_none() { copies::commit() } else { String::new() };
                let left = left.unwrap_or(0).clamp(0, copies::KEPT_COMMITS - 1);
                (Some(self.with_state(&(commit + &call(copies::AWAIT, left)))), None)
            }
            _ => (None, None),
        };
        before.into_iter().for_each(|code| editor.before(at, &code));
        after.into_iter().for_each(|code| editor.after(at, &code));
    }
}
