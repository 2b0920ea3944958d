"""MLIR as Triton prints it: one operation a line, with the aliases of locations around the module."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from . import Refusal

VALUE = re.compile(r"%[\w$.-]+(?:#\d+)?")
STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
OPERATION = re.compile(r'\s*(?:(%[^=]*?) = )?"?([\w.]+)"?')
LOC = re.compile(r" loc\((#loc\d*)\)$")
TENSOR = re.compile(r"tensor<((?:\d+x)+)([^,]*)(?:, (.*))?>$")


@dataclass(frozen=True)
class Type:
    """A scalar has no shape. A tile has a layout once it is in TTGIR."""

    element: str
    shape: tuple[int, ...] = ()
    layout: str = ""

    @staticmethod
    def parse(text: str) -> Type:
        found = TENSOR.match(text)
        return Type(found[2], tuple(map(int, found[1].split("x")[:-1])), found[3] or "") if found else Type(text)

    def __str__(self) -> str:
        sizes = "".join(f"{size}x" for size in self.shape)
        return f"tensor<{sizes}{self.element}{self.layout and ', '}{self.layout}>" if self.shape else self.element

    def plain(self) -> Type:
        return Type(self.element, self.shape)


@dataclass(frozen=True)
class Place:
    """A location: a line, the names that wrap it from the outside in, and the lines of the calls that lead to it."""

    file: str = ""
    line: int = 0
    names: tuple[str, ...] = ()
    calls: tuple[int, ...] = ()
    column: int = 0


@dataclass(eq=False)
class Value:
    name: str
    block: Block
    op: Op | None
    type: Type = Type("")
    users: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Block:
    parent: Op | None
    label: str = ""
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def enclosing(self) -> Iterator[Op]:
        """The operations that it is in, from the inside out."""
        op = self.parent
        while op:
            yield op
            op = op.block.parent


@dataclass(eq=False)
class Op:
    name: str
    #: Its first line, from its name up to its location.
    text: str
    block: Block
    index: int
    first_line: int
    last_line: int = 0
    loc: str = ""
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    regions: list[list[Block]] = field(default_factory=list)

    def successors(self) -> list[Block]:
        """The blocks that a branch goes to."""
        blocks = self.block.parent.regions[0] if self.block.parent and self.name.startswith("cf.") else []
        return [block for label in re.findall(r"\^\w+", self.text) for block in blocks if block.label == label]

    def yielded(self, region: int = 0) -> list[Value]:
        """What one of its regions ends with."""
        ops = self.regions[region][-1].ops if region < len(self.regions) else []
        return ops[-1].operands if ops and ops[-1].name == "scf.yield" else []


class Module:
    """The operations of a text, with the ones in a region before the one that has it."""

    def __init__(self, text: str, result_types: list[list[str]]) -> None:
        self.lines = text.splitlines()
        self.ops: list[Op] = []
        self.aliases = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
        self.known_places: dict[str, list[Place]] = {}
        self.values: dict[str, Value] = {}
        self.read()
        with_results = [op for op in self.ops if op.results]
        if [len(op.results) for op in with_results] != [len(types) for types in result_types]:
            raise Refusal("cudap cannot read its IR")
        for op, types in zip(with_results, result_types):
            for value, name in zip(op.results, types):
                value.type = Type.parse(name)
        for op in reversed(self.ops):
            if op.name in ("scf.for", "scf.while"):
                for value, first in zip(op.regions[0][0].arguments, op.operands[2 * (op.name == "scf.for") :]):
                    value.type = first.type
            if op.name == "scf.while":
                for value, result in zip(op.regions[1][0].arguments, op.results):
                    value.type = result.type
        self.functions = {symbol(op): op for op in self.ops if op.name == "tt.func"}
        self.kernel = next(op for op in self.functions.values() if op.text.startswith("tt.func public"))

    def define(self, name: str, block: Block, op: Op | None = None) -> Value:
        self.values[name] = Value(name, block, op)
        return self.values[name]

    def read(self) -> None:
        block = Block(None)
        for number, line in enumerate(self.lines):
            bare = line.strip()
            if not bare or bare.startswith(("#", "!", "//")):
                continue
            op = block.parent
            if bare.startswith("^") and op:
                if block.ops:
                    block = Block(op)
                    op.regions[-1].append(block)
                block.label = re.split(r"[(:]", bare)[0]
                block.arguments = [self.define(name, block) for name in VALUE.findall(STRING.sub("", bare))]
                continue
            if not (bare.startswith("}") and op):
                op = self.read_op(line, number, block)
            if bare.endswith("{"):
                block = Block(op)
                if not op.regions:
                    self.read_arguments(op, block)
                op.regions.append([block])
            else:
                found = LOC.search(line)
                op.last_line, op.loc, block = number, found[1] if found else "", op.block
                self.ops.append(op)

    def read_op(self, line: str, number: int, block: Block) -> Op:
        found = OPERATION.match(line)
        if not found:
            raise Refusal("cudap cannot read its IR")
        text = LOC.sub("", line[found.end(1) + 3 if found[1] else 0 :]).strip()
        op = Op(found[2], text, block, len(block.ops), number)
        used = VALUE.findall(re.sub(r"%[\w$.-]+(?: = |: )", "", STRING.sub("", text)))
        op.operands = [self.values[name] for name in used if name in self.values]
        for operand in op.operands:
            operand.users.append(op)
        for group in found[1].split(", ") if found[1] else []:
            name, _, count = group.partition(":")
            names = [f"{name}#{index}" for index in range(int(count))] if count else [name]
            op.results += [self.define(name, block, op) for name in names]
        block.ops.append(op)
        return op

    def read_arguments(self, op: Op, block: Block) -> None:
        """Defines the arguments that an operation's first line gives its first block."""
        block.arguments = [self.define(name, block) for name in re.findall(r"(%[\w$.-]+)(?: = |: )", op.text)]
        if op.name == "tt.func":
            types = re.findall(r"%[\w$.-]+: (.*?)(?: \{[^{}]*\})? loc\(", op.text)
            for value, name in zip(block.arguments, types):
                value.type = Type.parse(name)

    def places(self, loc: str) -> list[Place]:
        """The places of a location. Only a fused one has several."""
        if loc not in self.known_places:
            self.known_places[loc] = self.read_places(self.aliases.get(loc, loc))
        return self.known_places[loc]

    def read_places(self, text: str) -> list[Place]:
        if found := re.fullmatch(r'"(.*)":(\d+):(\d+).*', text):
            path = re.sub(rb"\\([0-9A-F]{2})", lambda it: bytes.fromhex(it[1].decode()), found[1].encode())
            return [Place(path.decode(errors="replace"), int(found[2]), column=int(found[3]))]
        if found := re.fullmatch(r'"([^"]*)"\((.*)\)', text):
            return [replace(it, names=(found[1], *it.names)) for it in self.places(found[2])]
        if found := re.fullmatch(r"callsite\((\S+) at (\S+)\)", text):
            pairs = [(own, call) for own in self.places(found[1]) for call in self.places(found[2])]
            return [replace(it, calls=(*it.calls, call.line, *call.calls)) for it, call in pairs]
        if text.startswith("fused"):
            return [place for part in re.findall(r"#loc\d*", text) for place in self.places(part)]
        return []

    def place(self, op: Op) -> Place:
        return next(iter(self.places(op.loc)), Place())

    def numbered(self) -> str:
        """Its text, in which each operation's line is its number among `ops`."""
        lines = list(self.lines)
        for number, op in enumerate(self.ops):
            lines[op.last_line] = LOC.sub("", lines[op.last_line]) + f' loc("op":{number}:0)'
        return "\n".join(lines)

    def structure(self) -> list[object]:
        """What two modules have in common if they differ only in their locations."""
        shown = [VALUE.sub("", op.text) if not op.regions else op.name for op in self.ops]
        uses = [[it.op and it.op.first_line - self.kernel.first_line for it in op.operands] for op in self.ops]
        return [shown, uses, [[it.type for it in op.results] for op in self.ops]]


def symbol(op: Op) -> str:
    """The function that an operation defines or calls."""
    found = re.search(rf"@({STRING.pattern}|[^(\s]+)", op.text)
    return found[1] if found else ""
