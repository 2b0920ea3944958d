"""A place between two operations of the TTGIR, and the code that has a value of the source there."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator

from .matching import COPIES, DOTS, Matches
from .mlir import Block, Type, Value
from .nodes import ELEMENTWISE, Node

#: The types of elements that can be stored.
STORABLE = re.compile(r"i(1|8|16|32|64)|b?f16|f32|f64|f8E(4M3FN|5M2)|!tt\.ptr<\w+>")
#: Operations that the kernel may compute with fused products, and so with another result than a new copy would have.
ROUNDED = re.compile(r"arith\.(addf|subf|divf|remf)|math\.|tt\.extern")
#: The width of each type that has arithmetic, and the constraint for its registers.
FLOATS = {"f16": (16, "h"), "bf16": (16, "h"), "f32": (32, "r"), "f64": (64, "l")}


def assembly(text: str, constraints: str, operands: str) -> str:
    """An operation for inline assembly, once for each element, that is never moved or removed."""
    attributes = f'{{constraints = "{constraints}", packed_element = 1 : i32, pure = false}}'
    return f'tt.elementwise_inline_asm "{text}" {attributes} {operands}'


@functools.cache
def dominators(block: Block) -> frozenset[Block]:
    """The blocks of its region that every path to `block` passes. Those have no cycles."""
    region = next((it for it in block.parent.regions if block in it), []) if block.parent else []
    before = [dominators(it) for it in region if it.ops and block in it.ops[-1].successors()]
    return (frozenset.intersection(*before) if before else frozenset()) | {block}


def spread_layout(shape: tuple[int, ...], warps: int) -> str:
    """A layout in which as few threads as possible have the same element."""
    left, parts = list(shape), []
    for count in 32, warps:
        part = [1] * len(shape)
        for axis in reversed(range(len(shape))):
            part[axis] = min(left[axis], count // math.prod(part))
            left[axis] //= part[axis]
        part[0] *= count // math.prod(part)
        parts.append(part)
    sizes, order = [1] * len(shape), list(reversed(range(len(shape))))
    return f"#ttg.blocked<{{sizePerThread = {sizes}, threadsPerWarp = {parts[0]}, warpsPerCTA = {parts[1]}, order = {order}}}>"


class Site:
    """The place before the operation `index` of `block`."""

    def __init__(self, matches: Matches, warps: int, block: Block, index: int) -> None:
        self.matches, self.warps, self.block, self.index = matches, warps, block, index
        self.ways: dict[tuple[Node, str], Value | Node | None] = {}
        self.limits = {block: index} | {op.block: op.index for op in block.enclosing()}

    def sees(self, value: Value) -> bool:
        if value.block in self.limits:
            return not value.op or value.op.index < self.limits[value.block]
        return any(value.block in dominators(block) for block in self.limits)

    def buffer(self, node: Node) -> Value | None:
        """The shared memory that has `node`. It is valid from the product that reads it, until anything may write."""
        for value, dot in self.matches.buffers(node):
            since = self.block.ops[dot.index : self.index]
            is_kept = all(op.name in DOTS + COPIES or ELEMENTWISE.match(op.text) for op in since)
            if dot.block is self.block and dot.index <= self.index and is_kept:
                return value
        return None

    @staticmethod
    def operand_layouts(node: Node, layout: str) -> Iterator[tuple[Node, str]]:
        if axis := re.match(r"tt.expand_dims.*axis = (\d+)", node.text):
            layout = f"#ttg.slice<{{dim = {axis[1]}, parent = {layout}}}>"
        return ((it, layout if it.type.shape else "") for it in node.operands)

    def can_compute(self, node: Node, layout: str) -> bool:
        is_in_kernel = any(tag in self.matches.by_tag for tag in node.tags)
        if not node.text or node.is_float() and ROUNDED.match(node.kind) and is_in_kernel and not node.is_constant():
            return False
        return all(self.way(*operand) for operand in self.operand_layouts(node, layout))

    def way(self, node: Node, layout: str) -> Value | Node | None:
        """How to have `node` in a layout: as a value of the kernel, or by computing a node."""
        if (node, layout) not in self.ways:
            own = next((it for it in self.matches.of(node) if it.type.layout == layout and self.sees(it)), None)
            way: Value | Node | None = own
            # An index costs less to compute again than to keep.
            if not (own and node.is_float()) or node.kind == "arith.select":
                has_formula = node.formula and self.way(node.formula, layout)
                way = node if self.can_compute(node, layout) else node.formula if has_formula else own
            self.ways[node, layout] = way or self.buffer(node)
        return self.ways[node, layout]

    def layout(self, node: Node, preferred: str = "") -> str | None:
        """A layout in which `node` can be had here."""
        shape = node.type.shape
        if not STORABLE.fullmatch(node.type.element):
            return None
        own = [it.type.layout for it in self.matches.of(node) if node.is_float()]
        choices = [preferred, *own, spread_layout(shape, self.warps), *layouts(self.matches, shape)] if shape else [""]
        return next((it for it in choices if bool(it) == bool(shape) and self.way(node, it)), None)


@functools.cache
def layouts(matches: Matches, shape: tuple[int, ...]) -> list[str]:
    """Those that the kernel has for tiles of a shape."""
    return list({it.type.layout: 0 for op in matches.built.ops for it in op.results if it.type.shape == shape})


class Code:
    """Lines of TTGIR for a site."""

    count = 0

    def __init__(self, site: Site, outer: Code | None = None) -> None:
        self.site = site
        self.lines: list[str] = []
        self.names: dict[tuple[Node, str], str] = dict(outer.names) if outer else {}

    def add(self, text: str) -> str:
        Code.count += 1
        self.lines.append(f"%cudap{Code.count} = {text} loc(#cudap)")
        return f"%cudap{Code.count}"

    def value(self, node: Node, layout: str) -> str:
        if (node, layout) not in self.names:
            self.names[node, layout] = self.compute(node, layout)
        return self.names[node, layout]

    def compute(self, node: Node, layout: str) -> str:
        way, result = self.site.way(node, layout), Type(node.type.element, node.type.shape, layout)
        assert way
        if isinstance(way, Value):
            is_buffer = way.type.element.startswith("!ttg.memdesc")
            return self.add(f"ttg.local_load {way.name} : {way.type} -> {result}") if is_buffer else way.name
        if way is not node:
            return self.value(way, layout)
        operands = list(Site.operand_layouts(node, layout))
        values = [self.value(*operand) for operand in operands]
        if node.kind == "arith.select" and node.type.element in FLOATS:
            # LLVM moves a sum into selects that have no other use, where it is fused. So these must not be the kernel's.
            bits, constraint = FLOATS[node.type.element]
            copy = assembly(
                f"mov.b{bits} $0, $1;", f"={constraint},{constraint}", f"{values[2]} : {result} -> {result}"
            )
            values[2] = self.add(copy)
        names = iter(values)
        # Only `tt.expand_dims` has an operand in another layout, whose type comes first.
        own = iter([it for _, it in operands if it and it != layout])
        text = re.sub(r"(tensor<(?:[^<>]|<[^<>]*>)*)>", lambda it: f"{it[1]}, {next(own, layout)}>", node.text)
        return self.add(re.sub("%", lambda _: next(names), text))
