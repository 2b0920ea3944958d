//! Holds the bindings against NVIDIA's own headers, by having a C++ compiler assert each belief.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use cuda_debugapi_sys::{CALLS, CONSTANTS, Event, LAYOUTS, Version};

const PRELUDE: &str = r#"
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <cudadebugger.h>
template <class T> constexpr size_t pointee() {
    using To = std::remove_pointer_t<T>;
    if constexpr (!std::is_pointer_v<T> || std::is_void_v<To> || std::is_function_v<To>) return 0;
    else return sizeof(To);
}
template <class... A> std::tuple<A...> parameters(CUDBGResult (*)(A...));
#define PARAMETERS(name) decltype(parameters(CUDBGAPI_st().name))
#define PARAMETER(name, n) std::tuple_element_t<n, PARAMETERS(name)>
"#;

fn check(release: (u32, u32)) {
    let tools = std::env::var_os("CUDAP_TOOLS").map(PathBuf::from);
    let tools = tools.unwrap_or_else(|| PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../target/tools"));
    let package = tools.join(format!("cuda-gdb-{}.{}", release.0, release.1));
    let (include, header) = ["targets/x86_64-linux/include", "extras/Debugger/include"]
        .iter()
        .map(|folder| package.join(folder))
        .find_map(|folder| Some((folder.clone(), std::fs::read_to_string(folder.join("cudadebugger.h")).ok()?)))
        .expect("NVIDIA's header is missing: scripts/test installs it");
    let words: std::collections::HashSet<&str> = header.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let newest = release == Version::NEWEST.release;

    let mut source = PRELUDE.to_string();
    let mut assert = |claim: String| writeln!(source, "static_assert({claim});").unwrap();
    assert(format!("CUDBG_API_VERSION_MAJOR == {} && CUDBG_API_VERSION_MINOR == {}", release.0, release.1));
    if newest {
        assert(format!("CUDBG_API_VERSION_REVISION == {}", Version::NEWEST.revision));
    }
    assert(format!("sizeof(CUDBGEvent) == {} && offsetof(CUDBGEvent, cases) == 4", size_of::<Event>()));

    for call in CALLS {
        if call.since > release {
            assert(format!("sizeof(CUDBGAPI_st) <= {} * 8", call.slot));
            continue;
        }
        let name = if words.contains(call.name) { call.name } else { call.name.trim_end_matches(char::is_numeric) };
        assert(format!("offsetof(CUDBGAPI_st, {name}) == {} * 8", call.slot));
        assert(format!("std::tuple_size_v<PARAMETERS({name})> == {}", call.parameters.len()));
        for (n, (size, pointee)) in call.parameters.iter().enumerate() {
            assert(format!(
                "sizeof(PARAMETER({name}, {n})) == {size} && pointee<PARAMETER({name}, {n})>() == {pointee}"
            ));
        }
    }
    for layout in LAYOUTS {
        let name = match layout.name {
            name if newest || words.contains(name) || name.starts_with("decltype") => name,
            name => name.trim_end_matches(char::is_numeric),
        };
        if !newest && !words.contains(name) && !name.starts_with("decltype") {
            continue;
        }
        assert(format!("sizeof({name}) == {}", layout.size));
        for (field, offset, size) in layout.fields {
            let field = field.trim_start_matches("r#");
            assert(format!("offsetof({name}, {field}) == {offset} && sizeof({name}::{field}) == {size}"));
        }
    }
    for (name, value) in CONSTANTS.iter().filter(|(name, _)| newest || words.contains(name)) {
        assert(format!("{name} == {value}"));
    }

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("check.cpp");
    std::fs::write(&file, source).unwrap();
    let result =
        Command::new("g++").args(["-std=c++17", "-fsyntax-only", "-I"]).arg(include).arg(file).output().unwrap();
    assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
}

#[test]
fn bindings_match_cuda_12_4() {
    check((12, 4));
}

#[test]
fn bindings_match_cuda_12_9() {
    check((12, 9));
}

#[test]
fn bindings_match_cuda_13_2() {
    check((13, 2));
}
