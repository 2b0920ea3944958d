//! From a rule to its lines, through a probe that runs in the PTX interpreter.

use std::path::Path;

use cudap_agent::ring::UNITS;

use super::{Breakpoints, Group, Request, Rule};
use crate::instrument::passes::tests::simulation::*;
use crate::task::NoProgress;

struct Run {
    breakpoints: Breakpoints,
    simulation: Simulation,
}

fn with_rule(line: u32, [condition, hits, log]: [&str; 3]) -> Breakpoints {
    let (mut breakpoints, path) = (Breakpoints::default(), Path::new("fixtures/programs/instrumented.cu"));
    let rule = Rule::new(Some(condition.into()), Some(hits.into()), Some(log.into()));
    breakpoints.replace(
        &Group::File(path.into()),
        vec![(Request::Line { path: path.into(), line }, rule)],
        &NoProgress,
    );
    breakpoints
}

impl Run {
    /// A rule is a condition, a hit count and a message.
    fn new(build: &str, mark: &str, rule: [&str; 3]) -> Self {
        let mut breakpoints = with_rule(marked(mark), rule);
        let mut simulation = Simulation::load_with(build, Setup::default(), |source| {
            breakpoints.probe_requests(source, &[&breakpoints.all[0]], true).pop_first()
        });
        simulation.set_compiled();
        simulation.map_ring();
        let descriptor = breakpoints.spare_ring(0).unwrap();
        breakpoints.use_ring(descriptor);
        Self { breakpoints, simulation }
    }

    /// The lines of one launch, and the threads that have stopped.
    fn launch(&mut self) -> (Vec<String>, Vec<u32>) {
        let outcome = self.simulation.launch(Arguments::default());
        assert!(outcome.results == expected_results());
        self.simulation.copy_ring(&self.breakpoints.rings.borrow().used[0]);
        self.breakpoints.read_records(false);
        (self.breakpoints.take_log(), outcome.stopped)
    }
}

fn who(i: u32) -> String {
    format!("block ({},0,0) thread ({},0,0)", i / 64, i % 64)
}

fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}

#[test]
fn a_log_point_prints_each_thread_that_passes_with_no_stop() {
    let mut run = Run::new(DEBUG, "branch", ["i % 5 == 0", "", "{{{-i}}} {i,x} {value} {t > 9} {in[i] * 2.0}"]);
    let line = |i: u32| {
        let value = i as f32 / 4.0;
        format!("{}: {{{}}} {i:#x} {value} {} {}", who(i), -(i as i32), i % 64 > 9, 2.0 * value)
    };
    for _ in 0..2 {
        let (lines, stopped) = run.launch();
        assert_eq!(sorted(lines), sorted(threads_where(|i| i % 5 == 0 && i % 4 != 1).into_iter().map(line)));
        assert!(stopped.is_empty());
    }
    let (lines, stopped) = Run::new(OPTIMISED, "store", ["", "", "{threadIdx.x}"]).launch();
    assert_eq!((sorted(lines), stopped), (sorted((0..THREADS).map(|i| format!("{}: {}", who(i), i % 64))), vec![]));
}

#[test]
fn a_warp_with_a_doubt_stops_and_records_nothing() {
    let (lines, stopped) = Run::new(DEBUG, "store", ["t % 32 < 8", "", "{100 / (i - 70)} {1 / (i - 20)}"]).launch();
    assert_eq!(stopped, threads_where(|i| i / 32 == 2));
    assert_eq!(lines.len(), 24);
    assert!(lines.contains(&format!("{}: -2 0", who(32))), "{lines:?}");
}

#[test]
fn lines_past_the_limit_are_counted() {
    let mut run = Run::new(DEBUG, "store", ["", "", "here"]);
    assert_eq!((0..9).map(|_| run.launch().0.len()).sum::<usize>(), 1000);
    run.breakpoints.close_log();
    assert!(run.breakpoints.take_log()[0].contains("left out 152 more lines"));
}

#[test]
fn each_thread_counts_its_own_hits() {
    let (lines, stopped) = Run::new(DEBUG, "loop", ["i < 2 && k > 0", "%3", "{k}"]).launch();
    let expected = [3, 6].into_iter().flat_map(|k| [0, 1].map(|i| format!("{}: {k}", who(i))));
    assert_eq!((lines, stopped), (expected.collect(), vec![]));

    let mut run = Run::new(DEBUG, "loop", ["i == 70 || i == 71 && k > 2", "6", ""]);
    assert_eq!(run.launch(), (vec![], threads_where(|i| i / 32 == 2)));
    let counts = run.breakpoints.all[0].counts.borrow();
    let [((_, block, 0), told)] = Vec::from_iter(&counts.told)[..] else { panic!("{:?}", counts.told) };
    assert_eq!((block.x, &told[5..8]), (1, &[Some(0), Some(5), Some(2)][..]));
}

#[test]
fn after_a_doubt_the_debugger_counts_for_that_thread() {
    let mut run = Run::new(DEBUG, "loop", ["i == 3 && 9 / (k - 5) < 99", "100", ""]);
    assert_eq!(run.launch().1, (0..32).flat_map(|i| [i; 3]).collect::<Vec<_>>());
    assert_eq!(run.breakpoints.all[0].counts.borrow().told.values().next().unwrap()[3], Some(5));
}

#[test]
fn a_launch_has_one_line_when_its_last_thread_ends() {
    let message = "{@launch i}|{@launch i == 77 ? 1 : 2 * t}|{@launch sqrtf(value - 0.3f) > 99 ? 1 : value / value}";
    let mut run = Run::new(DEBUG, "shared", ["i < 100", "", message]);
    for launch in [1, 2] {
        // The replays of a graph have one id.
        run.simulation.device.get_mut().launch = 0;
        let all = "100 of 128 threads";
        let expected = format!(
            "launch {launch}: 64*blockIdx.x + threadIdx.x; min 0, max 99; {all}|2*threadIdx.x, except {} = 1; min 0, max 126; {all}|1; NaN in {}; {all}",
            who(77),
            who(0)
        );
        assert_eq!(run.launch(), (vec![expected], vec![]));
    }
    assert_eq!(run.breakpoints.traces()[0].extent(), "200 rows from 2 launches");
}

#[test]
fn a_trace_has_each_threads_hits_in_order() {
    let mut run = Run::new(DEBUG, "loop", ["t == 1 && k < 2", "", "{@launch -i * k} {@launch value}"]);
    assert!(run.launch().0[0].ends_with("4 hits in 2 of 128 threads"));
    let (traces, mut csv, mut npy) = (run.breakpoints.traces(), Vec::new(), Vec::new());
    traces[0].write_csv(&mut csv, &NoProgress).unwrap();
    assert_eq!(
        String::from_utf8(csv).unwrap(),
        "launch,block_x,block_y,block_z,thread_x,thread_y,thread_z,\"-i * k\",\"value\"\n\
         1,0,0,0,1,0,0,0,0.25\n1,0,0,0,1,0,0,-1,0.25\n1,1,0,0,1,0,0,0,16.25\n1,1,0,0,1,0,0,-65,16.25\n"
    );
    traces[0].write_npy(&mut npy, &NoProgress).unwrap();
    let (header, rows) = npy.split_at(npy.len() - 4 * 44);
    assert!(
        String::from_utf8_lossy(header)
            .contains("('-i * k', '<i8'), ('value', '<f8'), ], 'fortran_order': False, 'shape': (4, )")
    );
    assert!(header.len() % 64 == 0 && rows.ends_with([(-65i64).to_le_bytes(), 16.25f64.to_le_bytes()].as_flattened()));
    assert_eq!(
        traces[0].table(3),
        "Launch 1: 4 hits in 2 of 128 threads.\nrow  block    thread   -i * k  value\n3    (1,0,0)  (1,0,0)  -65     16.25"
    );
    let picture = traces[0].picture(0).unwrap();
    assert_eq!((picture.shape, picture.numbers[64], picture.numbers[65]), (vec![2, 64], None, Some(-65.0)));
}

#[test]
fn a_full_ring_holds_no_warp_once_cudap_has_gone() {
    let mut run = Run::new(DEBUG, "store", ["", "", "{@launch i}"]);
    run.simulation.set_ring(UNITS - 3, 0);
    assert_eq!(run.launch().0, [""; 0]);
}

#[test]
fn records_go_round_the_ring_as_it_is_read() {
    let mut run = Run::new(DEBUG, "store", ["", "", "{i} {t}"]);
    run.simulation.set_ring(UNITS - 4, UNITS - 4);
    run.breakpoints.rings.get_mut().used[0].skip_to(UNITS - 4);
    assert_eq!(sorted(run.launch().0), sorted((0..THREADS).map(|i| format!("{}: {i} {}", who(i), i % 64))));
}

#[test]
fn what_the_gpu_cannot_do_exactly_is_left_to_the_debugger_with_the_reason() {
    for (mark, rule, why) in [
        ("store", ["", "", "{out}"], "printing a pointer"),
        ("store", ["", "", "{(0, i)}"], "the comma operator"),
        ("store", ["", "", "{own}"], "whole arrays"),
        ("store", ["", "", "{threadIdx}"], "a value of the type"),
        ("store", ["i > 2 && (@at(0; 0) i) == 0", "", "{i}"], "other threads' values"),
        ("store", ["", "", "{i} {@launch i}"], "either for each thread or for each launch"),
        ("fetch", ["", "2", ""], "in the kernel itself"),
    ] {
        let breakpoints = with_rule(marked(mark), rule);
        Simulation::load_with(DEBUG, Setup::default(), |source| {
            let resolution =
                super::resolve::in_cubin(&breakpoints.all[0].request, &source.symbols, &breakpoints.sources);
            let users = [(&breakpoints.all[0], resolution.binding().unwrap().sites[0])];
            let found = breakpoints.recorder(source, &users, true).unwrap().unwrap_err().to_string();
            assert!(found.contains(why), "{found}");
            None
        });
    }
}
