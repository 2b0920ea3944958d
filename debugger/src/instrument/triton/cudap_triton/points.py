"""The code of the points, and the description of them that cudap gets.

A point asks cudap's code whether the program is to enter it. If so, each thread stores its elements of the variables
in its frame, an array in local memory, and comes to the point's stop. In the TTGIR all this is inline assembly that
has only a marker, and the markers are replaced in the PTX.
"""

from __future__ import annotations

import ast
import math
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from . import Refusal, constants
from .mlir import Module, Type
from .nodes import Graph, Node
from .placement import Placed
from .scopes import CONSTEXPR
from .site import Code, assembly
from .walk import Frame, Point

#: The most bytes of a frame. The driver reserves that much for each thread that the GPU can hold.
FRAME_SIZE = 4096
FRAME = "__cudap_frame"
MARKER = re.compile(r"// cudap (\w+) (\d+) ?(\S*)")

#: A value in a layout.
Stored = tuple[Node, str]


def size_of(element: str) -> int:
    return 8 if element.startswith("!") else max(int(re.findall(r"\d+", element)[0]) // 8, 1)


@dataclass(eq=False)
class Slot:
    """The place in the frame of one value, over consecutive points."""

    value: Stored
    points: list[int]
    #: How many elements a thread has.
    count: int = 0
    offset: int | None = None

    def size(self) -> int:
        return -(-self.count * size_of(self.value[0].type.element) // 8) * 8


@dataclass(eq=False)
class Planned:
    placed: Placed
    #: The names that breakpoints here use. None if there are no breakpoints.
    wanted: list[str] | None
    layouts: dict[Node, str] = field(default_factory=dict)
    slots: dict[Stored, Slot] = field(default_factory=dict)
    #: The number of the registers that have each of the wanted values for a probe.
    tested: dict[Node, int] = field(default_factory=dict)


def choose(points: list[Point], requests: list[dict[str, Any]]) -> dict[Point, list[str]]:
    """The points of the breakpoints, with the names that those use. One on a line with no point moves down."""
    chosen: dict[Point, list[str]] = {}
    for request in requests:
        file, line = request["file"], request["line"]
        ends = {it: it.frames[-1].statement.lines()[1] for it in points if it.frames[-1].scope.function.is_in(file)}
        ends = {it: end for it, end in ends.items() if it.frames[-1].scope.function.node.lineno <= line <= end}
        if file and not ends:
            raise Refusal(f"no program can stop as a whole at {os.path.basename(file)}:{line}")
        for point in [it for it, end in ends.items() if end == min(ends.values())] if file else points[:1]:
            chosen.setdefault(point, []).extend(request["names"])
    waiting = set()
    for point, names in chosen.items():
        if point.obstacle:
            raise Refusal(point.obstacle)
        # A breakpoint that uses the variable which its own line creates has to wait for that, in each unrolled turn.
        frame = point.frames[-1]
        if point.after and any(name in point.after and name not in frame.variables for name in names):
            waiting.add(frame.statement)
        if point.after and frame.statement in waiting:
            frame.variables, point.is_after = point.after, True
    return chosen


class Points:
    def __init__(self, graph: Graph, placed: list[Placed], chosen: dict[Point, list[str]]) -> None:
        self.graph, self.all = graph, [Planned(it, chosen.get(it.point)) for it in placed]
        if sum(it.wanted is not None for it in self.all) < len(chosen):
            raise Refusal("Triton has restructured the code of that line")
        self.slots: list[Slot] = []
        #: For each marker that takes a value: its point, and its slot or the value that is tested.
        self.markers: list[tuple[int, Slot | Node]] = []
        self.counts: dict[int, int] = {}
        self.frame_size = 0
        for own in self.all:
            self.choose_layouts(own)
        for number, own in enumerate(self.all):
            self.find_slots(number, own)

    def positions(self, value: Stored) -> Stored:
        shape = value[0].type.shape
        return self.graph.cast(self.graph.positions(shape), "i16" if math.prod(shape) <= 1 << 16 else "i32"), value[1]

    @staticmethod
    def tested(own: Planned) -> list[Node]:
        variables = [frame.variables for frame in reversed(own.placed.point.frames)]
        found = [next((it[name] for it in variables if name in it), None) for name in own.wanted or []]
        return list({it: 0 for it in found if isinstance(it, Node)})

    def choose_layouts(self, own: Planned) -> None:
        """A probe can test tiles together only if each thread has the same elements of them."""
        site, shared = own.placed.site, dict[tuple[int, ...], str]()
        seen = [it for frame in own.placed.point.frames for it in frame.variables.values() if isinstance(it, Node)]
        tested = sorted(self.tested(own), key=lambda it: not it.is_float())
        for node in tested + seen:
            layout = site.layout(node, shared.get(node.type.shape, "") if node in tested else "")
            if layout is not None and node not in own.layouts:
                own.layouts[node] = layout
                shared.setdefault(node.type.shape, layout)

    def values(self, own: Planned) -> list[Stored]:
        tiles = [it for it in own.layouts.items() if it[0].type.shape]
        return list(dict.fromkeys([*map(self.positions, tiles), *own.layouts.items()]))

    def find_slots(self, number: int, own: Planned) -> None:
        """A value keeps its slot if every way to this point has had it there since it was stored."""
        before = self.all[number - 1] if number else None
        outer, inner = own.placed.regions, before.placed.regions if before else ()
        entered = set(outer) - set(inner)
        # The last point of a loop comes before its first, and a region may be passed by.
        around = [it for it in self.all if entered.intersection(it.placed.regions)]
        for value in self.values(own):
            slot = before.slots.get(value) if before else None
            first = self.all[slot.points[0]].placed.regions if slot else ()
            if not slot or first != outer[: len(first)] or any(value not in self.values(it) for it in around):
                slot = Slot(value, [])
                self.slots.append(slot)
            slot.points.append(number)
            own.slots[value] = slot

    def mark(self, code: Code, number: int, what: Slot | Node, value: Stored) -> None:
        node, layout = value
        name, element = code.value(node, layout), node.type.element

        def typed(element: str) -> Type:
            return Type(element, node.type.shape, layout)

        if element.startswith("!"):
            name, element = code.add(f"tt.ptr_to_int {name} : {typed(element)} -> {typed('i64')}"), "i64"
        elif node.is_float():
            bits = f"i{8 * size_of(element)}"
            name, element = code.add(f"tt.bitcast {name} : {typed(element)} -> {typed(bits)}"), bits
        if element in ("i1", "i8"):
            name, element = code.add(f"arith.extui {name} : {typed(element)} to {typed('i16')}"), "i16"
        constraint = {"i16": "h", "i32": "r", "i64": "l"}[element]
        operand = f"{name} : {typed(element)} -> {typed('i32')}"
        code.add(assembly(f"// cudap value {len(self.markers)} $1", f"=r,{constraint}", operand))
        self.markers.append((number, what))

    def code(self, number: int, own: Planned) -> list[str]:
        guard = Code(own.placed.site)
        for node, holds in own.placed.guards:
            name = guard.value(node, "")
            name = name if holds else guard.add(f"arith.xori {name}, {guard.add('arith.constant true')} : i1")
            guard.lines.append(f"scf.if {name} {{")
        always = Code(own.placed.site, guard)
        for node in (it for it in self.tested(own) if it in own.layouts):
            own.tested[node] = len(self.markers)
            self.mark(always, number, node, (node, own.layouts[node]))
        answer = always.add(assembly(f"// cudap enter {number} $0", "=r", "-> i32"))
        enters = always.add(f"arith.cmpi ne, {answer}, {always.add('arith.constant 0 : i32')} : i32")
        inside = Code(own.placed.site, always)
        # A program that has entered no point before can enter only one with a breakpoint.
        for slot in (it for it in own.slots.values() if own.wanted is not None or it.points[0] == number):
            self.mark(inside, number, slot, slot.value)
        inside.add(assembly(f"// cudap stop {number}", "=r", "-> i32"))
        ends = ["} loc(#cudap)"] * (1 + len(own.placed.guards))
        return [*guard.lines, *always.lines, f"scf.if {enters} {{", *inside.lines, *ends]

    def ttgir(self, module: Module) -> str:
        added: dict[int, list[str]] = {}
        for number, own in enumerate(self.all):
            block, index = own.placed.site.block, own.placed.site.index
            frame, next_op = own.placed.point.frames[-1], block.ops[min(index, len(block.ops) - 1)]
            line = next_op.first_line if index < len(block.ops) else next_op.last_line + 1
            # No operation of the kernel has this column.
            loc = f'loc("{escaped(frame.scope.function.path)}":{frame.statement.node.lineno}:9999)'
            added.setdefault(line, []).extend(it.replace("loc(#cudap)", loc) for it in self.code(number, own))
        # A product's result can be read only once it is complete.
        lines = [line.replace("isAsync = true", "isAsync = false") for line in module.lines]
        return "\n".join(it for number, line in enumerate(lines) for it in [*added.get(number, []), line])

    def allocate(self) -> int:
        """Gives the slots their offsets, the tested and the small ones first. Returns the frame's size."""
        tested = {node for own in self.all for node in own.tested}
        positions = {self.positions(it.value) for it in self.slots if it.value[0].type.shape}
        done: list[Slot] = []
        for slot in sorted(
            self.slots, key=lambda it: (it.value not in positions, it.value[0] not in tested, it.size())
        ):
            offset = 0
            for other in done:
                if other.points[0] <= slot.points[-1] and slot.points[0] <= other.points[-1]:
                    assert other.offset is not None
                    offset = max(offset, other.offset + other.size()) if other.offset < offset + slot.size() else offset
            if slot.count and offset + slot.size() <= FRAME_SIZE:
                slot.offset = offset
                done = sorted([*done, slot], key=lambda it: it.offset or 0)
        return max((it.offset or 0) + it.size() for it in done) if done else 8

    def ptx(self, text: str) -> str:
        """Replaces the markers. Those of `enter` and `stop` become statements for cudap to replace."""
        seen = Counter((kind, int(number)) for kind, number, _ in MARKER.findall(text))
        for number, (point, what) in enumerate(self.markers):
            self.counts[number] = seen["value", number] // max(seen["stop", point], 1)
            if isinstance(what, Slot):
                what.count = max(what.count, self.counts[number])
        self.frame_size = self.allocate()
        declarations, done = [f".local .align 8 .b8 {FRAME}[{self.frame_size}];"], Counter[int]()

        def replaced(found: re.Match[str]) -> str:
            kind, number, register = found[1], int(found[2]), found[3]
            if kind != "value":
                return f"cudap.{kind} {number}{register and ', '}{register};"
            what, index = self.markers[number][1], done[number] % self.counts[number]
            done[number] += 1
            if isinstance(what, Node):
                bits = max(8 * size_of(what.type.element), 16)
                declarations.extend([f".reg .b{bits} %cdv{number}_<{self.counts[number]}>;"] * (done[number] == 1))
                return f"mov.b{bits} %cdv{number}_{index}, {register};"
            size = size_of(what.value[0].type.element)
            return (
                ""
                if what.offset is None
                else f"st.local.b{8 * size} [{FRAME}+{what.offset + index * size}], {register};"
            )

        text = MARKER.sub(replaced, text)
        body = text.index("\n{\n", text.index(".entry ")) + 3
        return text[:body] + "\n".join(declarations) + "\n" + text[body:]

    def describe(self) -> list[dict[str, Any]]:
        unsigned, layouts = self.graph.unsigned(), dict[tuple[object, str], int]()

        def variable(own: Planned, frame: Frame, name: str, node: Node | str) -> dict[str, Any]:
            found: dict[str, Any] = {"name": name, "isParameter": name in frame.scope.function.parameters}
            if isinstance(node, str):
                constant = frame.scope.constant(ast.Name(name)) if node == CONSTEXPR else None
                return found | ({"home": node} if constant is None else constants.described(constant))
            found |= {"element": node.type.element, "shape": node.type.shape, "isUnsigned": node in unsigned}
            if node not in own.layouts:
                return found | {"home": "optimisedOut"}
            value = (node, own.layouts[node])
            slot, positions = own.slots[value], own.slots[self.positions(value)] if node.type.shape else None
            if node in own.tested:
                layout = layouts.setdefault((node.type.shape, value[1]), len(layouts))
                found["registers"] = {
                    "number": own.tested[node],
                    "count": self.counts[own.tested[node]],
                    "layout": layout,
                }
            if slot.offset is None or positions and (positions.offset is None or positions.count != slot.count):
                return found | {"home": "tooLarge"}
            stored = {"offset": slot.offset, "count": slot.count, "positions": positions.offset if positions else 0}
            return found | {"home": {"frame": stored}}

        def frame(own: Planned, it: Frame) -> dict[str, Any]:
            function, variables = it.scope.function, [variable(own, it, *pair) for pair in it.variables.items()]
            first, last = it.statement.lines()
            place = {"file": function.path, "line": first, "lastLine": last, "firstLine": function.node.lineno}
            return {"function": function.node.name, **place, "variables": variables}

        return [
            {"frames": [frame(own, it) for it in own.placed.point.frames], "hasProbe": own.wanted is not None}
            for own in self.all
        ]


def escaped(path: str) -> str:
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in path.encode())
