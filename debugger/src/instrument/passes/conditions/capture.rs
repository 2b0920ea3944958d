//! The code by which a warp that is to stand in a probe copies its variables to the
//! [capture buffer](crate::backend::Captures).
//!
//! The warp claims its slot, fills it, and frees it before it leaves the probe or starts it again. It copies nothing if
//! there is no buffer, or if the slot is another's. The register `tag` has the address of the slot's tag meanwhile, or
//! else 0.
//!
//! All lanes run every instruction, so the warp is never split. There is neither a volatile load nor an atomic with a
//! result, since for those ptxas puts a `YIELD` at the start of the probe.

use cudap_ptx::analysis::Object;
use cudap_ptx::{Function, Module};

use super::plan::ProbePlan;
use crate::backend::captures::layout::*;
use crate::ids::{ImageAddr, SiteId};
use crate::instrument::output::put;
use crate::instrument::source::Source;
use crate::symbols::PtxLocation;

/// A trap halts its SM, and with it the warps that are about to come or are still copying. So a warp waits before its
/// stop for this many nanoseconds, and on to the next multiple of that, at which the others go on too.
const GATHERING: u32 = 1 << 17;

/// The array that a probe which can interpret adds to its function's frame.
pub(super) const PASSED: &str = "__cudap_passed";

/// What one probe captures.
#[derive(Clone, Default)]
pub(super) struct Capture {
    /// Each with the code that stores it at `{at}`.
    columns: Vec<(Column, String)>,
    /// Before sm_80, ptxas adds a `YIELD` to the loop that waits for other warps.
    can_gather: bool,
}

/// The array of a function's own variables, if it can be read word by word.
fn frame_array(ptx: &Module, function: &Function) -> Option<(String, u64)> {
    ptx.declarations(function, ".local").find_map(|line| {
        let array = Object::declared(line).filter(Object::is_frame)?;
        let alignment: u64 = line.split_whitespace().skip_while(|word| *word != ".align").nth(1)?.parse().ok()?;
        (alignment >= 4).then_some((array.symbol, array.size?))
    })
}

fn register_columns(ptx: &Module, function: &Function, register: &str) -> Option<Vec<(Column, String)>> {
    let name = register.strip_prefix('%').filter(|name| name.len() <= Column::MAX_NAME)?;
    let column = |piece, size, code: String| (Column::Register { name: name.into(), piece, size }, code);
    let half = |word| format!("mov.b64 {{%cdcx, %cdcy}}, {register}; st.global.b32 {{at}}, {word};");
    Some(match ptx.register_type(function, register)? {
        "pred" => vec![column(0, 4, format!("selp.u32 %cdcx, 1, 0, {register}; st.global.b32 {{at}}, %cdcx;"))],
        "b16" | "u16" | "s16" | "f16" => vec![column(0, 2, format!("st.global.b16 {{at}}, {register};"))],
        "b32" | "u32" | "s32" | "f32" => vec![column(0, 4, format!("st.global.b32 {{at}}, {register};"))],
        "b64" | "u64" | "s64" | "f64" => vec![column(0, 4, half("%cdcx")), column(1, 4, half("%cdcy"))],
        _ => return None,
    })
}

impl Capture {
    /// As many as fit of the variables at `at`: those in registers, the nearest first, and then those on the stack, the
    /// smallest first. The function must have the array [`PASSED`].
    pub fn at(source: &Source, at: ImageAddr) -> Self {
        let (symbols, ptx) = (&source.symbols, &source.ptx);
        let mut capture = Self { columns: Vec::new(), can_gather: symbols.cubin().arch() >= 80 };
        let Some((function, _)) = source.ptx_line_of(at) else { return capture };
        let frames = (0..symbols.inline_frames(at).len()).rev();
        let variables = frames.flat_map(|depth| symbols.frame_variables(at, depth).into_iter().rev());
        let (mut registers, mut on_stack) = (Vec::new(), Vec::new());
        for variable in variables {
            match variable.ptx_location(symbols, at) {
                Some(PtxLocation::Register(name)) => registers.extend(register_columns(ptx, function, &name)),
                Some(PtxLocation::Stack(offset)) => on_stack.push(offset..offset.saturating_add(variable.ty.size)),
                _ => {}
            }
        }
        // `alloca` moves the stack pointer away from the frame.
        let has_fixed_frame = !ptx.mentions(function, "alloca");
        let array = frame_array(ptx, function).filter(|_| has_fixed_frame);
        if has_fixed_frame && !(registers.is_empty() && on_stack.is_empty()) {
            let name = array.as_ref().map_or(PASSED, |(name, _)| name);
            let code = format!("mov.u64 %cdcv, {name}; cvt.u32.u64 %cdcx, %cdcv; st.global.b32 {{at}}, %cdcx;");
            capture.add(vec![(Column::Frame, code)]);
        }
        registers.into_iter().for_each(|columns| capture.add(columns));
        let Some((name, size)) = array else { return capture };
        on_stack.retain(|bytes| bytes.end <= size / 4 * 4 && bytes.end - bytes.start <= 4 * COLUMNS);
        on_stack.sort_by_key(|bytes| bytes.end - bytes.start);
        for bytes in on_stack {
            let word = |offset| {
                let code = format!("ld.local.b32 %cdcx, [{name}+{offset}]; st.global.b32 {{at}}, %cdcx;");
                Some((Column::Stack(u32::try_from(offset).ok()?), code))
            };
            capture.add((bytes.start / 4 * 4..bytes.end).step_by(4).filter_map(word).collect());
        }
        capture
    }

    /// Adds the columns of one variable, if all of them fit.
    fn add(&mut self, mut columns: Vec<(Column, String)>) {
        columns.retain(|column| !self.columns.contains(column));
        if self.columns.len() + columns.len() <= COLUMNS as usize {
            self.columns.extend(columns);
        }
    }

    /// `code` as a block with registers of its own, which it can leave for `$cudap_done`. It is nothing at all in a probe
    /// that has no variables.
    fn block(&self, code: &str) -> String {
        let registers = ".reg .pred %cdcp; .reg .b32 %cdcx, %cdcy, %cdcz; .reg .b64 %cdcu, %cdcv;";
        if self.columns.is_empty() { String::new() } else { format!("{{ {registers}\n{code}\n$cudap_done: }}\n") }
    }

    /// Captures in the first turn of a loop that counts its turns in `%cdpm`.
    pub fn store_at_first_turn(&self, probe: SiteId, tag: &str) -> String {
        self.block(&format!("setp.ne.u32 %cdcp, %cdpm, 0; @%cdcp bra.uni $cudap_done;\n{}", self.store(probe, tag)))
    }

    /// Captures if the word at one of two addresses is not 0.
    pub fn store_if_set(&self, probe: SiteId, tag: &str, [one, other]: &[String; 2]) -> String {
        self.block(&format!(
            "mov.u64 {tag}, 0; ld.global.u32 %cdcx, [{one}]; ld.global.u32 %cdcy, [{other}]; or.b32 %cdcx, %cdcx, %cdcy;
setp.eq.u32 %cdcp, %cdcx, 0; @%cdcp bra.uni $cudap_done;
{}",
            self.store(probe, tag)
        ))
    }

    /// Claims the warp's slot for the lanes `%cdpk` and fills it. Each lane counts itself in, and the slot is theirs if
    /// the count then has no others.
    fn store(&self, SiteId(probe): SiteId, tag: &str) -> String {
        let mut stores = String::new();
        for (number, (_, code)) in (0..).zip(&self.columns) {
            put!(stores, "{}", code.replace("{at}", &format!("[%cdcu+{}]", column_at(number) - column_at(0))));
        }
        format!(
            "ld.global.u64 {tag}, [{VARIABLE}]; setp.eq.u64 %cdcp, {tag}, 0; @%cdcp bra.uni $cudap_done;
mov.u32 %cdcx, %ctaid.z; mov.u32 %cdcy, %nctaid.y; mov.u32 %cdcz, %ctaid.y; mad.lo.u32 %cdcx, %cdcx, %cdcy, %cdcz;
mov.u32 %cdcy, %nctaid.x; mov.u32 %cdcz, %ctaid.x; cvt.u64.u32 %cdcv, %cdcz; mad.wide.u32 %cdcv, %cdcx, %cdcy, %cdcv;
mov.u32 %cdcx, %ntid.x; mov.u32 %cdcy, %ntid.y; mul.lo.u32 %cdcx, %cdcx, %cdcy; mov.u32 %cdcy, %ntid.z;
mad.lo.u32 %cdcx, %cdcx, %cdcy, 31; shr.u32 %cdcx, %cdcx, 5; cvt.u64.u32 %cdcu, %cdcx; mul.lo.u64 %cdcv, %cdcv, %cdcu;
mov.u32 %cdcx, %tid.z; mov.u32 %cdcy, %ntid.y; mov.u32 %cdcz, %tid.y; mad.lo.u32 %cdcx, %cdcx, %cdcy, %cdcz;
mov.u32 %cdcy, %ntid.x; mov.u32 %cdcz, %tid.x; mad.lo.u32 %cdcx, %cdcx, %cdcy, %cdcz; shr.u32 %cdcx, %cdcx, 5;
cvt.u64.u32 %cdcu, %cdcx; add.u64 %cdcv, %cdcv, %cdcu;
mov.u64 %cdcu, %gridid; cvt.u32.u64 %cdcx, %cdcu; cvt.u32.u64 %cdcy, %cdcv; mad.lo.u32 %cdcz, %cdcx, {GRID_STRIDE}, %cdcy;
and.b32 %cdcz, %cdcz, {}; mad.wide.u32 {tag}, %cdcz, {TAG_SIZE}, {tag};
red.global.add.u32 [{tag}+{COUNT_AT}], 1; membar.gl; ld.global.u32 %cdcx, [{tag}+{COUNT_AT}];
popc.b32 %cdcy, %cdpk; setp.eq.u32 %cdcp, %cdcx, %cdcy; vote.sync.all.pred %cdcp, %cdcp, %cdpk; @%cdcp bra.uni $cudap_claimed;
red.global.add.s32 [{tag}+{COUNT_AT}], -1; mov.u64 {tag}, 0; bra.uni $cudap_done;
$cudap_claimed:
st.global.u64 [{tag}+{GRID_AT}], %cdcu; st.global.u64 [{tag}+{WARP_AT}], %cdcv; st.global.u32 [{tag}+{PROBE_AT}], {probe};
mov.u32 %cdcx, %laneid; mad.lo.u32 %cdcx, %cdcx, 4, {}; mad.lo.u32 %cdcx, %cdcz, {}, %cdcx;
cvt.u64.u32 %cdcu, %cdcx; add.u64 %cdcu, %cdcu, {tag};
{stores}st.global.u32 [{tag}+{LANES_AT}], %cdpk;",
            SLOTS - 1,
            column_at(0),
            ROW_SIZE - TAG_SIZE,
        )
    }

    /// Has a warp that holds a slot wait for the others, for at most twice [`GATHERING`].
    pub fn gather(&self, tag: &str) -> String {
        if !self.can_gather {
            return String::new();
        }
        self.block(&format!(
            "setp.eq.u64 %cdcp, {tag}, 0; @%cdcp bra.uni $cudap_done;
mov.u32 %cdcx, %globaltimer_lo; and.b32 %cdcx, %cdcx, {:#x};
$cudap_gather:
mov.u32 %cdcy, %globaltimer_lo; sub.u32 %cdcy, %cdcy, %cdcx; setp.lt.u32 %cdcp, %cdcy, {};
vote.sync.all.pred %cdcp, %cdcp, %cdpk; @%cdcp bra.uni $cudap_gather;",
            GATHERING.wrapping_neg(),
            2 * GATHERING
        ))
    }

    /// Frees the slot, if the warp holds it. The fence keeps its stores from landing on those of the next warp.
    pub fn free(&self, tag: &str) -> String {
        self.block(&format!(
            "setp.eq.u64 %cdcp, {tag}, 0; @%cdcp bra.uni $cudap_done;
st.global.u32 [{tag}+{LANES_AT}], 0; st.global.u32 [{tag}+{STALE_AT}], 0; membar.gl; red.global.add.s32 [{tag}+{COUNT_AT}], -1;"
        ))
    }
}

/// The variable that asks for the buffer and describes the columns, if any probe has some.
pub(super) fn declaration(plan: &ProbePlan) -> Option<String> {
    plan.probes.iter().find(|probe| !probe.capture.columns.is_empty())?;
    let described = plan.probes.iter().flat_map(|probe| {
        let own = probe.capture.columns.iter().map(|(column, _)| column.encode());
        own.chain(std::iter::repeat(0)).take(COLUMNS as usize)
    });
    let words: Vec<_> = [0].into_iter().chain(described).map(|word| word.to_string()).collect();
    Some(format!(".global .align 8 .u64 {VARIABLE}[{}] = {{{}}};\n", words.len(), words.join(",")))
}
