//! The analyses.

use cudap_ptx::analysis::*;
use cudap_ptx::{Body, Module, Signature, StateSpace};

#[test]
fn accesses_have_their_kind_space_and_size() {
    let module = Module::parse(
        ".entry k()\n{\n.reg .pred p;\nld.global.v4.f32 {a, b, c, d}, [x+-8];\nadd e, a, c;\n\
         cp.async.ca.shared.global [s], [g], 16, p;\nprefetch.global [x];\ntex.1d.v4 {a}, [t, {b}];\nnovel [x];\n}",
    );
    let body = Body::parse(&module, &module.functions()[0]);
    let all: Vec<_> = body.statements.iter().map(|statement| Access::of(statement, &body)).collect();
    let (kind, space) = (AccessKind::Read, StateSpace::Global);
    let load = Access { kind, space, base: "x", offset: -8, size: Size::Fixed(16), unless: None, lanes: None };
    let read = Access { base: "g", offset: 0, ..load };
    let write = Access { kind: AccessKind::Write, space: StateSpace::Shared, base: "s", ..read };
    let copy = vec![Access { unless: Some("p"), ..read }, write];
    let unsupported = [Unsupported::Texture, Unsupported::Unknown].map(Err);
    assert_eq!(all, [&[vec![load], vec![], copy, vec![]].map(Ok)[..], &unsupported].concat());
    assert_eq!(load.narrowed(&body.statements[0], &UsedNames::of(&body)).size, Size::Fixed(12));
}

#[test]
fn control_flow_has_branches_loops_and_inlined_lines() {
    let module = Module::parse(
        ".extern .func e();\n.entry k()\n{\n.loc 1 4 1\n$top:\nadd a;\n.loc 2 7 1, function_name f, inlined_at 1 4 1\n\
         @%p bra $top;\nbrx.idx a, $list;\nret;\n}\n.file 2 \"f.h\"",
    );
    let function = &module.functions()[0];
    let flow = ControlFlow::of(&module, function);
    assert_eq!((&flow.nodes[..], &flow.unknown_jumps[..]), (&[5, 7, 8, 9][..], &[8][..]));
    assert_eq!([5, 7, 8].map(|node| flow.successors(node)), [&[7][..], &[5, 8], &[]]);
    assert_eq!([5, 8].map(|node| (flow.loop_depth(node), flow.is_movable(node))), [(1, true), (0, false)]);
    let stacks = InlineStacks::of(&module, function);
    assert_eq!([2, 5, 7].map(|line| stacks.at(line)), [&[][..], &[(1, 4)], &[(1, 4), (2, 7)]]);
    let outline = Outline::of(&module);
    let [kernel] = &outline.functions[..] else { panic!("{outline:?}") };
    assert_eq!((&kernel.lines[..], outline.files[&2].to_str()), (&[(1, 4), (2, 7)][..], Some("f.h")));
}

const CALLS: &str = ".shared .b32 left[4];\n.shared .b32 right[4];
.func (.param .b64 out) next(.param .b64 in)\n{\n.reg .b64 p;\nld.param.b64 p, [in];\nst.param.b64 [out], p;\n}
.func pointed()\n{\nret;\n}
.func unused()\n{\nret;\n}
.entry k()\n{\n.reg .b64 a, b, c, d, e, f;\nmov.u64 a, left;\nadd.s64 b, a, 4;\nmov.u64 c, right;\nselp.b64 d, b, c, 1;
{\n.param .b64 x, y;\nst.param.b64 [x], c;\ncall (y), next, (x);\nld.param.b64 e, [y];\n}\nmov.u64 f, pointed;\ncall f;\n}";

#[test]
fn an_indirect_call_reaches_the_functions_whose_address_is_taken() {
    let module = Module::parse(CALLS);
    let graph = CallGraph::of(&module);
    assert_eq!(graph.reachable(&[graph.index_of("k").unwrap()]), [0, 1, 3].into());
}

#[test]
fn an_address_is_followed_through_sums_and_calls_but_not_through_a_choice() {
    let module = Module::parse(CALLS);
    let graph = CallGraph::of(&module);
    let provenance = Provenance::of(&graph, &[StateSpace::Shared], &|_| Vec::new());
    let objects: Vec<_> = provenance.objects.iter().map(|object| (&*object.symbol, object.size)).collect();
    assert_eq!(objects, [("left", Some(16)), ("right", Some(16))]);
    let expected = [Derivation::Of(Base::Object(0), Some(4)), Derivation::Mixed, Derivation::Of(Base::Object(1), None)];
    assert_eq!(["b", "d", "e"].map(|name| provenance.derivation(3, 0, name)), expected);
    assert_eq!(provenance.derivation(0, 0, "p"), Derivation::Of(Base::Passed(0), None));
    assert_eq!(*provenance.bounded_parameters(0), [0].into());
}

#[test]
fn a_pointer_among_the_parameters_is_followed_through_indices_but_not_through_a_distance() {
    let module = Module::parse(
        ".entry k(.param .u64 one, .param .u64 .ptr .global two, .param .u64 n, .param .b8 view[16], .param .u64 typed)\n{
.reg .b64 a, b, n1, v, t, g, i, indexed, d, across, either;
ld.param.u64 a, [one]; ld.param.u64 b, [two]; ld.param.u64 n1, [n]; ld.param.u64 v, [view+8]; ld.param.u64 t, [typed];
cvta.to.global.u64 g, a; cvta.to.global.u64 v, v; shl.b64 i, n1, 2; add.s64 indexed, g, i;
sub.s64 d, b, a; shr.s64 d, d, 2; mad.lo.s64 across, d, 4, g; selp.b64 either, g, t, 1;\n}",
    );
    let (graph, signature) = (CallGraph::of(&module), Signature::parse(&module, &module.functions()[0].header));
    let words = pointer_words(&signature, &graph.bodies[0], &[4]);
    assert_eq!(words, [("one", 0), ("two", 0), ("typed", 0), ("view", 8)]);
    let provenance = Provenance::with_pointers(&graph, &[], &|_| Vec::new(), &|_| words.clone());
    let [first, member] = [0, 3].map(|number| Derivation::Of(Base::Pointer(number), None));
    assert_eq!(
        ["indexed", "v", "i", "across", "either"].map(|name| provenance.derivation(0, 0, name)),
        [first, member, Derivation::Plain, Derivation::Mixed, Derivation::Mixed]
    );
}
