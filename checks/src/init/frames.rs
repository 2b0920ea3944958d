//! A function with a stack frame keeps the shadow of that beside it. The thread's state leads to the innermost, and each leads
//! to the one before, so that a function finds the shadow of its callers' variables.
//!
//! A shadow starts with three words: the frame's first address, its size, and the address of the shadow before or 0.

use cudap_agent::shadow_header::init_area::UNWRITTEN;
use cudap_ptx::analysis::Object;

use super::Layout;
use crate::editor::{At, Editor};
use crate::thread_state::STATE;

const NAME: &str = "__cudap_frame";
/// The size of those words, and the alignment that a byte of the shadow has in common with its byte of the frame.
const ALIGNMENT: u64 = 16;

/// The frame of a function, and its size.
pub fn of(editor: &Editor, function: usize) -> Option<(String, u64)> {
    let mut objects = editor.graph.bodies[function].directives.iter().filter_map(|it| Object::declared(it));
    objects.find(Object::is_frame).and_then(|frame| Some((frame.symbol, frame.size?)))
}

/// Gives the frame of `function` a shadow for as long as that runs.
pub fn link(editor: &mut Editor, layout: Layout, function: usize) {
    let (Some(at), Some((frame, size))) = (layout.frames_at, of(editor, function)) else { return };
    let (room, next) = (size.next_multiple_of(ALIGNMENT) + ALIGNMENT, editor.label());
    editor.declare(function, &format!(".local .align {ALIGNMENT} .b8 {NAME}[{}];", ALIGNMENT + room));
    let code = format!(
        ".reg .pred %cdip; .reg .b32 %cdiw, %cdiv; .reg .b64 %cdis, %cdix, %cdiy;
        mov.u64 %cdis, {NAME}; mov.u64 %cdix, {frame}; cvt.u32.u64 %cdiw, %cdix; ld.local.u32 %cdiv, [{STATE}+{at}];
        st.local.v4.u32 [%cdis], {{%cdiw, {size}, %cdiv, 0}}; cvt.u32.u64 %cdiw, %cdis; st.local.u32 [{STATE}+{at}], %cdiw;
        add.u64 %cdix, %cdis, {room}; mov.u64 %cdiy, {:#x};
        {next}: add.u64 %cdis, %cdis, {ALIGNMENT}; st.local.v2.u64 [%cdis], {{%cdiy, %cdiy}};
        setp.lt.u64 %cdip, %cdis, %cdix; @%cdip bra {next};",
        u64::from_le_bytes([UNWRITTEN; 8])
    );
    editor.at_entry(function, &code);
    let unlink = format!(".reg .b32 %cdiw; ld.local.u32 %cdiw, [{NAME}+8]; st.local.u32 [{STATE}+{at}], %cdiw;");
    for statement in editor.graph.bodies[function].statements.iter().filter(|it| it.operation() == "ret") {
        editor.before(At { function, statement }, &unlink);
    }
}

/// Puts in `%cdis` the generic address of the shadow of the local address in `%cdiw`, or goes to `none`.
pub fn find(layout: Layout, none: &str) -> String {
    let Some(at) = layout.frames_at else { return format!("bra {none};") };
    format!(
        "{{ .reg .b32 %cdif<4>; ld.local.u32 %cdif2, [{STATE}+{at}];
        $cudap_frame: setp.eq.u32 %cdip, %cdif2, 0; @%cdip bra {none};
        cvt.u64.u32 %cdis, %cdif2; ld.local.v4.u32 {{%cdif0, %cdif1, %cdif2, %cdif3}}, [%cdis];
        sub.u32 %cdiv, %cdiw, %cdif0; setp.ge.u32 %cdip, %cdiv, %cdif1; @%cdip bra $cudap_frame;
        and.b32 %cdif0, %cdif0, {}; add.u32 %cdiv, %cdiv, %cdif0; cvt.u64.u32 %cdix, %cdiv; add.u64 %cdis, %cdis, %cdix;
        add.u64 %cdis, %cdis, {ALIGNMENT}; cvta.local.u64 %cdis, %cdis; }}",
        ALIGNMENT - 1
    )
}
