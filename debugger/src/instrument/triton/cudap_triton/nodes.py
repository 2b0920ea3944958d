"""The values that a kernel computes, as its source has them: before any pass, and with its calls inlined."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .mlir import VALUE, Op, Type

#: The number of an operation of the source's IR, and then those of the calls that lead to it.
Tag = tuple[int, ...]

#: Operations that only give their operand another shape.
VIEWS = ("tt.splat", "tt.broadcast", "tt.expand_dims")
WIDENINGS = ("arith.extsi", "arith.extui", "arith.bitcast")
ELEMENTWISE = re.compile(
    r"arith\.|math\.|tt\.(make_range|splat|broadcast|expand_dims|addptr|bitcast|int_to_ptr|ptr_to_int|fp_to_fp|clampf"
    r"|precise_|mulhiui|get_program_id|get_num_programs|extern_elementwise.*pure = true)"
)
ALWAYS_SIGNED = ("tt.get_program_id", "tt.get_num_programs", "tt.make_range")
HINT = re.compile(r"(, )?tt\.(divisibility|contiguity|constancy) = dense<[^>]*> : tensor<[^>]*>")


@dataclass(eq=False)
class Node:
    """One value. Its kind is the name of its operation, or `argument`, `induction`, `carried`, `final` or `chosen`."""

    kind: str
    type: Type
    operands: list[Node] = field(default_factory=list)
    #: Which result or argument it is.
    index: int = 0
    #: The operations that compute it.
    tags: list[Tag] = field(default_factory=list)
    #: If it can be computed again anywhere: the operation, with `%` for each operand.
    text: str = ""
    #: Another way to compute it.
    formula: Node | None = None

    def is_float(self) -> bool:
        return self.type.element.startswith(("f", "bf"))

    def is_constant(self) -> bool:
        return (
            self.kind == "arith.constant"
            or bool(self.text and self.operands)
            and all(operand.is_constant() for operand in self.operands)
        )

    def bare(self) -> Node:
        """The value that it only widens or repeats."""
        return self.operands[0].bare() if self.kind in VIEWS + WIDENINGS else self

    def integer(self) -> int | None:
        """Its value, if that is one whole number."""
        found = re.match(r"arith.constant (?:dense<)?(-?\d+)>? : (?:tensor<[\dx]+)?i(?:32|64)", self.bare().text)
        return int(found[1]) if found else None

    def is_zero(self) -> bool:
        return bool(re.match(r"arith.constant (dense<)?0(\.0+e\+00)?>? ", self.bare().text))


def scalar_inputs(nodes: list[Node]) -> set[Node]:
    """The scalars among `nodes`, and those that they are computed from."""
    found, work = set(), list(nodes)
    while work:
        if (node := work.pop()) not in found and not node.type.shape:
            found.add(node)
            work += node.operands
    return found


class Graph:
    """All nodes. Equal operations on equal operands are one node, as they are after Triton's passes."""

    def __init__(self) -> None:
        self.all: list[Node] = []
        self.pure: dict[tuple[object, ...], Node] = {}

    def add(self, node: Node) -> Node:
        self.all.append(node)
        return node

    def compute(self, text: str, result: Type, *operands: Node) -> Node:
        key = (text, *operands)
        if key not in self.pure:
            self.pure[key] = self.add(Node(text.split()[0], result, list(operands), text=text))
        return self.pure[key]

    def results(self, op: Op, operands: list[Node], tag: Tag) -> list[Node]:
        if len(op.results) == 1 and ELEMENTWISE.match(op.text):
            text = VALUE.sub("%", HINT.sub("", op.text)).replace("{, ", "{").replace(" {}", "")
            node = self.compute(text, op.results[0].type, *operands)
            node.tags.append(tag)
            return [node]
        return [self.add(Node(op.name, it.type, operands, index, [tag])) for index, it in enumerate(op.results)]

    def binary(self, name: str, left: Node, right: Node) -> Node:
        return self.compute(f"arith.{name} %, % : {left.type}", left.type, left, right)

    def constant(self, number: int, element: str) -> Node:
        return self.compute(f"arith.constant {number} : {element}", Type(element))

    def cast(self, node: Node, element: str, operation: str = "") -> Node:
        """An integer as one of another width, or any value converted by `operation`."""
        if node.type.element == element:
            return node
        operation = operation or ("arith.extsi" if int(element[1:]) > int(node.type.element[1:]) else "arith.trunci")
        result, to = Type(element, node.type.shape), "to" if operation.startswith("arith") else "->"
        return self.compute(f"{operation} % : {node.type} {to} {result}", result, node)

    def view(self, operation: str, node: Node, shape: tuple[int, ...], attributes: str = "") -> Node:
        result = Type(node.type.element, shape)
        return self.compute(f"{operation} %{attributes} : {node.type} -> {result}", result, node)

    def splat(self, node: Node, shape: tuple[int, ...]) -> Node:
        return self.view("tt.splat", node, shape) if shape else node

    def select(self, condition: Node, then: Node, otherwise: Node) -> Node:
        return self.compute(f"arith.select %, %, % : {then.type}", then.type, condition, then, otherwise)

    def advanced(self, first: Node, step: Node, turns: Node) -> Node:
        """`first` with `step` added to it `turns` times."""
        is_pointer = first.type.element.startswith("!")
        step = self.cast(step, "i64") if is_pointer else step
        total = self.binary("muli", step, self.splat(self.cast(turns, step.type.element), step.type.shape))
        if is_pointer:
            return self.compute(f"tt.addptr %, % : {first.type}, {total.type}", first.type, first, total)
        return self.binary("addi", first, total)

    def positions(self, shape: tuple[int, ...]) -> Node:
        """The tile in which each element is its own position, row by row."""
        total = None
        for axis, size in enumerate(shape):
            own = Type("i32", (size,))
            node = self.compute(f"tt.make_range {{end = {size} : i32, start = 0 : i32}} : {own}", own)
            for other in range(len(shape)):
                if other != axis:
                    wider = (*node.type.shape[:other], 1, *node.type.shape[other:])
                    node = self.view("tt.expand_dims", node, wider, f" {{axis = {other} : i32}}")
            node = self.view("tt.broadcast", node, shape) if node.type.shape != shape else node
            rows = total and self.binary("muli", total, self.splat(self.constant(size, "i32"), shape))
            total = self.binary("addi", rows, node) if rows else node
        assert total
        return total

    def unsigned(self) -> set[Node]:
        """The integers, and the pointers to them, that some operation shows to be unsigned. Types have no sign."""
        same: dict[Node, list[Node]] = {node: [] for node in self.all}
        work = []
        # A cast leaves no operation, so a value may be used in both ways. Equal constants are one node.
        signed = {node for node in self.all if node.is_constant() or node.kind in ALWAYS_SIGNED}
        for node in self.all:
            if re.match(r"arith\.(extsi|sitofp|cmpi s|divsi|remsi|shrsi|m..si)", node.text):
                signed.update(node.operands)
            if re.match(r"arith\.(extui|uitofp|cmpi u|divui|remui|shrui|m..ui)", node.text):
                work += node.operands[: 1 if node.kind == "arith.shrui" else 2]
            work += [node] * (node.kind == "arith.fptoui")
            keeps_sign = node.kind not in ("arith.bitcast", "tt.bitcast", "induction")
            for operand in node.operands[: 1 if node.kind in ("tt.load", "tt.addptr") else None]:
                if keeps_sign and operand.type.element in (node.type.element, f"!tt.ptr<{node.type.element}>"):
                    same[node].append(operand)
                    same[operand].append(node)
        found: set[Node] = set()
        while work:
            if (node := work.pop()) not in found and node not in signed:
                found.add(node)
                work += same[node]
        return found
