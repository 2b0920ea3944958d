"""Which values of the optimised TTGIR are those of the source.

Triton's passes are run again with a number in each operation's location, and an operation that they rewrite keeps its
number. So do the helper operations that they add, and the copies that the pipeliner makes for other turns of a loop.
A value counts only where its kind, its type and its place leave no doubt.
"""

from __future__ import annotations

import re
from collections import defaultdict

from .mlir import Module, Op, Value
from .nodes import Node, Tag

DOTS = ("tt.dot", "ttng.warp_group_dot")
LOADS = ("tt.load", "tt.descriptor_load")
#: Operations whose results are their operands.
COPIES = ("ttg.convert_layout", "ttng.warp_group_dot_wait")


def is_zero(value: Value) -> bool:
    return bool(value.op and re.match(r"arith.constant dense<0(\.0+e\+00)?>", value.op.text))


class Matches:
    def __init__(self, built: Module, numbered: Module) -> None:
        """`numbered` is `built` with the source's numbers."""
        self.built = built
        self.by_tag: dict[Tag, list[Op]] = defaultdict(list)
        self.tags: dict[Op, set[Tag]] = {}
        for op, twin in zip(built.ops, numbered.ops):
            self.tags[op] = {(it.line, *it.calls) for it in numbered.places(twin.loc) if it.file == "op"}
            for tag in self.tags[op]:
                self.by_tag[tag].append(op)
        self.known: dict[Node, list[Value]] = {}

    def named(self, tag: Tag, *names: str) -> list[Op]:
        """The operations of these kinds for `tag`. None if some are in a loop and others in its prologue."""
        ops = [op for op in self.by_tag.get(tag, []) if op.name in names]
        loops = {tuple(it for it in op.block.enclosing() if it.name in ("scf.for", "scf.while")) for op in ops}
        return ops if len(loops) == 1 else []

    def only(self, tag: Tag, *names: str) -> Op | None:
        ops = self.named(tag, *names)
        return ops[0] if len(ops) == 1 else None

    def loop(self, tag: Tag) -> Op | None:
        """The loop for `tag`, if it has the turns of the source's. A pass that changes those computes new bounds."""
        op = self.only(tag, "scf.for", "scf.while")
        bounds = op.operands[:3] if op and op.name == "scf.for" else []
        return None if any(it.op and tag in self.tags[it.op] for it in bounds) else op

    def is_pipelined(self, value: Value) -> bool:
        """Whether it is in a loop that the pipeliner has added operations to."""
        loops = [it for it in value.block.enclosing() if it.name == "scf.for"]
        return any(op.name.startswith("arith") for it in loops for tag in self.tags[it] for op in self.by_tag[tag])

    def of(self, node: Node) -> list[Value]:
        """The values that equal `node` wherever they can be seen."""
        if node not in self.known:
            self.known[node] = []
            found = [it for it in self.find(node) if it.type.plain() == node.type]
            for value in found:
                copies = [op for op in value.users if op.name in COPIES]
                found += [op.results[op.operands.index(value)] for op in copies]
            self.known[node] = found
        return self.known[node]

    def agrees(self, node: Node, value: Value) -> bool:
        return value in self.of(node) or node.is_constant() and bool(value.op and value.op.name == "arith.constant")

    def find(self, node: Node) -> list[Value]:
        if node.kind == "argument":
            return [self.built.kernel.regions[0][0].arguments[node.index]]
        if node.kind in ("induction", "carried", "final"):
            return self.of_loop(node)
        if node.kind == "chosen":
            op = self.only(node.tags[0], "scf.if")
            ends = zip(op.results, op.yielded(0), op.yielded(1)) if op else []
            return [
                it for it, *both in ends if any(all(map(self.agrees, node.operands, own)) for own in (both, both[::-1]))
            ]
        return [value for tag in node.tags for value in self.computed(node, tag)]

    def of_loop(self, node: Node) -> list[Value]:
        carried = node.operands[0] if node.kind == "final" else node
        op = self.loop(carried.tags[0])
        if not op:
            return []
        arguments, is_for = op.regions[-1][0].arguments, op.name == "scf.for"
        if node.kind == "induction":
            return arguments[:1] if self.has_stride(node, op) else []
        first, following = carried.operands
        if not is_for and op.regions[0][0].ops[-1].operands[1:] != op.regions[0][0].arguments:
            return []
        found = []
        for start, end, inside, result in zip(
            op.operands[3 * is_for :], op.yielded(-1), arguments[is_for:], op.results
        ):
            # A start that has been folded cannot be compared. The pipeliner's copies of an index start elsewhere.
            is_folded = not first.is_constant() and not self.of(first) and first.is_float()
            if (self.agrees(first, start) or is_folded) and end in self.assuming(carried, inside, following):
                found.append(result if node.kind == "final" else inside)
        return found

    def assuming(self, carried: Node, value: Value, following: Node) -> list[Value]:
        """The values of `following` if `carried` is `value`. A turn of the loop may leave that as it is."""
        known, self.known = self.known, self.known | {carried: [value]}
        found = self.of(following) if value.type.plain() == carried.type else []
        self.known = known
        return found

    @staticmethod
    def has_stride(counter: Node, loop: Op) -> bool:
        stride, own = counter.operands[2].integer(), loop.operands[2].op
        return stride is None or bool(own and own.text.startswith(f"arith.constant {stride} "))

    def computed(self, node: Node, tag: Tag) -> list[Value]:
        ops = self.named(tag, node.kind)
        if node.kind == "tt.dot":
            ops = [op for op in self.named(tag, *DOTS) if not node.operands[2].is_zero() or is_zero(op.operands[2])]
        elif node.kind in LOADS:
            ops += [op for op in self.named(tag, "ttg.local_load") if self.is_buffer(op.operands[0], tag)]
            # An asynchronous copy fills with zeros, so any other filler is put in afterwards.
            ops += [op for op in self.named(tag, "arith.select") if op.operands[1].op in ops]
        elif node.kind == "arith.divf":
            # From Triton 3.9 on, a tile is multiplied by the reciprocal of a scalar.
            ops += self.named(tag, "arith.mulf")
        elif node.kind in ("arith.addf", "arith.addi"):
            # `acc + dot(a, b)` becomes `dot(a, b, acc)`.
            for dot in (it for it in node.operands if it.kind == "tt.dot" and it.operands[2].is_zero()):
                ops += [
                    op for own in (tag, dot.tags[0]) for op in self.named(own, *DOTS) if not is_zero(op.operands[2])
                ]
        # An operation on repeated values becomes a repetition of its result.
        views = self.named(tag, "tt.splat", "tt.broadcast") if node.text else []
        ops += [op for op in views if op.operands[0].op in ops]
        values = [op.results[node.index] for op in ops if node.index < len(op.results)]
        is_last = [not any(tag in self.tags[op] and self.computes(op) for op in it.users) for it in values]
        # The pipeliner's copies of index arithmetic may have been folded away, and so prove nothing.
        return [it for it, last in zip(values, is_last) if last and (node.is_float() or not self.is_index(node, it))]

    def is_index(self, node: Node, value: Value) -> bool:
        return bool(node.text) and self.is_pipelined(value)

    @staticmethod
    def computes(op: Op) -> bool:
        return op.name.startswith(("arith.", "math.")) or op.name in DOTS

    def is_buffer(self, value: Value, tag: Tag) -> bool:
        """Whether it is the shared memory that the load `tag` has been turned into."""
        op = value.op
        return bool(op and tag in self.tags[op] and (op.name == "ttg.memdesc_index" or not op.operands))

    def buffers(self, node: Node) -> list[tuple[Value, Op]]:
        """For a load that only ever is in shared memory: that memory, and the product that reads it."""
        found = []
        has_no_filler = len(node.operands) < 3 or node.operands[2].is_constant() or node.kind != "tt.load"
        for tag in node.tags if node.kind in LOADS and has_no_filler else []:
            for value in (it for op in self.by_tag.get(tag, []) for it in op.results if self.is_buffer(it, tag)):
                turned = [op.results[0] for op in value.users if op.name == "ttg.memdesc_trans"]
                dots = [op for it in (value, *turned) for op in it.users if op.name == "ttng.warp_group_dot"]
                if f"<{str(node.type)[len('tensor<') : -1]}," in value.type.element:
                    found += [(value, op) for op in dots if any(self.named(own, op.name) for own in self.tags[op])]
        return found
