//! Finding the allocation that a kernel's parameter points into, in the agent's [table](cudap_agent::table).

use cudap_agent::table::{PAGE_BITS, SLOT_SIZE, SLOTS};
use cudap_ptx::Signature;
use cudap_ptx::analysis::{ParameterFlow, ParameterWord};

use crate::control::{TABLE_AT, VARIABLE};
use crate::editor::Editor;
use crate::thread_state::STATE;

/// Takes a local address and a global one. At the first it leaves the start and the end of the allocation, or two zeros.
const ROUTINE: &str = "__cudap_check_allocation";

/// Code that puts the bounds of the allocation which has `address` in `start` and `end`, or else zeros. The register `table` has
/// the table's address. The code's labels start with `label`.
pub fn search(label: &str, table: &str, address: &str, [start, end]: [&str; 2]) -> String {
    let is_inside = format!(
        "setp.ge.u64 %cdlq, {address}, {start}; setp.lt.and.u64 %cdlp, {address}, {end}, %cdlq; @%cdlp bra {label}_out;"
    );
    format!(
        "{{ .reg .pred %cdlp, %cdlq; .reg .b32 %cdlc, %cdlh; .reg .b64 %cdla, %cdll; \
         shr.u64 %cdla, {address}, {PAGE_BITS}; cvt.u32.u64 %cdlh, %cdla; and.b32 %cdlh, %cdlh, {}; \
         mad.wide.u32 %cdla, %cdlh, {SLOT_SIZE}, {table}; ld.global.v2.u64 {{{start}, {end}}}, [%cdla]; {is_inside} \
         ld.global.v2.u64 {{{start}, {end}}}, [%cdla+16]; add.u64 %cdll, {table}, {start}; cvt.u32.u64 %cdlc, {end}; \
         {label}_next: setp.eq.u32 %cdlp, %cdlc, 0; @%cdlp bra {label}_none; \
         shr.u32 %cdlh, %cdlc, 1; mad.wide.u32 %cdla, %cdlh, 16, %cdll; ld.global.v2.u64 {{{start}, {end}}}, [%cdla]; {is_inside} \
         @%cdlq add.u64 %cdll, %cdla, 16; sub.u32 %cdlc, %cdlc, %cdlh; sub.u32 %cdlc, %cdlc, 1; selp.u32 %cdlc, %cdlc, %cdlh, %cdlq; \
         bra {label}_next; {label}_none: mov.u64 {start}, 0; mov.u64 {end}, 0; {label}_out: }}",
        SLOTS - 1
    )
}

fn add_routine(editor: &mut Editor) {
    let body = format!(
        ".reg .pred %p; .reg .b64 %s, %address, %table, %start, %end;
ld.param.b64 %s, [__cudap_s]; ld.param.b64 %address, [__cudap_a]; mov.u64 %start, 0; mov.u64 %end, 0;
ld.global.u64 %table, [{VARIABLE}+{TABLE_AT}]; setp.eq.u64 %p, %table, 0; @%p bra $out;
{}
$out:
st.local.v2.u64 [%s], {{%start, %end}}; ret;",
        search("$search", "%table", "%address", ["%start", "%end"])
    );
    editor.add_routine("", ROUTINE, ".param .b64 __cudap_s, .param .b64 __cudap_a", &body);
}

/// Which parameters the addresses of `kernel` come from.
pub(crate) fn parameter_flow<'a>(editor: &Editor<'a>, kernel: usize) -> ParameterFlow<'a> {
    let module = editor.graph.module;
    ParameterFlow::of(&Signature::parse(module, &module.functions()[kernel].header), &editor.graph.bodies[kernel])
}

/// Code for a kernel that puts a word of its parameters in `register`.
pub fn load((name, offset): ParameterWord, register: &str) -> String {
    format!("ld.param.u64 {register}, [{name}+{offset}];")
}

/// Code that puts the bounds of the allocation which has the address in `pointer` in `start` and `end`, or else zeros.
pub(crate) fn look_up(editor: &mut Editor, pointer: &str, [start, end]: [&str; 2]) -> String {
    let at = editor.look_up_at.unwrap_or_else(|| {
        add_routine(editor);
        editor.reserve_uninitialised(16)
    });
    editor.look_up_at = Some(at);
    format!(
        "add.u64 {start}, {STATE}, {at}; call {ROUTINE}, ({start}, {pointer}); ld.local.v2.u64 {{{start}, {end}}}, [{STATE}+{at}];"
    )
}
