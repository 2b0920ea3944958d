//! Probes that count and record.

use std::path::Path;
use std::sync::Arc;

use cudap_debugger::breakpoints::{Breakpoints, Group, Request, Rule};
use cudap_debugger::ids::SiteId;
use cudap_debugger::image::fatbin;
use cudap_debugger::instrument::{Ptxas, Source};
use cudap_debugger::symbols::Symbols;
use cudap_debugger::task::NoProgress;

use crate::probes::{marked, plan, view};
use crate::{ARCHITECTURES, checking, fixture, plain};

#[test]
fn they_compile_and_keep_lines_and_variables() {
    let rules = [
        ("loop", "i == 33", "%6", ""),
        ("weigh", "", "", "{index} {value}"),
        ("store", "", "", "{@launch sum + in[i]}"),
    ];
    let (mut breakpoints, path) = (Breakpoints::default(), Path::new("fixtures/programs/wide_grid.cu"));
    let requests = rules.map(|(mark, condition, hits, log)| {
        let rule = Rule::new(Some(condition.into()), Some(hits.into()), Some(log.into()));
        (Request::Line { path: path.into(), line: marked("wide_grid.cu", mark) }, rule)
    });
    breakpoints.replace(&Group::File(path.into()), requests.into(), &NoProgress);
    for arch in ARCHITECTURES {
        let forms = fatbin::forms(&fixture(&format!("wide_grid_{arch}.fatbin")).into());
        let source = Arc::new(Source::read(&forms, arch, &[], &Ptxas::new(None, None), &NoProgress).unwrap());
        let instrumenter = if arch == 90 { checking() } else { plain() };
        let variant = breakpoints.variant_of(&source, Some("_Z5scalePKfPfi"), &instrumenter).unwrap().unwrap();
        let new = Arc::new(Symbols::parse(variant.bind(&[]).unwrap()).unwrap());
        assert!(variant.cubin.windows(13).any(|name| name == b"__cudap_ring_"));
        for probe in (0..3).map(SiteId) {
            let [stop] = new.site_stops(probe).collect::<Vec<_>>()[..] else { panic!("not one stop") };
            let (before, after) =
                (view(&source.symbols, plan(&variant).instruction_of(probe).unwrap()), view(&new, stop));
            assert!(before.iter().all(|seen| after.contains(seen)), "sm_{arch}: {before:?} and {after:?}");
        }
    }
}
