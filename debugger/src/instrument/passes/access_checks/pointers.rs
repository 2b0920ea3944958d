//! The bounds of a kernel's pointer parameters: from each to the end of its allocation. A thread looks those up as it starts.

use cudap_checks::allocations;
use cudap_ptx::analysis::ParameterWord;
use cudap_ptx::{Body, Rewriter};

use super::layout::{TABLE_AT, VARIABLE};

/// The register that has the end of the allocation of the kernel's pointer with this number, or else 0.
pub(super) fn end(number: usize) -> String {
    format!("%cdgr{number}")
}

/// Has the kernel with this body fill that register for each of `pointers`.
pub(super) fn look_up(body: &Body, pointers: &[ParameterWord], rewriter: &mut Rewriter) {
    let Some(entry) = body.entry().filter(|_| !pointers.is_empty()) else { return };
    let (mut zeros, mut searches) = (String::new(), String::new());
    for (number, word) in pointers.iter().enumerate() {
        let (end, label) = (end(number), format!("$cudap_pointer{number}"));
        rewriter.insert(body.scopes[0].start, format!(" .reg .b64 {end}; "));
        zeros += &format!("mov.u64 {end}, 0; ");
        searches += &allocations::load(*word, "%cdga");
        searches += &allocations::search(&label, "%cdgt", "%cdga", ["%cdgu", &end]);
    }
    let code = format!(
        "{{ .reg .pred %cdgp; .reg .b64 %cdga, %cdgt, %cdgu; {zeros}ld.global.u64 %cdgt, [{VARIABLE}+{TABLE_AT}]; \
         setp.eq.u64 %cdgp, %cdgt, 0; @%cdgp bra $cudap_no_table; mov.u64 %cdgu, {VARIABLE}; add.u64 %cdgt, %cdgt, %cdgu; \
         {searches} $cudap_no_table: }} "
    );
    rewriter.insert(entry, code);
}
