//! The shadow of a block's shared memory is in global memory, so that a kernel needs no more shared memory than it did.
//!
//! A block takes its granules as it starts, whoever has them, and never gives them back. The pool is larger than the shared memory
//! of a whole GPU, so the block that had them has nearly always ended. If not, it finds that it is no longer their owner, and
//! from then on counts those bytes as written. Its own marks there can only hide a finding.

use cudap_agent::shadow_header::GRANULE_LOST;
use cudap_agent::shadow_header::init_area::{GRANULE_BITS, GRANULES_AT, OWNERS_AT, UNWRITTEN};

use super::Layout;
use super::shadow::{self, AREA, BASE, LIMIT, SCRATCH};
use crate::control::note_shortfall;
use crate::editor::Editor;

/// The bit of an owner's word that is set while a block fills the granule. No other block can take it meanwhile.
const FILLING: u64 = 1;

/// Puts in `%cdix` the address of the word that names the owner of the shadow at `shadow`, and in `%cdiy` the block's name.
fn owner(shadow: &str) -> String {
    format!(
        "sub.u64 %cdix, {shadow}, {AREA}; sub.u64 %cdix, %cdix, {GRANULES_AT}; shr.u64 %cdix, %cdix, {GRANULE_BITS};
        mad.lo.u64 %cdix, %cdix, 8, {AREA}; add.u64 %cdix, %cdix, {OWNERS_AT}; {} shl.b64 %cdiy, %cdiy, 1;",
        shadow::block_number()
    )
}

/// Goes to `lost`, and says so in the header, unless the shadow at `shadow` is still the block's.
pub fn require_owner(shadow: &str, lost: &str) -> String {
    format!(
        "{} ld.global.u64 %cdix, [%cdix]; setp.eq.u64 %cdip, %cdix, %cdiy; @%cdip bra $cudap_owner; {} bra {lost}; $cudap_owner:",
        owner(shadow),
        note_shortfall(GRANULE_LOST)
    )
}

/// Has each block of `function` take its granules, if that is a kernel with shared memory.
pub fn claim(editor: &mut Editor, layout: Layout, function: usize) {
    let is_shared =
        || editor.statements_of(&editor.graph.reachable(&[function])).iter().any(|it| it.statement.has("shared"));
    if !(layout.follows_shared && editor.input.kernels.contains(&function) && is_shared()) {
        return;
    }
    let [next, taken, done] = [(); 3].map(|()| editor.label());
    let fill = (0..1 << GRANULE_BITS).step_by(16).map(|at| format!("st.global.v2.u64 [%cdis+{at}], {{%cdia, %cdia}};"));
    let code = format!(
        "{SCRATCH} .reg .b64 {AREA}, {BASE}; .reg .b32 {LIMIT}, %cdioffset, %cdistride; {} {} {}
        shl.b32 %cdioffset, %cdiw, {GRANULE_BITS}; mov.u32 %cdiw, %ntid.x; mov.u32 %cdiv, %ntid.y; mul.lo.u32 %cdiw, %cdiw, %cdiv;
        mov.u32 %cdiv, %ntid.z; mul.lo.u32 %cdiw, %cdiw, %cdiv; shl.b32 %cdistride, %cdiw, {GRANULE_BITS};
        {next}: setp.ge.u32 %cdip, %cdioffset, {LIMIT}; @%cdip bra {done};
        cvt.u64.u32 %cdis, %cdioffset; add.u64 %cdis, %cdis, {BASE}; {}
        atom.global.or.b64 %cdia, [%cdix], {FILLING}; and.b64 %cdia, %cdia, {FILLING}; setp.ne.u64 %cdip, %cdia, 0; @%cdip bra {taken};
        mov.u64 %cdia, {:#x}; {} membar.gl; st.global.u64 [%cdix], %cdiy;
        {taken}: add.u32 %cdioffset, %cdioffset, %cdistride; bra {next};
        {done}: bar.sync 0;",
        shadow::find_area(),
        shadow::find_block(),
        shadow::thread_number(),
        owner("%cdis"),
        u64::from_le_bytes([UNWRITTEN; 8]),
        String::from_iter(fill)
    );
    editor.at_entry(function, &code);
}
