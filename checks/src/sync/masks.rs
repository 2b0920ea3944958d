//! Checking the masks of warp operations.

use super::operations::{BlockBarrier, WarpOperation, only_if};
use super::{MaskFault, WrongMask};
use crate::editor::Editor;
use crate::{Check, Violation};

/// Code that reports if there is any lane in `%cdsl`. `fault` is given those lanes.
fn report_lanes(editor: &mut Editor, operation: &WarpOperation, fault: fn(u32) -> MaskFault) -> String {
    let (name, done, mask) = (operation.name(), editor.label(), operation.mask);
    let report = editor.report(Check::Sync, operation.at, ["%cdsa", "%cdsb", "0"], move |[mask, lanes, _], _| {
        Violation::WrongMask(WrongMask { operation: name.clone(), mask: mask as u32, fault: fault(lanes as u32) })
    });
    format!(
        "{{ .reg .pred %cdsq; .reg .b32 %cdsw; .reg .b64 %cdsa, %cdsb; setp.eq.u32 %cdsq, %cdsl, 0; @%cdsq bra {done};
         mov.b32 %cdsw, {mask}; cvt.u64.u32 %cdsa, %cdsw; cvt.u64.u32 %cdsb, %cdsl; {report} {done}: }}"
    )
}

/// Checks that a mask has the lane that gives it, and that its lanes which have come along give the same one.
pub(super) fn check_operand(editor: &mut Editor, operation: &WarpOperation) {
    if operation.constant == Some(u32::MAX) {
        return;
    }
    let mut code = format!(".reg .b32 %cdsm, %cdsl, %cdsd, %cdsk; mov.b32 %cdsm, {};", operation.mask);
    if operation.constant.is_none() {
        code += "activemask.b32 %cdsl; match.any.sync.b32 %cdsd, %cdsm, %cdsl; not.b32 %cdsd, %cdsd;
                 and.b32 %cdsd, %cdsd, %cdsm; and.b32 %cdsd, %cdsd, %cdsl;";
        // In a library's function, lanes that different lines have called may be together by chance.
        if !editor.graph.module.functions()[operation.at.function].is_kernel {
            code += &editor.load_place(operation.at, "%cdsk");
            code += "match.any.sync.b32 %cdsk, %cdsk, %cdsl; and.b32 %cdsd, %cdsd, %cdsk;";
        }
    }
    code += "mov.u32 %cdsl, %lanemask_eq; not.b32 %cdsk, %cdsm; and.b32 %cdsl, %cdsl, %cdsk;";
    code += &report_lanes(editor, operation, |_| MaskFault::LacksOwnLane);
    if operation.constant.is_none() {
        code += "{ .reg .pred %cdsp; setp.eq.u32 %cdsp, %cdsl, 0; selp.b32 %cdsl, %cdsd, 0, %cdsp; }";
        code += &report_lanes(editor, operation, MaskFault::Disagrees);
    }
    editor.before(operation.at, &code);
}

/// Finds the lanes that wait at a barrier while others of their warp wait for all 32. Neither could ever go on.
///
/// Both first take a vote of the whole warp, in which only those at a barrier say yes. Lanes can meet in a vote from different
/// instructions, so it ends even then.
pub(super) fn check_attendance(editor: &mut Editor, operations: &[&WarpOperation], barriers: &[BlockBarrier]) {
    let vote = |answer: u8| {
        format!(
            ".reg .pred %cdsp; .reg .b32 %cdsl; setp.ne.u32 %cdsp, {answer}, 0; vote.sync.ballot.b32 %cdsl, %cdsp, -1;"
        )
    };
    for operation in operations {
        let mut code = vote(0) + &report_lanes(editor, operation, MaskFault::AtBarrier);
        if operation.constant.is_none() {
            code = only_if(operation.mask, -1, &code, &editor.label());
        }
        editor.before(operation.at, &code);
    }
    for barrier in barriers.iter().filter(|_| !operations.is_empty()) {
        let code = barrier.when_zero(&vote(1), &editor.label());
        editor.before(barrier.at, &code);
    }
}
