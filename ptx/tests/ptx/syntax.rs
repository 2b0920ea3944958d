//! Parsing and rewriting.

use cudap_ptx::{Body, Call, ItemKind, Module, Rewriter, Section, Signature, StateSpace, Target};

const TEXT: &str = "// header\r
.version 8.7
.target sm_90a, debug
.address_size 64
.extern .func abort();
.visible .const .align 4 .b8 weights[16] = {1, 2};
.func (.param .b64 out) f(
\t.param .b64 a, // a pointer
\t.param .align 8 .b8 b[16]
)
{
\t.reg .b64 %rd<3>;
\t.loc 1 2 3, function_name $L__name, inlined_at 1 9 5
top: { .reg .pred p, q; @!p ld.shared::cta.v2.f32 {%f1, %f2}, [%rd1 + -8]; }
\t{ // a call
\tcall.uni (r),
\tg,
\t(
\tx, // the first
\ty
\t);
\t}
\tfrobnicate.v9 %rd2, {?};
}
\t.file 1 \"/src//f.cu\" // after a path\0\0";

#[test]
fn a_module_has_its_directives_functions_and_variables() {
    let module = Module::parse(TEXT);
    assert_eq!(Target::find(TEXT.as_bytes()), Some(Target { arch: 90, suffix: "a".into(), is_debug: true }));
    assert_eq!((module.version(), module.file_path(1)), (Some((8, 7)), Some("/src//f.cu")));
    assert_eq!(module.headers().iter().map(|it| (&*it.name, it.line)).collect::<Vec<_>>(), [("abort", 4), ("f", 6)]);
    let [function] = module.functions() else { panic!("{:?}", module.functions()) };
    assert_eq!((function.name(), function.is_kernel, function.body.clone()), ("f", false, 10..23));
    assert_eq!(module.variables().iter().collect::<Vec<_>>(), [(&"weights".into(), &StateSpace::Const)]);
    assert_eq!(module.register_type(function, "%rd2"), Some("b64"));
    assert_eq!([13, 18, 22].map(|line| module.insertion_line(function, line)), [None, Some(14), Some(22)]);
}

#[test]
fn inline_assembly_calls_and_unknown_instructions_are_statements_like_any_other() {
    let module = Module::parse(TEXT);
    let body = Body::parse(&module, &module.functions()[0]);
    let [load, call, unknown] = &body.statements[..] else { panic!("{:?}", body.statements) };
    assert_eq!((load.predicate, load.operation(), load.has("shared")), (Some("!p"), "ld", true));
    assert_eq!((load.start, &load.operands[..]), (module.position(13, 24), &["{%f1, %f2}", "[%rd1 + -8]"][..]));
    assert_eq!(load.loc.map(|loc| (loc.line, loc.inlined_at())), Some((2, Some(" 1 9 5"))));
    let declared = |name| body.declaration(load.scope, name).map(|it| (it.scope, it.is_predicate));
    assert_eq!(["q", "%rd2", "x"].map(declared), [Some((1, true)), Some((0, false)), None]);
    assert_eq!(call.call(), Some(Call { result: Some("r"), callee: "g", arguments: vec!["x", "y"] }));
    assert_eq!(call.closing_parenthesis(), Some(module.position(20, 0)));
    assert_eq!((unknown.opcode, unknown.line, &unknown.operands[..]), ("frobnicate.v9", 22, &["%rd2", "{?}"][..]));
}

#[test]
fn a_signature_tells_pointers_from_structures() {
    let module = Module::parse(TEXT);
    let signature = Signature::parse(&module, &module.functions()[0].header);
    let all: Vec<_> =
        signature.result.iter().chain(&signature.parameters).map(|it| (it.name, it.may_be_pointer)).collect();
    assert_eq!(all, [("out", true), ("a", true), ("b", false)]);
    assert_eq!(signature.closing_parenthesis, Some(module.position(9, 0)));
}

#[test]
fn with_no_edits_any_bytes_are_printed_back() {
    for text in [TEXT.as_bytes(), b"", b"\0", b"\n\n", b"a\r\n\r", b"\xff // \xc3\n\t\xe2\x82"] {
        assert_eq!(Rewriter::new(&Module::parse(text)).print(), text);
    }
}

#[test]
fn edits_of_several_passes_go_in_by_their_places() {
    let module = Module::parse(".address_size 64\n.entry k()\n{\n\tadd a;ld b; // both\n}\n.file 1 \"k\"");
    let body = Body::parse(&module, &module.functions()[0]);
    let mut rewriter = Rewriter::new(&module);
    rewriter.declare_last("last\n");
    rewriter.insert(body.statements[1].start, "check; ");
    rewriter.replace(&body.statements[0], "fma a;");
    rewriter.insert_lines(3, "probe\n");
    rewriter.declare("first\n");
    rewriter.replace_line(5, ".file 1 \"k\", 7, 9");
    rewriter.insert_lines(6, "end\n");
    let checkpoint = rewriter.checkpoint();
    rewriter.insert_lines(2, "dropped\n");
    rewriter.roll_back(checkpoint);
    let expected = ".address_size 64\nfirst\nlast\n.entry k()\n{\nprobe\n\tfma a; /* add a; */ check; ld b; // both\n}\n\
                    .file 1 \"k\", 7, 9\nend\n";
    assert_eq!(String::from_utf8(rewriter.print()).unwrap(), expected);
    assert_eq!(rewriter.print_compact(), expected.replace('\t', "").replace(" // both", ""));
}

#[test]
fn a_module_is_split_into_its_items() {
    let module = Module::parse(
        ".version 8.0\n\n.extern .func f\n(\n)\n;\n.weak .global .u32 a[2] =\n{1, 2};\n.entry k()\n{\nret;\n}\n.alias g, f;\n\
         .section .debug_loc { }\n",
    );
    let items: Vec<_> = module.items().into_iter().map(|item| (item.kind, item.lines)).collect();
    use ItemKind::*;
    let expected = [
        (Other, 0..1),
        (Prototype(0), 2..6),
        (Variable, 6..8),
        (Function(0), 8..12),
        (Alias, 12..13),
        (Section, 13..14),
    ];
    assert_eq!(items, expected);
}

#[test]
fn a_section_is_read_and_printed_again() {
    let read = |text: String| {
        let module = Module::parse(text);
        Section::parse(&module, 0..module.line_count())
    };
    let section =
        read(".section .debug_x\n{\n.b8 1, 255\n$a:\n.b32 .debug_loc+7\n.b16 -2\n.b64 $b-$a\n}".into()).unwrap();
    assert_eq!(section.bytes, [1, 255, 7, 0, 0, 0, 254, 255, 0, 0, 0, 0, 0, 0, 0, 0]);
    let fields: Vec<_> = section.fields.iter().map(|it| (it.offset, it.size, &*it.symbol, it.addend())).collect();
    assert_eq!(
        (fields, &section.labels[..]),
        (vec![(2, 4, ".debug_loc", Some(7)), (8, 8, "$b", None)], &[(2, "$a".into())][..])
    );
    let mut text = String::new();
    section.print(&mut text);
    assert_eq!(read(text), Some(section));
    assert_eq!(read(".section .debug_x\n{\n.b8 1x\n}".into()), None);
}
