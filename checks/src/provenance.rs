//! The provenance check: an index that takes a kernel's parameter out of its allocation.
//!
//! The memory checker passes such an access if it lands in another allocation. Only a parameter that points at the start of
//! one counts, since a program may give a pointer an offset that its indices take away again.

use cudap_ptx::StateSpace;
use cudap_ptx::analysis::{Access, AccessKind, ParameterFlow, Size, UsedNames};

use crate::editor::Editor;
use crate::thread_state::STATE;
use crate::{Check, Violation, allocations};

/// An access outside the allocation that its address comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StrayAccess {
    /// What it does.
    pub kind: AccessKind,
    /// Its address.
    pub address: u64,
    /// How many bytes it has.
    pub size: u64,
    /// The start of that allocation.
    pub origin: u64,
}

/// Leaves the start and the size of the one allocation that the words of `set` point into at an offset of the thread's state.
/// Otherwise the size is 0.
fn find_bounds(editor: &mut Editor, flow: &ParameterFlow, set: u64, offset: u32) -> String {
    let words = flow.words.iter().enumerate().filter(|(number, _)| set >> number & 1 == 1);
    let look_ups = words.map(|(_, word)| {
        format!(
            "{} {} setp.ne.u64 %cdvp, %cdve, 0; @%cdvp add.u32 %cdvn, %cdvn, 1;
setp.eq.and.u64 %cdvp, %cdva, %cdvb, %cdvp; @%cdvp mov.u64 %cdvs, %cdvb; @%cdvp sub.u64 %cdvz, %cdve, %cdvb;",
            allocations::load(*word, "%cdva"),
            allocations::look_up(editor, "%cdva", ["%cdvb", "%cdve"])
        )
    });
    format!(
        ".reg .pred %cdvp; .reg .b32 %cdvn; .reg .b64 %cdva, %cdvb, %cdve, %cdvs, %cdvz;
mov.u32 %cdvn, 0; mov.u64 %cdvs, 0; mov.u64 %cdvz, 0; {}
setp.ne.u32 %cdvp, %cdvn, 1; @%cdvp mov.u64 %cdvz, 0; st.local.v2.u64 [{STATE}+{offset}], {{%cdvs, %cdvz}};",
        String::from_iter(look_ups)
    )
}

fn add_to(editor: &mut Editor, kernel: usize) {
    let (flow, body) = (allocations::parameter_flow(editor, kernel), &editor.graph.bodies[kernel]);
    let (used, mut offsets) = (UsedNames::of(body), Vec::<(u64, u32)>::new());
    for at in editor.statements_of(&[kernel].into()) {
        for access in Access::of(at.statement, body).unwrap_or_default() {
            let access @ Access { kind, space, .. } = access.narrowed(at.statement, &used);
            let set = flow.sources(access.base).filter(|_| matches!(space, StateSpace::Generic | StateSpace::Global));
            let (Some(set @ 1..), Size::Fixed(size @ 1..)) = (set, access.size) else { continue };
            let offset = offsets.iter().find(|(own, _)| *own == set).map(|(_, offset)| *offset).unwrap_or_else(|| {
                let offset = editor.reserve_uninitialised(16);
                let code = find_bounds(editor, &flow, set, offset);
                editor.at_entry(kernel, &code);
                offsets.push((set, offset));
                offset
            });
            let decode = move |[address, origin, _]: [u64; 3], _: &_| {
                Violation::StrayAccess(StrayAccess { kind, address, size, origin })
            };
            let (done, report) =
                (editor.label(), editor.report(Check::Provenance, at, ["%cdva", "%cdvs", "0"], decode));
            let code = format!(
                ".reg .pred %cdvp; .reg .b64 %cdva, %cdvs, %cdvz, %cdvd; {}
ld.local.v2.u64 {{%cdvs, %cdvz}}, [{STATE}+{offset}]; sub.u64 %cdvd, %cdva, %cdvs; sub.u64 %cdvz, %cdvz, 1;
setp.le.u64 %cdvp, %cdvd, %cdvz; @%cdvp bra {done}; isspacep.global %cdvp, %cdva; @!%cdvp bra {done}; {report} {done}:",
                editor.address(at, &access, "%cdva", &done)
            );
            editor.before(at, &code);
        }
    }
}

pub(crate) fn add(editor: &mut Editor) {
    editor.input.kernels.iter().for_each(|kernel| add_to(editor, *kernel));
}
