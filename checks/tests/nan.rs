//! The check for the first NaN, on PTX that nvcc does not give the emulator: Triton's style, and matrix products.

use cudap_checks::{Check, Format, Input, Making, NotFinite, REPORT_ROUTINE, SITE_SHIFT, Violation, instrument};
use cudap_ptx::analysis::CallGraph;
use cudap_ptx::interpreter::{Address, Block, Device, Machine, Program};
use cudap_ptx::{Module, Rewriter, StateSpace};

/// Each lane's two inputs, and then room for its results and for one report.
const INPUTS: u64 = 0x10000;
const RESULTS: u64 = INPUTS + 0x1000;
const REPORT: u64 = RESULTS + 0x1000;
const MMA: &str = "mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%r10, %r11, %r12, %r13}, {%r3, %r4}, {%r2}, {%r5, %r5, %r5, %r5};";

/// What [`MMA`] does, which the interpreter does not know.
fn product() -> String {
    let term = |k: u32| {
        format!(
            "and.b32 %w, %lane, 28; add.u32 %w, %w, {k}; shfl.sync.idx.b32 %a, %r3, %w, 31, -1; shfl.sync.idx.b32 %b, %r4, %w, 31, -1;
             and.b32 %w, %lane, 3; mad.lo.u32 %w, %w, 8, {k}; shfl.sync.idx.b32 %c, %r2, %w, 31, -1;
             add.u32 %w, %w, 4; shfl.sync.idx.b32 %d, %r2, %w, 31, -1;
             fma.rn.f32 %r10, %a, %c, %r10; fma.rn.f32 %r11, %a, %d, %r11; fma.rn.f32 %r12, %b, %c, %r12; fma.rn.f32 %r13, %b, %d, %r13;"
        )
    };
    let start = String::from_iter((10..14).map(|result| format!("mov.b32 %r{result}, %r5; ")));
    format!("{{ .reg .b32 %w, %a, %b, %c, %d; {start} {} }}", String::from_iter((0..4).map(term)))
}

/// Runs `lines` in one warp, and gives the lane that reports with what it has found. `%r1` and `%r2` are 1, but `inputs` in
/// lane 5. `%rd1` is where a lane stores.
fn run(lines: &[&str], inputs: [f32; 2]) -> Option<(u32, NotFinite)> {
    let body = String::from_iter((1..).zip(lines).map(|(line, code)| format!(".loc 1 {line} 0\n{code}\n")));
    let module = Module::parse(format!(
        ".version 8.7\n.target sm_80\n.address_size 64\n.entry k()\n{{
         .reg .pred %p<4>; .reg .b16 %rs<4>; .reg .b32 %lane, %r<20>; .reg .b64 %rd<4>;
         mov.u32 %lane, %laneid; mad.wide.u32 %rd1, %lane, 16, {RESULTS}; mad.wide.u32 %rd2, %lane, 8, {INPUTS};
         ld.global.v2.b32 {{ %r1, %r2 }}, [ %rd2 + 0 ];\n{body}ret;\n}}\n.file 1 \"k.py\"\n"
    ));
    let (graph, mut rewriter) = (&CallGraph::of(&module), Rewriter::new(&module));
    rewriter.declare(format!(
        ".func {REPORT_ROUTINE}(.param .b64 a, .param .b64 b, .param .b64 c, .param .b32 size, .param .b32 site)\n{{
         .reg .pred %p; .reg .b32 %w; .reg .b64 %at, %x; mov.u64 %at, {REPORT}; mov.u32 %w, %laneid; add.u32 %w, %w, 1;
         atom.global.cas.b32 %w, [%at+32], 0, %w; setp.ne.u32 %p, %w, 0; @%p ret;
         ld.param.b64 %x, [a]; st.global.u64 [%at], %x; ld.param.b64 %x, [b]; st.global.u64 [%at+8], %x;
         ld.param.b64 %x, [c]; st.global.u64 [%at+16], %x; ld.param.b32 %w, [site]; st.global.u32 [%at+24], %w; ret;\n}}\n"
    ));
    let input = Input {
        graph,
        sections: graph.module,
        kernels: &[0],
        checks: &[Check::Nan],
        is_library: &|_| false,
        routine_loc: "",
    };
    let plan = instrument(&input, &mut rewriter);
    let program = Program::new(vec![Module::parse(rewriter.print_compact().replace(MMA, &product()))]);
    let (mut device, global) = (Device::new(&program), |offset| Address { space: StateSpace::Global, offset });
    device.block_size = [32, 1, 1];
    device.map(INPUTS..REPORT + 40);
    let all = (0..32).flat_map(|lane| if lane == 5 { inputs } else { [1.0; 2] }).flat_map(f32::to_le_bytes);
    device.write(0, global(INPUTS), &Vec::from_iter(all)).unwrap();
    assert_eq!(Block::new(&program, "k", 32, 1_000_000).unwrap().run(&mut device), Ok(None));
    let [a, b, c, site, lane] = [0, 8, 16, 24, 32].map(|offset| {
        let mut bytes = [0; 8];
        device.read(0, global(REPORT + offset), &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    });
    let lane = lane.checked_sub(1)? as u32;
    let Some(Violation::NotFinite(found)) = plan.violation(site as u32 >> SITE_SHIFT, [a, b, c]) else { panic!() };
    Some((lane, found))
}

/// The lane that stores, the line, and the operation.
fn origin(found: Option<(u32, NotFinite)>) -> Option<(u32, u32, String)> {
    found.map(|(lane, found)| (lane, found.place.unwrap().line, found.making.unwrap().operation))
}

#[test]
fn a_store_or_an_operation_counts_only_under_its_predicate() {
    let kernel = |test: &str, inputs| {
        let divide = "mov.b32 %r3, %r1; @!%p1 div.full.f32 %r3, %r1, %r2;";
        run(&[test, divide, "@%p2 st.global.v2.b32 [ %rd1 + 0 ], { %r2, %r3 };"], inputs)
    };
    let making = Making { operation: "div".into(), format: Format::F32, operands: vec![0.0, 0.0], lane: 5 };
    let found = kernel("setp.eq.u32 %p1, %lane, 4; setp.lt.u32 %p2, %lane, 6;", [0.0, 0.0]).unwrap();
    assert_eq!((found.0, found.1.making), (5, Some(making)));
    assert_eq!(kernel("setp.eq.u32 %p1, %lane, 4; setp.lt.u32 %p2, %lane, 5;", [0.0, 0.0]), None);
    assert_eq!(kernel("setp.eq.u32 %p1, %lane, 5; setp.lt.u32 %p2, %lane, 6;", [f32::NAN, 0.0]), None);
}

#[test]
fn a_number_that_is_cut_to_its_upper_half_is_followed() {
    let lines = ["div.full.f32 %r3, %r1, %r2;", "mov.b32 {%rs1, %rs2}, %r3;", "st.global.b16 [%rd1], %rs2;"];
    assert_eq!(origin(run(&lines, [0.0, 0.0])), Some((5, 1, "div".into())));
}

#[test]
fn each_mode_of_a_shuffle_takes_it_to_its_lane() {
    for (shuffle, lane) in
        [("up.b32 %r4, %r3, 2, 0", 7), ("down.b32 %r4, %r3, 2, 31", 3), ("bfly.b32 %r4, %r3, 16, 31", 21)]
    {
        let lines = ["div.rn.f32 %r3, %r1, %r2;", &format!("shfl.sync.{shuffle}, -1;"), "st.global.b32 [%rd1], %r4;"];
        assert_eq!(origin(run(&lines, [0.0, 0.0])), Some((lane, 1, "div".into())), "{shuffle}");
    }
    // In groups of 4 lanes, lane 5 is the second of its own.
    let lines =
        ["div.rn.f32 %r3, %r1, %r2;", "shfl.sync.idx.b32 %r4, %r3, 1, 0x1c1f, -1;", "st.global.b32 [%rd1], %r4;"];
    assert_eq!(origin(run(&lines, [0.0, 0.0])), Some((4, 1, "div".into())));
}

#[test]
fn a_matrix_product_makes_a_nan_only_if_no_lane_has_given_it_one() {
    let kernel = |first: &str, inputs| {
        let store = "st.global.v4.b32 [%rd1], {%r10, %r11, %r12, %r13};";
        origin(run(&[first, "mov.b32 %r4, 0; mov.b32 %r5, 0;", MMA, store], inputs))
    };
    // Lane 5 has a part of row 1 and of column 1, whose results lanes 4 to 7 and each fourth lane get.
    assert_eq!(kernel("mov.b32 %r3, %r1;", [1.0, f32::INFINITY]), Some((0, 3, "mma".into())));
    assert_eq!(kernel("mov.b32 %r3, %r1;", [f32::NAN, 1.0]), None);
    assert_eq!(kernel("div.rn.f32 %r3, %r1, %r2;", [0.0, 0.0]), Some((4, 1, "div".into())));
    assert_eq!(kernel("div.rn.f32 %r3, %r1, %r2;", [3.0, 2.0]), None);
}

#[test]
fn a_product_that_may_be_fused_has_its_own_line() {
    let lines = ["mul.f32 %r3, %r1, %r2;", "bra $on; $on:", "add.f32 %r4, %r3, %r1;", "st.global.b32 [%rd1], %r4;"];
    assert_eq!(origin(run(&lines, [0.0, f32::INFINITY])), Some((5, 1, "mul".into())));
    assert_eq!(origin(run(&lines, [f32::INFINITY, -1.0])), Some((5, 3, "add".into())));
}

/// A kernel that makes `count` NaNs, each on a line and in a run of its own, and then stores them from the one with the number `first`.
fn many(count: u32, first: u32) -> Option<(u32, NotFinite)> {
    let make = (0..count).map(|it| format!(".reg .b32 %n{it}; div.rn.f32 %n{it}, %r1, %r2; bra $on{it}; $on{it}:"));
    let store = (first..count).chain(0..first).map(|it| format!("st.global.b32 [%rd1], %n{it};"));
    let lines = Vec::from_iter(make.chain(store));
    run(&Vec::from_iter(lines.iter().map(String::as_str)), [0.0, 0.0])
}

#[test]
fn a_thread_with_many_nans_keeps_the_lines_of_the_last_and_some_operands() {
    let kept = |found: Option<(u32, NotFinite)>| found.map(|(_, it)| (it.place.unwrap().line, it.making.is_some()));
    assert_eq!(kept(many(40, 2)), Some((3, true)));
    assert_eq!(kept(many(40, 20)), Some((21, false)));
    assert_eq!(kept(many(40, 39)), Some((40, true)));
    assert_eq!(kept(many(70, 0)), Some((7, false)));
}
