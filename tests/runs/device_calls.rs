//! Calls of device functions in expressions. The expected values follow from the fixtures' sources.

use cudap_test_support::paths;
use serde_json::json;

use crate::device_conditions::{ON_GPU, breakpoint_info};
use crate::dumps::{open, open_file};
use crate::harness::{Platform, scenarios};
use crate::live_conditions::{start, stops};

scenarios! {
    both: a_condition_can_have_a_call;
    gpu: a_stop_in_a_variant_can_call_what_its_kernel_does_not, a_function_of_one_line_has_its_parameters;
    long: a_probe_computes_a_call_as_the_kernel_does;
}

#[track_caller]
fn assert_values(dump: &str, cases: &[(usize, &str, &str)]) {
    let mut client = open(dump);
    for (frame, expression, text) in cases {
        assert_eq!(client.value(*frame, expression), *text, "{expression}");
    }
}

#[test]
fn views_are_read_through_their_operators() {
    assert_values(
        "stencil_sanitizer",
        &[
            (1, "harmonic(1, 2) == 4 / 3.0", "true"),
            (1, "a.size()", "1048576"),
            (1, "block.thread_rank() * 1000 + block.size()", "224256"),
            (1, "a(i, j) == a.p[i * a.nx + j] && a(i, j) != a(0, 1)", "true"),
            (1, "&a(i, j + 2) - a.p", "1047554"),
            (1, "&a[5] - a.p", "5"),
            (1, "&out(1, 0) - out.p", "1024"),
            (1, "&(a)(0, 1) - a.p", "1"),
            (1, "A.k(i, j) == A.k.p[i * 1024] && A.face(i, j, -1, 0) == harmonic(A.k(i, j), A.k(i - 1, j))", "true"),
            (1, "at(i, j) == a(i, j) && at(-1, 0) == 0", "true"),
            (1, "sizeof a(1 / 0, 0)", "8"),
        ],
    );
}

#[test]
fn arguments_and_results_of_each_kind_are_passed() {
    assert_values(
        "types",
        &[
            (1, "crowded(t, false)", "149180"),
            (1, "crowded(-1.9, 0)", "-2820"),
            (1, "make_int4(t, -2, 'a', Blue)", "{x = 37, y = -2, z = 97, w = 7}"),
            (1, "make_float2(1, 2.5).y", "2.5"),
            (1, "__floats2half2_rn(0.5, t)", "{x = 0.5, y = 37}"),
            (1, "__low2float(halves)", "0.5"),
            (1, "std::move(threadIdx.x)", "37"),
            // There is one of these for `int *`, and one for `float *`.
            (1, "to_address(&quad.y) == in_local && *to_address(in_local) == -37", "true"),
            (1, "*to_address(large + 1048575 - t)", "37"),
            (1, "square.area()", "1369"),
            (1, "((Shape *)&square)->area()", "1369"),
        ],
    );
    assert_values(
        "values",
        &[
            (0, "at(1, false)", "1090"),
            (0, "this->at(5, false)", "10900"),
            (1, "ring.at(0, false)", "109"),
            (2, "ring.at(ring.at(0, false), false)", "1090"),
            (2, "__half2float(half) + __bfloat162float(brain)", "272.5"),
        ],
    );
    assert_values("objects", &[(0, "descend(2, 1.5, false)", "44"), (4, "descend(1000, 0, false)", "5510500")]);
}

#[test]
fn a_call_is_made_in_each_thread() {
    let mut client = open("types");
    assert!(client.value(1, "@warp crowded(t, false)").starts_with("4000*threadIdx.x + 1180;"));
    assert_eq!(client.value(1, "(@at(0; 3) square).area()"), "9");
    assert_eq!(client.value(1, "crowded(@at(0; 3) t, false)"), "13180");
    // This function reads `threadIdx.x`.
    assert_eq!(open("objects").value(0, "@at(0; 2, 1, 1) descend(1, 0, false)"), "13");
    let found = open("values").console("cuda find ring.at(1, false) == 1050");
    assert!(found.starts_with("1 thread matches") && found.contains("block (1,1,0) thread (1,1,0)"), "{found}");
}

#[test]
fn a_refusal_gives_its_reason() {
    let cases: [(_, _, &[_]); 5] = [
        (
            "values",
            2,
            &[
                ("atomicAdd(&visits, 1)", "outside its own frame"),
                ("atomicAdd(&tile[0][0], 1)", "would write to shared 0x400"),
                ("ring.at(1, true)", "`trap` stops the thread"),
                ("ring.at(1)", "that takes (int) was compiled. There is `physics::Ring<int, 3>::at(int, bool) const`"),
                ("ring.size(1)", "::size` was never compiled"),
                ("mine[0]", "`Particle::operator[]` was never compiled"),
                ("physics::pick(ring, 1, false)", "inlined everywhere"),
                ("survey(particles, factor, trap)", "is a kernel"),
                ("id(1)", "`int` cannot be called"),
            ],
        ),
        (
            "types",
            1,
            &[
                ("to_address(in_shared)", "that takes (short *)"),
                ("std::move(t)", "that takes (int)"),
                ("nanf(0)", "no debug information"),
                ("to_address(@at(0; 3) in_local)", "Only a number can be passed"),
                ("((Shape *)large)->area()", "no valid virtual table"),
                ("__nv_cvt_float_to_fp8(1, __NV_SATFINITE, __NV_E4M3)", "`cvt.rn.satfinite.e4m3x2.f32` cannot be"),
            ],
        ),
        ("objects", 0, &[("descend(-1, 0, false)", "the stack overflows")]),
        ("this_capture", 1, &[("body(1)", "is not in this dump")]),
        ("load_lineinfo", 0, &[("gather(1)", "built with nvcc -G")]),
    ];
    for (dump, frame, refusals) in cases {
        let mut client = open(dump);
        let id = client.frames()[frame]["id"].clone();
        for (expression, cause) in refusals {
            let error =
                client.request_error("evaluate", json!({"expression": expression, "frameId": id, "context": "watch"}));
            assert!(error.contains(cause), "{expression}: {error}");
        }
    }
}

/// No dump has a function that reads a variable or loops, so the PTX of one is overwritten.
#[test]
fn a_function_reads_the_variables_of_each_space_and_a_loop_has_a_bound() {
    const CODE: &str = "{\0.reg .pred %p; .reg .b32 %r, %s; .reg .b64 %a;
        ld.param.b32 %s, [_ZNK7physics4RingIiLi3EE2atEib_param_1]; setp.lt.s32 %p, %s, 0; L: @%p bra L;
        mov.u64 %a, kWeights; cvta.const.u64 %a, %a; ld.f32 %s, [%a+12]; cvt.rzi.s32.f32 %r, %s;
        ld.global.u32 %s, [launches]; mad.lo.s32 %r, %r, 10, %s; ld.u32 %s, [visits]; mad.lo.s32 %r, %r, 1000, %s;
        mov.u64 %a, scratch; cvta.shared.u64 %a, %a; ld.f32 %s, [%a+8]; cvt.rzi.s32.f32 %s, %s; mad.lo.s32 %r, %r, 10, %s;
        st.param.b32 [func_retval0], %r; ret;";
    let file = paths::unpacked_dump("values");
    let mut bytes = std::fs::read(&file).unwrap();
    let find = |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).position(|window| window == text);
    let mut at = 0;
    while let Some(header) = find(&bytes[at..], b"EE2atEib(\0") {
        let start = at + header + find(&bytes[at + header..], b"{").unwrap();
        at = start + find(&bytes[start..], b"$L__func_end").unwrap();
        bytes[start..at].fill(b' ');
        bytes[start..at][..CODE.len()].copy_from_slice(CODE.as_bytes());
    }
    std::fs::write(&file, bytes).unwrap();
    let mut client = open_file(file.path(), "exception");
    let expected = client.value(2, "(((int)kWeights[3] * 10 + launches) * 1000 + visits) * 10 + (int)scratch[2]");
    assert!(expected.starts_with("37") && expected.ends_with('5'), "{expected}");
    assert_eq!(client.value(0, "at(0, false)"), expected);
    client.assert_console_error("at(-1, false)", "has not ended after 1000000 instructions");
}

fn a_condition_can_have_a_call(platform: Platform) {
    let condition = json!({"condition": "blockIdx.x == 0 && weigh(value, 1) == weigh(41, 1)"});
    let mut client = start(platform, "wide_grid", "wide_grid.cu", "call", condition);
    assert_eq!(stops(&mut client, "threadIdx.x"), [("41".into(), 1)]);
}

fn a_stop_in_a_variant_can_call_what_its_kernel_does_not(platform: Platform) {
    let mut client = start(platform, "solver clean 1", "solver/kernels.cu", "cub", json!({"condition": "n == 5"}));
    client.stopped("breakpoint");
    for expression in
        ["harmonic(1, 2) == 4 / 3.0", "sizeof(Poisson<double>) == 24", "a[n] * b[n] == mine", "a(0, n) == a.p[5]"]
    {
        assert_eq!(client.value(0, expression), "true", "{expression}");
    }
}

/// Each case is tested at the line after its own. A probe that got another value would stop more warps, and a debugger
/// that did would stop more often.
fn a_probe_computes_a_call_as_the_kernel_does(platform: Platform) {
    let (mut client, path) = (platform.launch("pure_calls"), paths::source("pure_calls.cu"));
    let text = std::fs::read_to_string(&path).unwrap();
    let cases = text.lines().zip(2..).filter_map(|(line, next)| {
        let (declared, call) = line.strip_suffix(";  // @case")?.split_once(" = ")?;
        Some(json!({"line": next, "condition": format!("({call}) != {} || t == 70", declared.rsplit(' ').next()?)}))
    });
    let cases: Vec<_> = cases.collect();
    client.request("setBreakpoints", json!({"source": {"path": path}, "breakpoints": cases}));
    client.configured();
    assert_eq!(stops(&mut client, "t"), vec![("70".into(), 1); cases.len()]);
    let (info, _) = breakpoint_info(&mut client);
    assert_eq!([ON_GPU, "has tested 32 hits"].map(|it| info.matches(it).count()), [cases.len(); 2], "{info}");
    assert_eq!(client.output(&["stdout"]), "cudaSuccess, 31\n");
}

fn a_function_of_one_line_has_its_parameters(platform: Platform) {
    let condition = json!({"condition": "i == 3 && j == 5 && nx == 64 && threadIdx.y == 3 && threadIdx.x == 5"});
    let mut client = start(platform, "solver clean 1 64", "solver/cg.cuh", "view", condition);
    client.stopped("breakpoint");
    let (info, tested) = breakpoint_info(&mut client);
    assert!(info.contains(ON_GPU) && tested == 32, "{info}");
    assert_eq!([client.value(0, "p[i * nx + j]"), client.value(1, "a.nx + y")], ["3", "67"]);
    client.break_at("solver/cg.cuh", &[]);
    client.step("stepOut");
    assert_eq!(client.value(0, "a(y, x)"), "3");

    // The lambda has made its last use of `this` by the time of the access.
    let mut client = platform.launch_with_keys("solver overrun 1 64", json!({"memcheck": true}));
    client.configured();
    client.stopped("exception");
    assert_eq!(client.value(0, "y == a.ny && rows == 65"), "true");
}
