//! Finding the allocation that a kernel's parameter points into, in the agent's [table](cudap_agent::table).

use cudap_agent::table::{PAGE_BITS, SLOT_SIZE, SLOTS};
use cudap_ptx::Signature;
use cudap_ptx::analysis::{ParameterFlow, ParameterWord};

use crate::control::{TABLE_AT, VARIABLE};
use crate::editor::Editor;
use crate::thread_state::STATE;

/// Takes a local address and a global one. At the first it leaves the start and the end of the allocation, or two zeros.
const ROUTINE: &str = "__cudap_check_allocation";

fn add_routine(editor: &mut Editor) {
    let is_inside = "setp.ge.u64 %q, %address, %start; setp.lt.and.u64 %p, %address, %end, %q; @%p bra $out;";
    let body = format!(
        ".reg .pred %p, %q; .reg .b32 %count, %half; .reg .b64 %s, %address, %list, %at, %start, %end;
ld.param.b64 %s, [__cudap_s]; ld.param.b64 %address, [__cudap_a];
ld.global.u64 %list, [{VARIABLE}+{TABLE_AT}]; setp.eq.u64 %p, %list, 0; @%p bra $none;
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
st.local.v2.u64 [%s], {{%start, %end}}; ret;",
        SLOTS - 1
    );
    editor.add_routine("", ROUTINE, ".param .b64 __cudap_s, .param .b64 __cudap_a", &body);
}

/// Which parameters the addresses of `kernel` come from.
pub(crate) fn parameter_flow<'a>(editor: &Editor<'a>, kernel: usize) -> ParameterFlow<'a> {
    let module = editor.graph.module;
    ParameterFlow::of(&Signature::parse(module, &module.functions()[kernel].header), &editor.graph.bodies[kernel])
}

/// Code for a kernel that puts a word of its parameters in `register`.
pub(crate) fn load((name, offset): ParameterWord, register: &str) -> String {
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
