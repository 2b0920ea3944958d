"""Where in the TTGIR each statement starts.

The passes have moved arithmetic about, but no store, loop or branch. So a point goes between those that are before and
after it in the source, and there as early as its variables are ready.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass

from .matching import Matches
from .mlir import Block, Op
from .nodes import Node
from .site import Site
from .walk import UNEVEN, Branch, Effect, End, Loop, Point, Step

#: The conditions of the branches that a point is in, each with whether it has to hold.
Guards = tuple[tuple[Node, bool], ...]


@dataclass(eq=False)
class Placed:
    point: Point
    site: Site
    guards: Guards
    #: The loops and the arms that it is in.
    regions: tuple[int, ...]


def flattened(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for inner in [step.body] if isinstance(step, Loop) else step.arms if isinstance(step, Branch) else []:
            yield from flattened(inner)


class Placement:
    def __init__(self, matches: Matches, warps: int, steps: list[Step]) -> None:
        self.matches, self.warps = matches, warps
        self.placed: list[Placed] = []
        #: For each block, the first place that a later point may have.
        self.cursors: dict[Block, int] = {}
        self.sites: dict[tuple[Block, int], Site] = {}
        blocks = matches.built.kernel.regions[0]
        self.place(steps, (blocks[0], len(blocks[0].ops) - 1) if len(blocks) == 1 else None, (), ())

    def site(self, block: Block, index: int) -> Site:
        if (block, index) not in self.sites:
            self.sites[block, index] = Site(self.matches, self.warps, block, index)
        return self.sites[block, index]

    def anchor(self, step: Step) -> Op | None:
        """The operation of a step that has stayed in its place."""
        if isinstance(step, Effect) and step.kind != "tt.load":
            ops = self.matches.named(step.tag, step.kind, "ttng.async_tma_copy_local_to_global")
            return ops[0] if len(ops) == 1 else None
        kinds = ("scf.for", "scf.while", "scf.if", "cf.cond_br")
        return self.matches.only(step.tag, *kinds) if isinstance(step, Loop | Branch) else None

    @staticmethod
    def end(block: Block) -> tuple[Block, int]:
        is_closed = block.ops and block.ops[-1].name.startswith(("scf.yield", "tt.return", "cf."))
        return block, len(block.ops) - bool(is_closed)

    def place(self, steps: list[Step], end: tuple[Block, int] | None, guards: Guards, regions: tuple[int, ...]) -> None:
        """Places the points of `steps`, which are over by `end`."""
        anchors = [self.anchor(step) for step in steps]
        for index, step in enumerate(steps):
            following = next((op for op in anchors[index:] if op), None)
            bound, own = (following.block, following.index) if following else end, anchors[index]
            if isinstance(step, Point | End):
                point = step.point if isinstance(step, End) else step
                if bound and point.is_after == isinstance(step, End) and point.obstacle != UNEVEN:
                    self.place_point(point, bound, guards, regions)
            elif isinstance(step, Loop) and own and self.has_same_turns(step, own):
                self.place(step.body, self.end(own.regions[-1][0]), (), (*regions, id(step)))
            elif isinstance(step, Branch):
                for arm, holds in zip(step.arms, (True, False)):
                    block = self.block_of(arm, own, bound)
                    inner = () if block else (*guards, (step.condition, holds))
                    self.place(arm, self.end(block) if block else bound, inner, (*regions, id(arm)))
                # What follows an arm that returns has no place but before an effect of its own.
                end = None if step.may_return else end
            if own:
                self.cursors[own.block] = own.index + 1

    def has_same_turns(self, loop: Loop, op: Op) -> bool:
        """Whether one turn of `op` is one of the source, and it has all of them."""
        effects = [it for it in flattened(loop.body) if isinstance(it, Effect) and it.kind != "tt.load"]
        is_copied = any(sum(own.name == it.kind for own in self.matches.by_tag.get(it.tag, [])) > 1 for it in effects)
        return self.matches.loop(loop.tag) is op and not loop.is_unrolled and not is_copied

    def block_of(self, arm: list[Step], branch: Op | None, bound: tuple[Block, int] | None) -> Block | None:
        """The block that runs exactly when an arm does, if there still is one."""
        for step in reversed(arm):
            is_load = isinstance(step, Effect) and step.kind == "tt.load"
            op = self.matches.only(step.tag, "tt.load") if isinstance(step, Effect) and is_load else self.anchor(step)
            if op and branch and (op.block.parent is branch or op.block in branch.successors()):
                # Blocks that only return have been merged.
                if len(op.block.ops) > 1 or op.name != "tt.return":
                    return op.block
            elif op and not is_load and op.name != "tt.return" and not (bound and op.block is bound[0]):
                return op.block
        return None

    def first_with(self, node: Node, block: Block, first: int, last: int) -> int:
        return bisect.bisect_left(
            range(last), True, first, key=lambda at: self.site(block, at).layout(node) is not None
        )

    def place_point(self, point: Point, bound: tuple[Block, int], guards: Guards, regions: tuple[int, ...]) -> None:
        block, last = bound
        index = min(self.cursors.get(block, 0), last)
        nodes = [it for frame in point.frames for it in frame.variables.values() if isinstance(it, Node)]
        for node in [condition for condition, _ in guards] + nodes:
            dots = [dot.index for _, dot in self.matches.buffers(node) if dot.block is block and dot.index <= last]
            if dots:
                index = max(index, dots[0])
            elif self.site(block, index).layout(node) is None and self.site(block, last).layout(node) is not None:
                index = self.first_with(node, block, index, last)
        site = self.site(block, index)
        if all(site.layout(condition) is not None for condition, _ in guards):
            self.cursors[block] = index
            self.placed.append(Placed(point, site, guards, regions))
