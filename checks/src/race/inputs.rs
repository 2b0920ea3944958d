//! The reads of global memory that need no check in a launch, since it does not write their allocation.
//!
//! Where the PTX shows which parameters a kernel writes through, one thread looks the others up in the agent's table as the
//! launch starts. Reads through one whose allocation has none of the first are skipped. That is most reads of most kernels.

use std::collections::HashMap;

use cudap_ptx::analysis::AccessKind;
use cudap_ptx::{Position, StateSpace};

use super::roles::{Checked, Role};
use super::stamp::Kind;
use crate::allocations;
use crate::editor::{At, Editor};

/// A kernel's register with a bit for each set of its reads that is skipped.
pub(super) const INPUTS: &str = "%cdxinputs";

/// What is known of one kernel.
#[derive(Default)]
pub(super) struct Inputs {
    /// The code that sets [`INPUTS`].
    pub code: String,
    /// For each read that may be skipped, the bit that says so.
    pub bits: HashMap<Position, u32>,
}

impl Inputs {
    /// None if `kernel` may write anywhere, or has no read to skip.
    pub fn of(editor: &mut Editor, kernel: usize, roles: &[(At, Role)]) -> Option<Self> {
        let (flow, functions) = (allocations::parameter_flow(editor, kernel), editor.graph.reachable(&[kernel]));
        let (mut written, mut reads) = (0, Vec::new());
        for (at, role) in roles.iter().filter(|(at, _)| functions.contains(&at.function)) {
            let Role::Access(Checked { access, kind, .. }) = role else { continue };
            let sources = flow.sources(access.base).filter(|_| at.function == kernel);
            match access.kind {
                _ if access.space == StateSpace::Shared => {}
                AccessKind::Read => {
                    reads.extend(sources.filter(|_| *kind == Kind::Plain).zip(Some(at.statement.start)))
                }
                _ => written |= sources?,
            }
        }
        // Reads with the same sources share a bit.
        let (mut sets, mut bits) = (Vec::new(), HashMap::new());
        for (sources, position) in reads.into_iter().filter(|(sources, _)| sources & !written != 0) {
            let number = sets.iter().position(|it| *it == sources).unwrap_or(sets.len());
            if let Some(bit) = 1u32.checked_shl(number as u32) {
                sets.extend((number == sets.len()).then_some(sources));
                bits.insert(position, bit);
            }
        }
        let load = |word: usize| allocations::load(flow.words[word], "%cdxa");
        let is_in = "setp.ge.u64 %cdxq, %cdxa, %cdxb; setp.lt.and.u64 %cdxq, %cdxa, %cdxe, %cdxq;";
        let words = || 0..flow.words.len();
        let look_ups = words().filter_map(|word| {
            let own = sets.iter().zip(0..).fold(0u32, |own, (set, number)| own | ((set >> word & 1) as u32) << number);
            let targets = words().filter(|target| written >> target & 1 == 1);
            let targets = targets.map(|target| format!("{} {is_in} @%cdxq or.b32 %cdxh, %cdxh, {own};", load(target)));
            (own != 0).then(|| {
                format!(
                    "{} {} setp.ne.u64 %cdxq, %cdxe, 0; @%cdxq or.b32 %cdxw, %cdxw, {own}; {}",
                    load(word),
                    allocations::look_up(editor, "%cdxa", ["%cdxb", "%cdxe"]),
                    String::from_iter(targets)
                )
            })
        });
        let code = format!(
            ".reg .b64 %cdxb, %cdxe; mov.u32 %cdxw, 0; mov.u32 %cdxh, 0; {}
not.b32 %cdxh, %cdxh; and.b32 {INPUTS}, %cdxw, %cdxh;",
            String::from_iter(look_ups)
        );
        (!bits.is_empty()).then_some(Self { code, bits })
    }
}
