//! The bounds of a kernel's pointer parameters: from each to the end of its allocation. A thread looks those up as it starts.

use cudap_checks::allocations;
use cudap_ptx::analysis::ParameterWord;
use cudap_ptx::{Body, Rewriter};

use super::layout::{TABLE_AT, VARIABLE};

/// The registers that have the kernel's pointer with this number, and the end of its allocation or else 0.
pub(super) fn registers(number: usize) -> [String; 2] {
    ["b", "r"].map(|part| format!("%cdg{part}{number}"))
}

/// Has the kernel with this body fill those registers for each of `pointers`.
pub(super) fn look_up(body: &Body, pointers: &[ParameterWord], rewriter: &mut Rewriter) {
    let Some(entry) = body.entry().filter(|_| !pointers.is_empty()) else { return };
    let (mut loads, mut searches) = (String::new(), String::new());
    for (number, word) in pointers.iter().enumerate() {
        let [pointer, end] = registers(number);
        rewriter.insert(body.scopes[0].start, format!(" .reg .b64 {pointer}, {end}; "));
        loads += &format!("{} mov.u64 {end}, 0; ", allocations::load(*word, &pointer));
        searches += &allocations::search(&format!("$cudap_pointer{number}"), "%cdgt", &pointer, ["%cdgu", &end]);
    }
    let code = format!(
        "{{ .reg .pred %cdgp; .reg .b64 %cdgt, %cdgu; {loads}ld.global.u64 %cdgt, [{VARIABLE}+{TABLE_AT}]; \
         setp.eq.u64 %cdgp, %cdgt, 0; @%cdgp bra $cudap_no_table; mov.u64 %cdgu, {VARIABLE}; add.u64 %cdgt, %cdgt, %cdgu; \
         {searches} $cudap_no_table: }} "
    );
    rewriter.insert(entry, code);
}
