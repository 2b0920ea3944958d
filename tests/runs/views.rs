//! View types: those of libraries, and those that the user describes. Each element of the fixture's data is its own index.

use cudap_test_support::{Client, paths};

use crate::harness::{launch_with, run_to};
use crate::library_types::assert_values;

const VIEWS: &str = "../host/views.cpp";

/// Stops at the views, in a project that has this file of descriptions.
fn with_descriptions(text: &[u8]) -> Client {
    let project = tempfile::tempdir().unwrap();
    for folder in [".cudap", "build"] {
        std::fs::create_dir(project.path().join(folder)).unwrap();
    }
    std::fs::write(project.path().join(".cudap/views.json"), text).unwrap();
    let mut command = Client::command();
    command.current_dir(project.path().join("build"));
    run_to(launch_with(command, "views"), VIEWS, "views")
}

#[test]
fn the_views_of_libraries_read_as_arrays() {
    let cases = [
        ("rows", "{{0, 1, 2}, {3, 4, 5}}"),
        ("columns", "{{0, 2, 4}, {1, 3, 5}}"),
        ("square", "{{0, 1}, {2, 3}}"),
        ("single() * 2", "14"),
        ("gaps.data()[3] + columns.data()[1] + corner.data()[0]", "6"),
        ("gaps", "{{0, 2, 4}, {10, 12, 14}}"),
        ("mixed", "{{0, 5, 10}, {1, 6, 11}}"),
        ("nested", "{{{0, 2}, {0, 2}}, {{6, 8}, {6, 8}}}"),
        ("owned", "{{0, 20}, {10, 30}}"),
        ("fixed", "{{0, 1, 2}, {3, 4, 5}}"),
        ("grown", "{{0, 2, 4}, {1, 3, 5}}"),
        ("counts", "{{1, 2}, {3, 4}}"),
        ("point", "{7, 8, 9}"),
        ("sparse", "{0, 4, 8}"),
        ("padded", "{{0, 5}, {1, 6}}"),
        ("corner", "{{2, 4}, {3, 5}}"),
        ("gaps(1, 2) + columns[1, 2] + grown(0, 1) + mixed[1][1]", "27"),
        ("gaps.size() * 10 + gaps.extent(1)", "63"),
        ("gaps.stride(0) * 10 + gaps.stride(1)", "102"),
        ("gaps(2, 0)", "! outside this array of 2"),
        ("nested(1, 1)", "! has 3 dimensions"),
        ("max(columns)", "5 at [1][2]"),
        ("min(gaps[1])", "10 at [0]"),
        ("sum(gaps) + sum(nested) + sum(mixed)", "107"),
        ("field", "{p = 0x*, ny = 2, nx = 2, halo = 1}"),
    ];
    assert_values(&mut with_descriptions(b""), 0, "views", &cases);
}

#[test]
fn a_saved_array_is_what_numpy_loads() {
    let (mut client, folder) = (with_descriptions(b""), tempfile::tempdir().unwrap());
    let file = |name: &str| folder.path().join(format!("{name} array.npy"));
    let cases = ["rows", "columns", "gaps", "nested", "counts", "point", "*(__nv_bfloat16 *)&cells[3]@2"];
    let names = ["0", "1", "2", "3", "4", "5", "6"];
    for (expression, name) in cases.iter().zip(names) {
        let said = client.console(&format!("cuda save {expression} \"{}\"", file(name).display()));
        assert!(said.starts_with("Saved ") && said.contains(name), "{said}");
    }
    let script =
        "import numpy, sys\nfor name in sys.argv[1:]: a = numpy.load(name); print(a.dtype, a.astype(int).tolist())";
    let mut python = std::process::Command::new(paths::tools().join("host/bin/python"));
    let loaded = python
        .env("PYTHONPATH", paths::tools().join("pip"))
        .args(["-c", script])
        .args(names.map(file))
        .output()
        .unwrap();
    let expected = [
        "float32 [[0, 1, 2], [3, 4, 5]]",
        "float32 [[0, 2, 4], [1, 3, 5]]",
        "float32 [[0, 2, 4], [10, 12, 14]]",
        "float32 [[[0, 2], [0, 2]], [[6, 8], [6, 8]]]",
        "int32 [[1, 2], [3, 4]]",
        "float64 [7, 8, 9]",
        "float32 [0, 3]",
    ];
    assert_eq!(String::from_utf8_lossy(&loaded.stdout).lines().collect::<Vec<_>>(), expected, "{loaded:?}");
    // A failure leaves the earlier file as it was, and no other.
    let before = std::fs::read(file("0")).unwrap();
    client.assert_console_error(&format!("cuda save cells[0]@100000000 '{}'", file("0").display()), "not available");
    assert_eq!((std::fs::read(file("0")).unwrap(), folder.path().read_dir().unwrap().count()), (before, names.len()));
    client.assert_console_error("cuda save rows /nowhere/a.npy", "No such file or directory");
    client.assert_console_error("cuda save rows views.cpp", "Write `cuda save ARRAY FILE.npy`");
}

#[test]
fn the_user_describes_a_view_type() {
    let text = "\u{feff}{ // Comments, a BOM and trailing commas are fine.\r
        \"views\": [\r
          { \"type\": \"Field<_>\", \"data\": \"p + (nx + 2 * halo) * halo + halo\", \"shape\": [\"ny\", \"nx\"],
            \"strides\": [\"nx + 2 * halo\", 1], \"call\": true, },
          { \"type\": \"Panel<$rows>\", \"shape\": [\"$rows\", \"columns\"], \"pitch\": \"pitch\", \"stridesInBytes\": true },
          { \"type\": \"Eigen::Ref\", \"shape\": \"length\" },
          { \"type\": \"tuple\", \"shape\": \"length\" },
        ]}";
    let cases = [
        ("field", "{{5, 6}, {9, 10}}"),
        ("field(1, 0) + field.halo", "10"),
        ("panel", "{{0, 1, 2}, {8, 9, 10}}"),
        ("panel(0, 0)", "! was never compiled"),
        ("unset", "! its sizes are impossible"),
        ("corner", "{{2, 4}, {3, 5}}"),
        ("triple", "! its description in views.json does not fit: its data is no pointer"),
    ];
    assert_values(&mut with_descriptions(text.as_bytes()), 0, "views", &cases);
}

#[test]
fn a_wrong_file_is_named_with_its_fault_and_the_run_goes_on() {
    let deep = format!(r#"{{"views": [{{"type": "{}", "shape": 1}}]}}"#, "A<".repeat(9999) + &">".repeat(9999));
    for (text, cause) in [
        (r#"{"views": [{"type": "Field", "shap": "nx"}]}"#, "unknown field `shap`"),
        ("{\"views\": [\n{\"type\": }", "line 2"),
        (r#"{"views": [{"type": "Field<", "shape": "nx"}]}"#, "`Field<` is no pattern"),
        (r#"{"views": [{"type": "_", "shape": "nx"}]}"#, "must start with the name of a class"),
        (r#"{"views": [{"shape": "nx"}]}"#, "needs a `type`"),
        (r#"{"views": [{"type": "Field", "shape": "nx +"}]}"#, "in `nx +`: The expression ends"),
        (&deep, "is no pattern"),
        (&"[".repeat(100_000), "views.json are not used"),
    ] {
        let mut client = with_descriptions(text.as_bytes());
        let said = client.console_output();
        assert!(said.contains(".cudap/views.json are not used") && said.contains(cause), "{cause}: {said}");
        assert_eq!(client.value(0, "square"), "{{0, 1}, {2, 3}}");
    }
}
