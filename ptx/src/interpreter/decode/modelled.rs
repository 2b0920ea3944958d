//! The instructions that rest on the interpreter's own model of a GPU: mbarriers, asynchronous copies, matrices and the
//! addresses of a cluster. An asynchronous copy is made at once.

use super::super::error::ErrorKind;
use super::super::instruction::{Collective, Matrices, Operation, RANK_SHIFT, SINK, Semantics, Shared, Source};
use super::super::mbarrier::{self, Action};
use super::{Decoder, MEMORY_HINTS, WORD};
use crate::token::StateSpace;

impl Decoder<'_, '_> {
    pub(super) fn modelled(&mut self, name: &str) -> Result<Shared, ErrorKind> {
        self.modifiers.ignore(MEMORY_HINTS);
        self.modifiers.ignore(&["b64", "u64", "u32"]);
        let rank_field = 0xff << RANK_SHIFT;
        Ok(Shared::Modelled(match (name, &self.statement.operands[..]) {
            ("ldmatrix", [registers, address]) | ("stmatrix", [address, registers]) => {
                return self.matrices(name == "stmatrix", registers, address);
            }
            ("mapa", [result, sources @ ..]) if sources.len() == 2 => {
                self.space();
                vec![self.function(result, sources, move |[at, rank, ..]| {
                    at & !rank_field | rank << RANK_SHIFT & rank_field
                })?]
            }
            ("getctarank", [result, at]) => {
                self.space();
                vec![self.function(result, &[at], move |[at, ..]| (at & rank_field) >> RANK_SHIFT)?]
            }
            ("mbarrier", [result, token]) if self.modifiers.take("pending_count") => {
                vec![self.function(result, &[token], |[token, ..]| mbarrier::pending_count(token))?]
            }
            ("mbarrier", operands) => Vec::from_iter(self.mbarrier(operands)?),
            ("cp", operands) if self.modifiers.take("async") => self.copy(operands)?,
            // A launch starts once the one before it has ended, and registers are not rationed.
            ("griddepcontrol" | "setmaxnreg", _) => {
                self.modifiers.0.clear();
                Vec::new()
            }
            _ => return Err(self.unsupported()),
        }))
    }

    fn function(
        &mut self,
        result: &str,
        sources: &[&str],
        function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Result<Operation, ErrorKind> {
        let (results, sources) = (self.names.registers(result)?, self.names.sources(sources, WORD)?);
        Ok(Operation::Compute { evaluate: Semantics::new(sources.len(), WORD, function).evaluate, results, sources })
    }

    fn on_mbarrier(
        &mut self,
        action: Action,
        result: &str,
        address: &str,
        space: StateSpace,
        operand: &str,
    ) -> Result<Operation, ErrorKind> {
        let (place, sources) = (self.names.place(address, space)?, self.names.sources(&[operand], WORD)?);
        Ok(Operation::Atomic {
            result: self.names.register(result)?,
            sources,
            ty: WORD,
            place,
            evaluate: mbarrier::semantics(action),
        })
    }

    fn mbarrier(&mut self, operands: &[&str]) -> Result<Option<Operation>, ErrorKind> {
        self.modifiers.take("noComplete");
        let (space, expects_bytes, is_parity) =
            (self.space(), self.modifiers.take("expect_tx"), self.modifiers.take("parity"));
        let kind =
            self.modifiers.one_of(&["init", "inval", "arrive", "arrive_drop", "complete_tx", "test_wait", "try_wait"]);
        let (action, result, address, operand) = match (kind, operands) {
            (Some("inval"), [_]) => return Ok(None),
            (Some("init"), [address, count]) => (Action::Init, "_", address, *count),
            (None, [address, bytes]) if expects_bytes => (Action::ExpectBytes, "_", address, *bytes),
            (Some("complete_tx"), [address, bytes]) => (Action::CompleteBytes, "_", address, *bytes),
            (Some(kind @ ("arrive" | "arrive_drop")), [token, address, count @ ..]) => (
                Action::Arrive { drops: kind == "arrive_drop", expects_bytes },
                *token,
                address,
                *count.first().unwrap_or(&"1"),
            ),
            (Some("test_wait" | "try_wait"), [result, address, phase, ..]) => {
                (Action::Test { is_parity }, *result, address, *phase)
            }
            _ => return Err(self.unsupported()),
        };
        self.on_mbarrier(action, result, address, space, operand).map(Some)
    }

    fn copy(&mut self, operands: &[&str]) -> Result<Vec<Operation>, ErrorKind> {
        self.modifiers.ignore(&["bulk", "bulk_group", "read"]);
        if self.modifiers.one_of(&["commit_group", "wait_group", "wait_all"]).is_some() {
            return Ok(Vec::new());
        }
        let has_policy = self.statement.opcode.contains("cache_hint");
        let operands = &operands[..operands.len().saturating_sub(has_policy.into())];
        let (space, source_space, has_mbarrier) = (self.space(), self.space(), self.modifiers.take("mbarrier"));
        let (to, from, size, rest) = match operands {
            [address] if has_mbarrier && self.modifiers.take("arrive") => {
                // Without `.noinc` the arrival is one that the instruction itself has added to the pending ones.
                let action =
                    self.modifiers.take("noinc").then_some(Action::Arrive { drops: false, expects_bytes: false });
                return action.into_iter().map(|action| self.on_mbarrier(action, "_", address, space, "1")).collect();
            }
            [to, from, size, rest @ ..] if rest.len() <= 1 && !self.statement.has("tensor") => {
                (to, from, size, rest.first())
            }
            _ => return Err(self.unsupported()),
        };
        let (to, from) = (self.names.place(to, space)?, self.names.place(from, source_space)?);
        let sizes = self.names.sources(&[size, rest.filter(|_| !has_mbarrier).unwrap_or(size)], WORD)?;
        let is_ignoring =
            matches!(sizes[1], Source::Register(it) | Source::Not(it) if self.names.layout.masks[it] == 1);
        let mut all = vec![Operation::Copy { to, from, sizes, is_ignoring }];
        if let Some(address) = rest.filter(|_| has_mbarrier) {
            all.push(self.on_mbarrier(Action::CompleteBytes, "_", address, StateSpace::Shared, size)?);
        }
        Ok(all)
    }

    fn matrices(&mut self, is_store: bool, registers: &str, address: &str) -> Result<Shared, ErrorKind> {
        self.modifiers.ignore(&["sync", "aligned", "m8n8", "b16", "x1", "x2", "x4"]);
        let (space, is_transposed) = (self.space(), self.modifiers.take("trans"));
        let (place, registers) = (self.names.place(address, space)?, self.names.registers(registers)?);
        self.require((registers.len() <= 4 && !registers.contains(&SINK)).then_some(()))?;
        let matrices = Matrices { is_store, is_transposed, registers, space: place.space, offset: place.offset };
        Ok(Shared::Collective {
            sources: vec![place.base, Source::Constant(u32::MAX.into())],
            kind: Collective::Matrices(matrices),
        })
    }
}
