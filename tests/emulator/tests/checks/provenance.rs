//! The provenance check, on fixtures/checks/indices.cu.

use crate::harness::{BUILDS, Run, line};

#[test]
fn only_an_index_that_leaves_the_allocation_of_its_parameter_is_reported() {
    for build in BUILDS {
        let reports =
            |case| Run::new("indices", build).argument(case).checks("provenance").finish().succeeded().reports;
        assert_eq!(reports("sound"), []);
        let [report] = &reports("jump")[..] else { panic!("{build}") };
        assert_eq!((report.line, report.thread), (line("indices", "scatter"), [9, 0, 0]));
        assert!(report.violation.starts_with("StrayAccess(StrayAccess { kind: Write"), "{report:?}");
    }
}

#[test]
fn optimised_code_shows_the_members_of_a_struct() {
    let reports = Run::new("indices", "optimised").argument("member").checks("provenance").finish().succeeded().reports;
    assert_eq!(Vec::from_iter(reports.iter().map(|it| it.line)), [line("indices", "peek")]);
}
