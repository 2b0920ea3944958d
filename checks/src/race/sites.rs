//! The code that stands at each statement that matters to the race check.

use std::collections::HashMap;

use cudap_ptx::analysis::{AccessKind, Base, Derivation, Provenance};
use cudap_ptx::token::{integer, type_size, vector_length};

use super::inputs::Inputs;
use super::report::{Cause, Race};
use super::roles::{Checked, Role, Scope};
use super::stamp::Kind;
use super::thread::*;
use super::{clock, copies, launch, shadow};
use crate::editor::{At, Editor};
use crate::thread_state::STATE;
use crate::{Check, Violation};

/// What all sites of a module depend on.
pub(super) struct Sites<'a> {
    pub provenance: Provenance<'a>,
    /// By kernel.
    pub inputs: HashMap<usize, Inputs>,
    /// The offset of the check's part of the thread's state.
    pub state: u32,
    /// Whether asynchronous copies are followed to their waits.
    pub has_copies: bool,
    /// Whether any thread can acquire what another has released.
    pub has_handovers: bool,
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
fn keep_value(at: At) -> String {
    let statement = at.statement;
    let shape = statement.modifiers().filter(|word| type_size(word).or(vector_length(word)).is_some());
    match statement.operands.get(1).filter(|_| statement.operation() == "st") {
        Some(value) => format!("st.local.{} [%cdxs+{VALUE}], {value};", Vec::from_iter(shape).join(".")),
        None => format!("st.local.v2.u64 [%cdxs+{VALUE}], {{0, 0}};"),
    }
}

/// For an atomic that adds or sets bits: code that sets `%cdxq` if it changes nothing. Programs read flags in that way.
fn only_reads(At { statement, .. }: At) -> Option<String> {
    let is_integer = ["u32", "s32", "b32", "u64", "b64"].into_iter().find(|it| statement.has(it));
    let (ty, operand) = (is_integer?, statement.operands.get(2)?);
    let may_be_zero = integer(operand).is_none_or(|number| number == 0);
    (statement.operation() == "atom" && (statement.has("add") || statement.has("or")) && may_be_zero)
        .then(|| format!("setp.eq.{ty} %cdxq, {operand}, 0;"))
}

impl<'a> Sites<'a> {
    fn with_state(&self, code: &str) -> String {
        format!(
            ".reg .pred %cdxq; .reg .b32 %cdxw, %cdxh; .reg .b64 %cdxs, %cdxa; add.u64 %cdxs, {STATE}, {}; {code}",
            self.state
        )
    }

    pub fn begin(&self, editor: &mut Editor, kernel: usize) {
        let inputs = self.inputs.get(&kernel).map_or("", |inputs| &inputs.entry);
        editor.at_entry(
            kernel,
            &self.with_state(&format!(
                "activemask.b32 %cdxw; call {}, (%cdxs); bar.warp.sync %cdxw; {inputs}",
                launch::ROUTINE
            )),
        );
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

    fn access(
        &self,
        editor: &mut Editor,
        at: At,
        Checked { access, size, kind, observes, tests, is_async }: Checked<'a>,
    ) -> String {
        let (done, is_read) = (editor.label(), access.kind == AccessKind::Read);
        let uses = (u32::from(observes) * shadow::OBSERVES) | (u32::from(tests) * shadow::TESTS);
        let how = (size as u32) << shadow::SIZE_SHIFT | uses | kind as u32;
        let bit =
            self.inputs.get(&at.function).and_then(|inputs| inputs.bits.get(&at.statement.start)).filter(|_| is_read);
        let mut code = String::from_iter(bit.map(|bit| {
            format!("ld.local.u32 %cdxw, [%cdxs+{INPUTS}]; and.b32 %cdxw, %cdxw, {bit}; setp.ne.u32 %cdxq, %cdxw, 0; @%cdxq bra {done};")
        }));
        code += &format!("{} mov.u32 %cdxh, {how}; ", editor.address(at, &access, "%cdxa", &done));
        code.extend((access.kind == AccessKind::Write).then(|| keep_value(at)));
        code.extend((is_async && self.has_copies).then(|| copies::issue(size)));
        code += &editor.load_place(at, "%cdxw");

        let variable = match self.provenance.derivation(at.function, at.statement.scope, access.base) {
            Derivation::Of(Base::Object(object), _) => Some(&self.provenance.objects[object]),
            _ => None,
        };
        let mut report = || {
            let (direction, variable) = (access.kind, variable.cloned());
            let decode = move |words, plan: &_| {
                Violation::Race(Race { variable: variable.clone(), ..Race::decode(words, direction, size, plan) })
            };
            editor.report(Check::Race, at, ["%cdxa", "%cdxo", "%cdxd"], decode)
        };
        // A warning has its own site, so that silencing it hides no race.
        let warning = matches!(kind, Kind::Volatile | Kind::Flag).then(&mut report);
        let (race, call) = (report(), |routine| format!("call (%cdxw), {routine}, (%cdxs, %cdxa, %cdxh, %cdxw);"));
        let check = match only_reads(at) {
            Some(test) => format!("{test} @%cdxq {} @!%cdxq {}", call(shadow::READ), call(shadow::WRITE)),
            None => call(if is_read { shadow::READ } else { shadow::WRITE }),
        };
        // The routines have atomics, at which lanes may part. Code that takes a warp to run in step must not see that.
        code += &format!(
            " .reg .b32 %cdxm; activemask.b32 %cdxm; {check} bar.warp.sync %cdxm; setp.eq.u32 %cdxq, %cdxw, 0; @%cdxq bra {done};
.reg .b64 %cdxo, %cdxd; ld.local.v2.u64 {{%cdxa, %cdxo}}, [%cdxs+{FOUND}]; ld.local.u64 %cdxd, [%cdxs+{}];",
            FOUND + 16
        );
        code.extend(warning.map(|warning| {
            let (other, cause) = (editor.label(), Cause::WarpSynchronous as u32);
            format!("setp.ne.u32 %cdxq, %cdxw, {cause}; @%cdxq bra {other}; {warning} bra {done}; {other}: ")
        }));
        self.with_state(&format!("{code} {race} {done}:"))
    }

    pub fn add(&self, editor: &mut Editor, at: At, role: Role<'a>) {
        let (before, after) = match role {
            Role::Access(checked) => (Some(self.access(editor, at, checked)), None),
            Role::BlockBarrier(_) => (None, Some(self.with_state(&call(clock::BLOCK_BARRIER, 0)))),
            Role::WarpBarrier(mask) => (None, Some(self.warp_barrier(editor, mask))),
            Role::WarpAccess => (Some(self.warp_barrier(editor, "-1")), Some(self.warp_barrier(editor, "-1"))),
            Role::Release(scope) => (Some(self.with_state(&call(clock::RELEASE, locked(Some(scope))))), None),
            Role::Acquire if self.has_handovers => (Some(self.with_state(&set_flags(u32::MAX, HAS_ACQUIRED))), None),
            Role::Exchange => {
                let acquires = if self.has_handovers { set_flags(u32::MAX, HAS_ACQUIRED) } else { String::new() };
                (Some(self.with_state(&format!("st.local.u32 [%cdxs+{HAS_EXCHANGED}], 1; {acquires}"))), None)
            }
            Role::MayLock(fence) if self.has_handovers => {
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
            Role::CommitCopies if self.has_copies => (None, Some(self.with_state(&copies::commit()))),
            Role::AwaitCopies(left) if self.has_copies => {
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
