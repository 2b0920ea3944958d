//! What the interpreter does that a host has no equivalent of: warps, events, and its errors.

use cudap_ptx::interpreter::{Address, Block, Device, ErrorKind, Event, EventKind, Machine, Program};
use cudap_ptx::{Module, StateSpace};

const DECLARATIONS: &str = ".reg .pred %p, %q; .reg .b16 %h; .reg .b32 %t, %r, %s; .reg .b64 %a, %b;";

/// A kernel whose thread `%t` runs `code` and then stores `%r`, and a function that returns that.
fn program(code: &str) -> Program {
    let text = format!(
        ".global .align 16 .u32 out[64];\n.global .u32 word = 5;\n.shared .align 16 .u32 tile[64];
.entry kernel()\n{{\n{DECLARATIONS} mov.u32 %t, %tid.x;\n{code}
mov.u64 %a, out; mad.wide.u32 %a, %t, 4, %a; st.global.u32 [%a], %r;\n}}
.func (.param .b32 result) function()\n{{\n{DECLARATIONS}\n{code}\nst.param.b32 [result], %r;\n}}"
    );
    Program::new(vec![Module::parse(text)])
}

fn call(code: &str) -> Result<u32, ErrorKind> {
    let program = program(code);
    let result = program.call(&mut Device::new(&program), "function", &[], 100_000);
    result.map(|bytes| u32::from_le_bytes(bytes.try_into().unwrap())).map_err(|error| error.kind)
}

/// The results of 40 threads, and their events.
fn launch(code: &str) -> Result<(Vec<u32>, Vec<Event>), ErrorKind> {
    let program = program(code);
    let (mut device, mut block) = (Device::new(&program), Block::new(&program, "kernel", 40, 1000).unwrap());
    device.block_size = [40, 1, 1];
    let events = std::iter::from_fn(|| block.run(&mut device).transpose()).collect::<Result<_, _>>();
    let (out, mut bytes) = (Address { space: StateSpace::Global, offset: device.symbol("out").unwrap() }, [[0; 4]; 40]);
    device.read(0, out, bytes.as_flattened_mut()).unwrap();
    Ok((bytes.map(u32::from_le_bytes).into(), events.map_err(|error| error.kind)?))
}

#[track_caller]
fn each_thread_gets(code: &str, expected: impl Fn(u32) -> u32) {
    assert_eq!(launch(code).unwrap().0, (0..40).map(expected).collect::<Vec<_>>());
}

#[test]
fn instructions_that_c_cannot_express_follow_the_isa() {
    for (code, expected) in [
        ("add.sat.s32 %r, 0x7ffffff0, 99;", 0x7fff_ffff),
        ("cvt.sat.s8.s32 %r, -300;", -128i32 as u32),
        ("shl.b32 %r, 1, 32;", 0),
        ("shr.s32 %r, -8, 200;", u32::MAX),
        ("bfe.s32 %r, 0x80000000, 28, 8;", -8i32 as u32),
        ("bfe.u32 %r, 0xabcd, 4, 8;", 0xbc),
        ("bfi.b32 %r, 0xff, 0x12345678, 28, 8;", 0xf234_5678),
        ("bfind.s32 %r, -1;", u32::MAX),
        ("bmsk.clamp.b32 %r, 28, 40;", 0xf000_0000),
        ("bmsk.wrap.b32 %r, 33, 34;", 6),
        ("szext.wrap.s32 %r, 0x1a, 4;", -6i32 as u32),
        ("fns.b32 %r, 0xaaaaaaaa, 2, 3;", 7),
        ("fns.b32 %r, 0xaaaaaaaa, 2, -1;", 1),
        ("fns.b32 %r, 0xaaaaaaaa, 2, 0;", u32::MAX),
        ("prmt.b32 %r, 0x80, 0x7f, 0x0c84;", 0x8000_ff7f),
        ("lop3.b32 %r, 0xf0, 0xcc, 0xaa, 0x1a;", 0x1a),
        ("sub.cc.u32 %s, 1, 2; subc.u32 %r, 7, 3;", 3),
        ("mul.f32 %r, 0f7F800000, 0.0;", 0x7fff_ffff),
        ("min.f32 %r, 0f00000000, 0f80000000;", 0x8000_0000),
        ("cvt.rn.bf16x2.f32 %r, 1.0, 0f40018000;", 0x3f80_4002),
        ("setp.ltu.or.f32 %p|%q, 0f7FFFFFFF, 1.0, %p; selp.u32 %s, 2, 0, %q; selp.u32 %r, 1, %s, %p;", 1),
        (
            "atom.inc.u32 %s, [word], 5; atom.cas.b32 %s, [word], 0, 9; atom.dec.u32 %s, [word], 20; ld.u32 %r, [word];",
            8,
        ),
        ("red.add.f32 [word], 0f00000001; ld.u32 %r, [word];", 0),
        ("{ .reg .b32 %r; mov.u32 %r, 1; bra L; L: } { bra L; mov.u32 %r, 2; L: }", 0),
    ] {
        assert_eq!(call(code), Ok(expected), "{code}");
    }
}

#[test]
fn each_failure_has_its_own_error() {
    let global = |offset| Address { space: StateSpace::Global, offset };
    for (code, expected) in [
        ("dp4a.u32.u32 %r, 1, 2, 3;", ErrorKind::UnsupportedInstruction("dp4a.u32.u32".into())),
        ("max.relu.s32 %r, 1, 2;", ErrorKind::UnsupportedInstruction("max.relu.s32".into())),
        ("max.f32 %r, %r, %r, %r;", ErrorKind::UnsupportedInstruction("max.f32".into())),
        ("mov.u32 %r, 1 + 2;", ErrorKind::UnsupportedOperand("1 + 2".into())),
        ("mov.u32 %r, %clock;", ErrorKind::UnknownRegister("%clock".into())),
        ("call vprintf, ();", ErrorKind::UndefinedFunction("vprintf".into())),
        ("call function, (%r);", ErrorKind::BadArguments("function".into())),
        ("call %a, (), prototype;", ErrorKind::BadCallTarget(0)),
        ("ld.u32 %r, [%a+8];", ErrorKind::Read(global(8))),
        ("st.u32 [%a+8], 0;", ErrorKind::Write(global(8))),
        ("ld.v2.u32 {%r, %s}, [%a+4];", ErrorKind::Misaligned(global(4))),
        ("activemask.b32 %r;", ErrorKind::NeedsOtherThreads("activemask.b32".into())),
        ("mbarrier.init.shared.b64 [tile], 1;", ErrorKind::NeedsOtherThreads("mbarrier.init.shared.b64".into())),
        ("trap;", ErrorKind::Stopped("trap".into())),
        ("call function, ();", ErrorKind::StackOverflow),
        ("L: bra L;", ErrorKind::StepLimit(100_000)),
    ] {
        assert_eq!(call(code), Err(expected), "{code}");
    }
    assert_eq!(call("@%p dp4a.u32.u32 %r, 1, 2, 3;"), Ok(0));
    assert_eq!(launch("L: bra L;"), Err(ErrorKind::StepLimit(1000)));
    assert_eq!(launch("setp.eq.u32 %p, %t, 3; @%p bar.warp.sync -1; bar.sync 0;"), Err(ErrorKind::Deadlock));
}

#[test]
fn lanes_diverge_and_meet_again() {
    let odd = "and.b32 %s, %t, 1; setp.eq.u32 %p, %s, 0; @%p bra L; activemask.b32 %r; L:";
    let warp = |thread| if thread < 32 { u32::MAX } else { 0xff };
    each_thread_gets(odd, |thread| (warp(thread) & 0xaaaa_aaaa) * (thread % 2));
    each_thread_gets(&format!("{odd} activemask.b32 %r;"), warp);
    each_thread_gets(
        "and.b32 %s, %t, 3; L: sub.s32 %s, %s, 1; setp.gt.s32 %p, %s, 0; @%p bra L; activemask.b32 %r;",
        warp,
    );
}

#[test]
fn collectives_wait_for_the_lanes_of_their_mask() {
    let both_sides = "setp.lt.u32 %p, %t, 3; @%p bra L; vote.sync.ballot.b32 %r, %p, -1; bra M;
        L: vote.sync.ballot.b32 %r, %p, -1; M:";
    each_thread_gets(both_sides, |thread| if thread < 32 { 7 } else { 0 });
    each_thread_gets("shfl.sync.bfly.b32 %r, %t, 1, 31, -1;", |thread| thread ^ 1);
    each_thread_gets("shfl.sync.up.b32 %r|%p, %t, 2, 0x1800, -1;", |it| if it % 8 < 2 { it } else { it - 2 });
    each_thread_gets("shr.u32 %s, %t, 2; match.any.sync.b32 %r, %s, -1;", |thread| 15 << (thread % 32 / 4 * 4));
    each_thread_gets("elect.sync _|%p, -1; selp.u32 %r, 1, 0, %p;", |thread| (thread % 32 == 0).into());
    each_thread_gets("shfl.sync.idx.b32 %r, %t, 1, 31, 3;", |it| if it % 32 < 2 { it | 1 } else { u32::MAX });
    each_thread_gets("redux.sync.add.u32 %r, %t, -1;", |it| if it < 32 { (0..32).sum() } else { (32..40).sum() });
}

#[test]
fn a_barrier_orders_the_warps_of_a_block() {
    let reverse = "mov.u32 %s, tile; mad.lo.u32 %r, %t, 4, %s; st.shared.u32 [%r], %t; bar.sync 0;
        mad.lo.s32 %r, %t, -4, %s; ld.shared.u32 %r, [%r+156];";
    each_thread_gets(reverse, |thread| 39 - thread);
}

#[test]
fn barriers_count_warps_and_combine_predicates() {
    each_thread_gets("setp.lt.u32 %p, %t, 35; bar.red.popc.u32 %r, 0, !%p;", |_| 5);
    each_thread_gets("setp.lt.u32 %p, %t, 35; bar.red.and.pred %q, 3, 64, %p; selp.u32 %r, 1, 2, %q;", |_| 2);
    each_thread_gets("setp.lt.u32 %p, %t, 35; bar.red.popc.u32 %r, 1, 32, %p;", |it| if it < 32 { 32 } else { 3 });
    let handed_over =
        "setp.lt.u32 %p, %t, 32; @%p bar.sync 1, 64; @!%p st.u32 [tile], 9; @!%p bar.arrive 1, 64; ld.u32 %r, [tile];";
    each_thread_gets(handed_over, |_| 9);
}

#[test]
fn an_mbarrier_completes_with_its_arrivals_and_its_bytes() {
    let test = "mbarrier.try_wait.parity.shared.b64 %p, [tile], 0; selp.u32 %s, 1, 0, %p; mad.lo.u32 %r, %r, 10, %s;";
    let code = format!(
        "mbarrier.init.shared.b64 [tile], 3; mov.u32 %r, 7; mbarrier.arrive.shared.b64 %b, [tile], 2; {test}
        mbarrier.arrive.expect_tx.shared.b64 _, [tile], 16; {test}
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile+16], [out], 16, [tile]; {test}
        mbarrier.test_wait.shared.b64 %p, [tile], %b; @!%p trap;"
    );
    each_thread_gets(&format!("setp.ne.u32 %p, %t, 0; @%p exit; {code}"), |thread| if thread == 0 { 7001 } else { 0 });
}

#[test]
fn an_asynchronous_copy_fills_up_with_zeros() {
    let copy = |rest| {
        format!(
            "st.u32 [word], -1; cp.async.ca.shared.global [tile], [word], 4{rest}; cp.async.wait_all; ld.u32 %r, [tile];"
        )
    };
    each_thread_gets(&copy(""), |_| u32::MAX);
    each_thread_gets(&copy(", 3"), |_| 0xff_ffff);
    each_thread_gets(&copy(", !%p"), |_| 0);
}

#[test]
fn a_matrix_is_spread_over_the_lanes() {
    let rows = "setp.ge.u32 %p, %t, 32; @%p exit; mov.u32 %s, tile; mad.lo.u32 %s, %t, 16, %s; mad.lo.u32 %r, %t, 0x20002, 0x10000;
        stmatrix.sync.aligned.m8n8.x1.shared.b16 [%s], {%r};";
    let in_warp = |value: fn(u32) -> u32| move |thread| if thread < 32 { value(thread) } else { 0 };
    each_thread_gets(&format!("{rows} ld.u32 %r, [tile+20];"), in_warp(|_| 11 << 16 | 10));
    let transposed = format!("{rows} ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {{%r}}, [%s];");
    each_thread_gets(&transposed, in_warp(|lane| (lane % 4 * 16 + lane / 4) * 0x10001 + (8 << 16)));
}

#[test]
fn events_have_their_threads_and_a_trap_ends_the_block() {
    let (results, events) = launch("setp.gt.u32 %p, %t, 29; @%p pmevent 3; mov.u32 %r, 1;\n@%p brkpt; trap;").unwrap();
    let event =
        |kind, threads: std::ops::Range<u32>, line| Event { kind, threads: threads.collect(), lines: vec![line] };
    assert_eq!(
        events,
        [
            event(EventKind::Monitor(3), 30..32, 6),
            event(EventKind::Breakpoint, 30..32, 7),
            event(EventKind::Trap, 0..32, 7)
        ]
    );
    assert_eq!(results, [0; 40]);
}
