//! Probes.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use cudap_debugger::breakpoints::{Breakpoints, Group, Request, Rule};
use cudap_debugger::expr::filter::Filter;
use cudap_debugger::expr::{Query, builtin_type};
use cudap_debugger::ids::{ImageAddr, Register, SiteId};
use cudap_debugger::instrument::Variant;
use cudap_debugger::instrument::passes::conditions::{ProbePlan, ProbeScope, retry_register};
use cudap_debugger::symbols::{Activation, NullThread, Symbols};
use cudap_debugger::task::NoProgress;

use crate::{ARCHITECTURES, loaded, plain, root};

pub fn marked(file: &str, mark: &str) -> u32 {
    let text = std::fs::read_to_string(root().join("fixtures/programs").join(file)).unwrap();
    text.lines().position(|line| line.ends_with(&format!("@{mark}"))).unwrap() as u32 + 1
}

pub fn with_lines(file: &str, lines: &[(u32, Option<&str>)]) -> Breakpoints {
    let (mut breakpoints, path) = (Breakpoints::default(), Path::new("fixtures/programs").join(file));
    let requests = lines.iter().map(|(line, condition)| {
        (Request::Line { path: path.clone(), line: *line }, Rule::new(condition.map(String::from), None, None))
    });
    breakpoints.replace(&Group::File(path.clone()), requests.collect(), &NoProgress);
    breakpoints
}

/// A fatbin as cudap would load it, with breakpoints on these lines.
fn probed(fatbin: &str, arch: u32, file: &str, lines: &[(u32, Option<&str>)]) -> (Rc<Variant>, Arc<Symbols>) {
    loaded(plain(), with_lines(file, lines), fatbin, arch)
}

/// All that a user sees at an instruction: each frame's function and line, and which of its variables have a value.
pub fn view(symbols: &Arc<Symbols>, at: ImageAddr) -> Vec<String> {
    let call = Activation::new(symbols.clone(), at, None);
    let frames = symbols.inline_frames(at).into_iter().enumerate().flat_map(|(depth, place)| {
        let variables = symbols.frame_variables(at, depth).into_iter();
        let known = variables.filter(|variable| variable.locate(&call, &NullThread).missing().is_none());
        let source = place.source.unwrap();
        known.map(|variable| variable.name).chain([format!("{} {:?}:{}", place.function, source.file, source.line)])
    });
    frames.collect()
}

pub fn plan(variant: &Variant) -> &ProbePlan {
    variant.plan().unwrap()
}

fn probes(variant: &Variant) -> impl Iterator<Item = (SiteId, ImageAddr)> {
    (0..).map(SiteId).map_while(|probe| Some((probe, plan(variant).instruction_of(probe)?)))
}

#[test]
fn a_probe_on_every_line_keeps_lines_and_variables() {
    for arch in ARCHITECTURES {
        for (name, file, least) in
            [("wide_grid", "wide_grid.cu", 11), ("values", "values.cu", 24), ("search", "search.cuh", 7)]
        {
            let lines: Vec<_> = (1..60).map(|line| (line, Some("$lane == 3").filter(|_| line % 3 == 0))).collect();
            let (variant, new) = probed(&format!("{name}_{arch}.fatbin"), arch, file, &lines);
            assert!(probes(&variant).count() >= least, "{name} for sm_{arch} has {}", probes(&variant).count());
            for (probe, site) in probes(&variant) {
                let [stop] = new.site_stops(probe).collect::<Vec<_>>()[..] else { panic!("not one stop") };
                let (before, after) = (view(&variant.source.symbols, site), view(&new, stop));
                let lost: Vec<_> = before.iter().filter(|seen| !after.contains(seen)).collect();
                assert!(lost.is_empty(), "sm_{arch} has lost {lost:?} at {before:?}, and shows {after:?}");
                assert!(arch > 90 || retry_register(&new, stop).is_some(), "sm_{arch} {before:?}");
            }
        }
    }
}

#[test]
fn a_probe_has_its_register_in_optimised_code_that_diverges() {
    for (name, arch) in [("rare", 75), ("rare", 86), ("rare", 90), ("wide_grid", 90)] {
        let file = format!("{name}.cu");
        let all: Vec<_> = (1..30).map(|line| (line, Some("$lane == 3").filter(|_| line % 3 == 0))).collect();
        let alone = [(marked(&file, if name == "rare" { "rare" } else { "store" }), None)];
        let some: Vec<_> =
            (1..30).step_by(3).map(|line| (line, Some("$lane == 3").filter(|_| line % 2 == 0))).collect();
        for lines in [&all[..], &some, &alone] {
            let (variant, new) = probed(&format!("{name}_{arch}_optimised.fatbin"), arch, &file, lines);
            let stops: Vec<_> = probes(&variant).flat_map(|(probe, _)| new.site_stops(probe)).collect();
            assert!(!stops.is_empty());
            for stop in stops {
                let register =
                    Register::General(retry_register(&new, stop).unwrap_or_else(|| panic!("{name} {arch} {stop}")));
                let earlier = std::iter::successors(Some(stop.previous()), |at| Some(at.previous()));
                let mut earlier = earlier.map(|at| (at, new.cubin().operation(at).unwrap()));
                let (at, load) = earlier.find(|(_, operation)| operation.writes().has(register)).unwrap();
                assert!(
                    load.access().is_some() && new.injected_site_at(at) == new.injected_site_at(stop),
                    "{name} {arch} {stop}"
                );
            }
        }
    }
}

#[test]
fn conditions_are_compiled_and_later_ones_are_interpreted() {
    let (cubed, all) = ("@blockIdx(1,0,0) && @threadIdx(5,0,0)", "mine.charge == 5 && half > brain || isnan(ratio)");
    let spaces =
        "tile[1][local & 7] + scratch[local] + kWeights[id & 3] + launches + visits + particles[id].mass > factor";
    let cases = [
        ("wide_grid", "wide_grid.cu", "call", "i == 20479999", "i == 7", "value > 3 && i % 5 == n - 1"),
        ("wide_grid", "wide_grid.cu", "loop", "in[i + 1] / sum < 2.5", "in[i + 3] / sum < 0.1", "sqrtf(sum) > k"),
        ("values", "values.cu", "barrier", all, &all.replace('5', "6"), spaces),
        ("values", "values.cu", "barrier", spaces, &spaces.replace('7', "3"), all),
        ("search", "search.cuh", "turn", "cell.next->history[1] == -9", "cell.next->history[2] == -1", cubed),
    ];
    let optimised =
        ("wide_grid", "wide_grid.cu", "store", cubed, "@blockIdx(7,0,0) && @threadIdx(1,0,0)", "$lane == 3");
    for arch in ARCHITECTURES {
        let builds = cases.iter().map(|case| (case, "")).chain([(&optimised, "_optimised")]);
        for ((name, file, mark, first, edited, other), build) in builds {
            let (variant, new) =
                probed(&format!("{name}_{arch}{build}.fatbin"), arch, file, &[(marked(file, mark), Some(first))]);
            for (probe, at) in probes(&variant) {
                let lines = |symbols: &Symbols, at| {
                    symbols.inline_frames(at).into_iter().map(|place| place.source).collect::<Vec<_>>()
                };
                assert!(new.site_stops(probe).all(|stop| lines(&new, stop) == lines(&variant.source.symbols, at)));
                let can_be_sent_back = |stop: ImageAddr| retry_register(&new, stop).is_some();
                assert!(arch > 90 || new.site_stops(probe).all(can_be_sent_back), "{first}");
                let is_compiled = [first, edited, other].map(|text| {
                    let (mut filter, query) = (Filter::default(), Query::parse(text, &builtin_type).unwrap());
                    assert_eq!(
                        filter.admit(&query, &ProbeScope { source: &variant.source, at, depth: 0 }),
                        Ok(None),
                        "{text}"
                    );
                    plan(&variant).setting(probe, &filter).expect(text).is_compiled()
                });
                assert_eq!(is_compiled, [true, true, false], "{first}");
            }
        }
    }
}

#[test]
fn a_probe_reads_the_members_of_a_captured_this() {
    for mark in ["copied", "pointed"] {
        let text = "i == level * 4 && n == 3 && this->n == 64";
        let (variant, _) = probed("captures.fatbin", 90, "captures.cu", &[(marked("captures.cu", mark), Some(text))]);
        let (at, query) =
            (plan(&variant).instruction_of(SiteId(0)).unwrap(), Query::parse(text, &builtin_type).unwrap());
        assert_eq!(probes(&variant).count(), 1, "the capture has the line too");
        assert_eq!(
            Filter::default().admit(&query, &ProbeScope { source: &variant.source, at, depth: 0 }),
            Ok(None),
            "{mark}"
        );
    }
}

#[test]
fn a_full_block_still_fits() {
    let registers = |symbols: &Symbols| {
        let kernel = symbols.cubin().functions().iter().find(|function| function.name.contains("crowded")).unwrap();
        symbols.cubin().register_count(kernel.range.start).unwrap()
    };
    let condition = "(a0 + b1) * (c2 + d3) / (e4 + f5 + 0.5) > out[t]";
    let (variant, new) =
        probed("search_90.fatbin", 90, "search.cu", &[(marked("search.cu", "crowded"), Some(condition))]);
    let (before, after) = (registers(&variant.source.symbols), registers(&new));
    assert!(before > 56 && after <= 64, "{before} became {after}");
}
