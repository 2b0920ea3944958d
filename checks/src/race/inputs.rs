//! The reads of global memory that need no check in a launch, since it does not write their allocation.
//!
//! Where the PTX shows which parameters a kernel writes through, each thread looks the others up in the agent's table as it
//! starts. Reads through one whose allocation has none of the first are skipped. That is most reads of most kernels.

use std::collections::HashMap;

use cudap_agent::shadow_header::TABLE_AT;
use cudap_agent::table::{PAGE_BITS, SLOT_SIZE, SLOTS};
use cudap_ptx::analysis::{AccessKind, ParameterFlow};
use cudap_ptx::{Position, Signature, StateSpace};

use super::roles::{Checked, Role};
use super::stamp::Kind;
use super::thread::{FOUND, INPUTS};
use crate::control::{SHADOW_AT, VARIABLE};
use crate::editor::{At, Editor};

/// Takes the thread's state and an address. It leaves the start and the end of the allocation in the state, or two zeros.
const ROUTINE: &str = "__cudap_race_allocation";

/// What is known of one kernel.
#[derive(Default)]
pub(super) struct Inputs {
    /// The code for its entry, which sets the bits in the state at `%cdxs`.
    pub entry: String,
    /// For each read that may be skipped, the bit that says so.
    pub bits: HashMap<Position, u32>,
}

pub(super) fn add_routine(editor: &mut Editor) {
    let is_inside = "setp.ge.u64 %q, %address, %start; setp.lt.and.u64 %p, %address, %end, %q; @%p bra $out;";
    let body = format!(
        ".reg .pred %p, %q; .reg .b32 %count, %half; .reg .b64 %s, %address, %list, %at, %start, %end;
ld.param.b64 %s, [__cudap_s]; ld.param.b64 %address, [__cudap_a];
ld.global.u64 %list, [{VARIABLE}+{SHADOW_AT}]; setp.ne.u64 %p, %list, 0; @%p ld.global.u64 %list, [%list+{TABLE_AT}];
setp.eq.u64 %p, %list, 0; @%p bra $none;
shr.u64 %at, %address, {PAGE_BITS}; and.b64 %at, %at, {}; mad.lo.u64 %at, %at, {SLOT_SIZE}, %list;
ld.global.v2.u64 {{%start, %end}}, [%at]; {is_inside}
ld.global.v2.u64 {{%start, %end}}, [%at+16]; add.u64 %list, %list, %start; cvt.u32.u64 %count, %end;
$search:
setp.eq.u32 %p, %count, 0; @%p bra $none;
shr.u32 %half, %count, 1; mad.wide.u32 %at, %half, 16, %list; ld.global.v2.u64 {{%start, %end}}, [%at]; {is_inside}
@%q add.u64 %list, %at, 16; sub.u32 %count, %count, %half; sub.u32 %count, %count, 1; selp.u32 %count, %count, %half, %q; bra $search;
$none:
mov.u64 %start, 0; mov.u64 %end, 0;
$out:
st.local.v2.u64 [%s+{FOUND}], {{%start, %end}}; ret;",
        SLOTS - 1
    );
    editor.add_routine("", ROUTINE, ".param .b64 __cudap_s, .param .b64 __cudap_a", &body);
}

impl Inputs {
    /// None if `kernel` may write anywhere, or has no read to skip.
    pub fn of(editor: &Editor, kernel: usize, roles: &[(At, Role)]) -> Option<Self> {
        let (module, functions) = (editor.graph.module, editor.graph.reachable(&[kernel]));
        let signature = Signature::parse(module, &module.functions()[kernel].header);
        let flow = ParameterFlow::of(&signature, &editor.graph.bodies[kernel]);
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
        let load = |word: usize| format!("ld.param.u64 %cdxa, [{}+{}];", flow.words[word].0, flow.words[word].1);
        let is_in = "setp.ge.u64 %cdxq, %cdxa, %cdxb; setp.lt.and.u64 %cdxq, %cdxa, %cdxe, %cdxq;";
        let words = || 0..flow.words.len();
        let look_ups = words().filter_map(|word| {
            let own = sets.iter().zip(0..).fold(0u32, |own, (set, number)| own | ((set >> word & 1) as u32) << number);
            let targets = words().filter(|target| written >> target & 1 == 1);
            let targets = targets.map(|target| format!("{} {is_in} @%cdxq or.b32 %cdxh, %cdxh, {own};", load(target)));
            (own != 0).then(|| {
                format!(
                    "{} call {ROUTINE}, (%cdxs, %cdxa); ld.local.v2.u64 {{%cdxb, %cdxe}}, [%cdxs+{FOUND}];
setp.ne.u64 %cdxq, %cdxe, 0; @%cdxq or.b32 %cdxw, %cdxw, {own}; {}",
                    load(word),
                    String::from_iter(targets)
                )
            })
        });
        let entry = format!(
            ".reg .b64 %cdxb, %cdxe; mov.u32 %cdxw, 0; mov.u32 %cdxh, 0; {}
not.b32 %cdxh, %cdxh; and.b32 %cdxw, %cdxw, %cdxh; st.local.u32 [%cdxs+{INPUTS}], %cdxw;",
            String::from_iter(look_ups)
        );
        (!bits.is_empty()).then_some(Self { entry, bits })
    }
}
