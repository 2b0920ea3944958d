"""A kernel's source as a tree of steps, with the variables that each statement can see."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from . import constants
from .matching import Matches
from .mlir import Block, Module, Op, Value, symbol
from .nodes import Graph, Node, Tag, scalar_inputs
from .scopes import CONSTEXPR, UNTRACED, Made, Scope, Variables
from .statements import Function, Statement

#: The functions of these folders are stepped over.
LIBRARIES = re.compile(r"/triton/(language|backends|tools)/|/torch/_inductor/runtime/")
#: Operations that no pass moves.
EFFECTS = re.compile(r"tt\.(store|atomic_|descriptor_(store|reduce|scatter)|print|assert|return)|gpu\.barrier")
#: The obstacles to a breakpoint.
UNEVEN = "its warps may come to that line apart, as each reads memory that may change"
MERGED = "cudap cannot tell the turns of the static_range at that line apart"


@dataclass
class Frame:
    scope: Scope
    statement: Statement
    variables: Variables


@dataclass(eq=False)
class Point:
    """The start of a statement. Its frames go from the kernel inwards."""

    frames: list[Frame]
    #: The innermost frame's variables once the statement has run, if it is a simple one.
    after: Variables | None = None
    #: Whether it has been moved to the statement's end.
    is_after: bool = False
    #: Why no breakpoint can be here, as a clause. If warps may come here apart, no step can stop here either.
    obstacle: str = ""


@dataclass(eq=False)
class End:
    """The end of a statement that assigns."""

    point: Point


@dataclass(eq=False)
class Effect:
    tag: Tag
    kind: str


@dataclass(eq=False)
class Loop:
    tag: Tag
    body: list[Step]
    is_unrolled: bool


@dataclass(eq=False)
class Branch:
    tag: Tag
    condition: Node
    arms: list[list[Step]]
    #: Whether an arm may return, so that what follows is not always reached.
    may_return: bool = False


Step = Point | End | Effect | Loop | Branch


@dataclass
class Call:
    """One inlined call."""

    calls: Tag
    #: The frames of its callers.
    outer: list[Frame]
    scope: Scope | None
    nodes: dict[Value, Node] = field(default_factory=dict)
    point: Point | None = None
    #: The steps that `point` is among.
    steps: list[Step] = field(default_factory=list)
    returned: list[Node] = field(default_factory=list)
    #: The variables with which each branch has come to a block.
    arrivals: dict[Block, list[Variables]] = field(default_factory=dict)


def reachable(function: Op) -> list[Block]:
    found = [function.regions[0][0]]
    for block in found:
        found += [it for it in dict.fromkeys(block.ops[-1].successors()) if it not in found]
    return found


def merged(all_variables: list[Variables]) -> Variables:
    """The names that all have, with their values where those agree."""
    first, *rest = all_variables
    shared = {name: value for name, value in first.items() if all(name in other for other in rest)}
    return {name: value if all(it[name] == value for it in rest) else UNTRACED for name, value in shared.items()}


def count_turns(low: Node, high: Node, stride: Node) -> int | None:
    """How many turns a loop has, if that is constant. Triton may remove one that has at most one."""
    first, last, step = low.integer(), high.integer(), stride.integer()
    if high.bare().kind == "arith.addi" and high.bare().operands[0].bare() is low.bare():
        first, last = 0, high.bare().operands[1].integer()
    return None if first is None or last is None or not step else len(range(first, last, step))


class Walk:
    def __init__(self, module: Module, matches: Matches) -> None:
        self.module, self.matches, self.graph = module, matches, Graph()
        self.numbers = {op: number for number, op in enumerate(module.ops)}
        self.steps: list[Step] = []
        self.points: list[Point] = []
        #: Operations that the frontend has added with another statement's line.
        self.unplaced: set[Op] = set()
        #: The operations that start a statement again, in the next turn of a `static_range`.
        self.turns: set[Op] = set()
        #: The results of volatile loads.
        self.volatile: set[Node] = set()
        values = enumerate(module.kernel.regions[0][0].arguments)
        arguments = [self.graph.add(Node("argument", it.type, index=index)) for index, it in values]
        self.call(module.kernel, arguments, Call((), [], None), self.steps, has_points=True)

    def call(self, function: Op, arguments: list[Node], call: Call, steps: list[Step], has_points: bool) -> None:
        entry, place = function.regions[0][0], self.module.place(function)
        call.nodes = dict(zip(entry.arguments, arguments))
        if has_points and (not call.calls or not LIBRARIES.search(place.file)):
            call.scope = Scope(Function(place.file, place.line), {})
            names = re.findall(r' loc\("([^"]*)"', function.text)
            parts = {name.split(".")[0] for name in names}
            for name in call.scope.function.parameters:
                own = arguments[names.index(name)] if names.count(name) == 1 and len(names) == len(arguments) else None
                call.scope.variables[name] = own or (UNTRACED if name in parts else CONSTEXPR)
        self.block(entry, call, steps)
        self.end_statement(call)

    def end_statement(self, call: Call) -> None:
        if call.scope:
            is_simple = call.scope.statement and not hasattr(call.scope.statement.node, "body")
            call.scope.finish()
            if call.point and is_simple:
                call.point.after = dict(call.scope.variables)
                call.steps += [End(call.point)] * bool(call.point.frames[-1].statement.assignments())
        call.point = None

    def frames(self, call: Call) -> list[Frame]:
        if not (call.scope and call.scope.statement):
            return call.outer
        return [*call.outer, Frame(call.scope, call.scope.statement, dict(call.scope.variables))]

    def reach(self, op: Op, call: Call, steps: list[Step]) -> None:
        """Begins the statement of `op`, unless that has begun."""
        scope, place = call.scope, self.module.place(op)
        if not scope or place.file != scope.function.path or op.name in ("scf.yield", "scf.condition", "cf.br"):
            return
        statement = scope.function.at(place.line)
        if not statement or statement is scope.statement and op not in self.turns or op in self.unplaced:
            return
        # The frontend ends a body with operations that have the line of its last statement, or of its header.
        if op.name == "tt.return" and not isinstance(statement.node, ast.Return):
            return
        if any(node is statement.node for node, _ in scope.arms) and not isinstance(statement.node, ast.If):
            return
        self.end_statement(call)
        scope.begin(statement)
        call.point, call.steps = Point(self.frames(call)), steps
        self.points.append(call.point)
        steps.append(call.point)
        is_simple = not hasattr(statement.node, "body")
        if is_simple and statement.is_repeated() and op not in self.turns and not self.find_turns(op, statement):
            call.point.obstacle = MERGED

    def find_turns(self, first: Op, statement: Statement) -> bool:
        """Notes where a statement that follows itself starts again. Gives whether that could be told."""
        (low, high), keys = statement.lines(), []
        for op in first.block.ops[first.index :]:
            place = self.module.place(op)
            if not low <= place.line <= high or op.name.startswith(("scf.yield", "tt.return", "cf.")):
                break
            keys.append((op.name, place, [str(it.type) for it in op.results]))
        ends = [first.index + at + 1 for at, key in enumerate(keys[:-1]) if key == keys[-1]]
        if ends and statement.may_repeat_its_end():
            return False
        self.turns.update(first.block.ops[it] for it in ends)
        return True

    def bar_points(self, first: int) -> None:
        """Notes that the points from this index on are on a path that warps may take unevenly."""
        for point in self.points[first:]:
            point.obstacle = UNEVEN

    def block(self, block: Block, call: Call, steps: list[Step]) -> None:
        for op in block.ops:
            self.reach(op, call, steps)
            tag, operands = (self.numbers[op], *call.calls), [call.nodes[it] for it in op.operands]
            first_point = len(self.points)
            if op.name == "tt.call":
                results = self.inline(op, operands, tag, call, steps)
            elif op.name == "scf.if":
                results = self.branch(op, operands[0], tag, call, steps)
            elif op.name in ("scf.for", "scf.while"):
                results = self.loop(op, operands, tag, call, steps)
            elif op.name.startswith("cf."):
                results = []
                self.jump(op, operands, tag, call, steps)
            else:
                results = self.graph.results(op, operands, tag)
                self.volatile.update(results if "isVolatile = true" in op.text else [])
                call.returned = operands if op.name == "tt.return" else call.returned
                if op.name == "tt.load" or EFFECTS.match(op.name) and not (op.name == "tt.return" and call.calls):
                    steps.append(Effect(tag, op.name))
            if op.name.startswith(("scf.", "cf.")) and self.volatile & scalar_inputs(operands):
                self.bar_points(first_point)
            if op.name.startswith("cf."):
                return
            call.nodes.update(zip(op.results, results))
            if call.scope and call.scope.statement:
                call.scope.made.append(Made(op, self.module.place(op), results))

    def inline(self, op: Op, arguments: list[Node], tag: Tag, call: Call, steps: list[Step]) -> list[Node]:
        function = self.module.functions[symbol(op)]
        if "noinline = true" in function.text or len(reachable(function)) > 1:
            return self.graph.results(op, arguments, tag)
        inner = Call(tag, self.frames(call), None)
        self.call(function, arguments, inner, steps, has_points=bool(call.scope and call.scope.statement))
        if call.scope and inner.scope:
            call.scope.share_constants(inner.scope)
        return inner.returned

    def header(self, op: Op, call: Call, kind: type[ast.stmt]) -> Statement | None:
        """The compound statement that `op` is, if it is one. It is then the present one no longer."""
        line = self.module.place(op).line
        own = call.scope and call.scope.function.at(line, kind)
        test = own and getattr(own.node, "test", getattr(own.node, "iter", None))
        if not (own and test and line <= test.end_lineno):
            return None
        assert call.scope
        call.scope.statement = own
        self.end_statement(call)
        return own

    def arm(self, blocks: list[Block], own: Statement | None, is_else: bool, call: Call) -> list[Step]:
        """Walks one arm of a compound statement, or with none a region within an expression."""
        steps: list[Step] = []
        scope = call.scope
        if not (own and scope):
            inner = Call(call.calls, [], None, call.nodes)
            for block in blocks:
                self.block(block, inner, steps)
            return steps
        arms = (*own.arms, (own.node, is_else))
        scope.done, scope.arms = own.index, arms
        for block in blocks:
            self.block(block, call, steps)
        self.end_statement(call)
        if scope.done < own.last:
            scope.skip_to(own.last + 1, arms)
        scope.done, scope.arms = own.last, own.arms
        return steps

    def branch(self, op: Op, condition: Node, tag: Tag, call: Call, steps: list[Step]) -> list[Node]:
        own, scope = self.header(op, call, ast.If), call.scope
        before, arms, ends = dict(scope.variables) if scope else {}, [], []
        for is_else in False, True:
            arms.append(self.arm(op.regions[is_else] if is_else < len(op.regions) else [], own, is_else, call))
            if own and scope:
                ends.append(scope.variables)
                scope.variables = dict(before)
        steps.append(Branch(tag, condition, arms))
        results = []
        for then, otherwise in zip(*([call.nodes[it] for it in op.yielded(arm)] for arm in (0, 1))):
            formula = self.graph.select(condition, then, otherwise)
            results.append(self.graph.add(Node("chosen", then.type, [then, otherwise], 0, [tag], formula=formula)))
        if own and scope:
            scope.variables = merged(ends)
            for name in scope.variables:
                chosen = (it for it in results if it.operands == [ends[0][name], ends[1][name]])
                scope.variables[name] = next(chosen, scope.variables[name])
        return results

    def jump(self, op: Op, operands: list[Node], tag: Tag, call: Call, steps: list[Step]) -> None:
        """Follows a branch between the blocks of a kernel. Triton makes those of an `if` that has a `return`."""
        scope, targets = call.scope, op.successors()
        assert scope and op.block.parent
        if op.name == "cf.br":
            self.end_statement(call)
            if scope.arms:
                last = next(it.last for it in scope.function.statements if it.node is scope.arms[-1][0])
                if scope.done < last:
                    scope.skip_to(last + 1, scope.arms)
            call.arrivals.setdefault(targets[0], []).append(scope.variables)
            return
        own = self.header(op, call, ast.If)
        before, waiting, arms = scope.variables, set(call.arrivals), []
        for is_else, target in enumerate(targets):
            scope.variables = dict(before)
            arms.append(self.arm([target], own, bool(is_else), call))
        steps.append(Branch(tag, operands[0], arms, may_return=True))
        for join in [it for it in call.arrivals if it not in waiting]:
            scope.variables = merged(call.arrivals.pop(join))
            call.nodes.update((it, self.graph.add(Node("joined", it.type))) for it in join.arguments)
            # If only one arm comes here, what follows is the rest of that arm.
            going = [arm for arm in arms if not (arm and getattr(arm[-1], "kind", "") == "tt.return")]
            is_simple = len(going) == 1 and not any(isinstance(it, Branch) and it.may_return for it in going[0])
            self.block(join, call, going[0] if is_simple else steps)

    def loop(self, op: Op, operands: list[Node], tag: Tag, call: Call, steps: list[Step]) -> list[Node]:
        is_for, graph, scope = op.name == "scf.for", self.graph, call.scope
        own, body = self.header(op, call, ast.For if is_for else ast.While), op.regions[-1][0]
        firsts, arguments = operands[3 * is_for :], body.arguments[is_for:]
        turns = count_turns(*operands[:3]) if is_for and not self.matches.named(tag, "scf.for") else None
        if turns == 0:
            if own and scope:
                scope.done = own.last
            return firsts
        runs_once = turns == 1
        carried = [Node("carried", it.type, [it], index, [tag]) for index, it in enumerate(firsts)]
        carried = firsts if runs_once else [graph.add(it) for it in carried]
        call.nodes.update(zip(arguments, carried))
        if is_for:
            counter = (
                operands[0] if runs_once else graph.add(Node("induction", operands[0].type, operands[:3], 0, [tag]))
            )
            call.nodes[body.arguments[0]] = counter
        known, first_point = len(graph.all), len(self.points)
        names = self.enter_loop(op, own, call, firsts, carried) if own else {}
        before = dict(scope.variables) if scope else {}
        inner = self.arm([body], own, False, call)
        steps += inner if runs_once else [Loop(tag, inner, "tt.loop_unroll_factor" in self.module.lines[op.last_line])]
        nexts = [call.nodes[it] for it in op.yielded(-1)]
        if not is_for:
            # Each warp loads a scalar for itself, so a loop that waits for one may have other turns in each.
            loads = [it for it in scalar_inputs(nexts).intersection(graph.all[known:]) if it.kind == "tt.load"]
            if loads or any(it.name in ("tt.load", "tt.call") for it in op.regions[0][0].ops):
                self.bar_points(first_point)
        results = nexts if runs_once else [graph.add(Node("final", it.type, [it])) for it in carried]
        for node, following, final in zip([] if runs_once else carried, nexts, results):
            node.operands.append(following)
            if is_for and following.kind in ("tt.addptr", "arith.addi") and following.operands[0] is node:
                self.solve(node, final, counter, set(graph.all[known:]) | set(carried))
        if own and scope:
            scope.variables = before | {name: results[index] for name, index in names.items()}
            for name, _ in own.assignments():
                scope.variables.pop(name, None)
        return results

    def enter_loop(self, op: Op, own: Statement, call: Call, firsts: list[Node], carried: list[Node]) -> dict[str, int]:
        """Binds the names of a loop's body. Gives the index of the value that each name carries."""
        scope, body, names = call.scope, op.regions[-1][0], {}
        assert scope
        arguments = body.arguments[len(body.arguments) - len(carried) :]
        for name in {name for it in scope.function.inside(own) for name, _ in it.assignments()} & set(scope.variables):
            # An argument is printed under its name, with a number that makes it unique.
            named = [index for index, it in enumerate(arguments) if re.fullmatch(rf"%{name}(_\d+)?", it.name)]
            named = [index for index in named if scope.variables[name] in (firsts[index], UNTRACED)]
            if len(named) == 1:
                names[name] = named[0]
            if named or scope.variables[name] in firsts:
                scope.variables[name] = carried[named[0]] if len(named) == 1 else UNTRACED
        if isinstance(own.node, ast.For):
            counter, bounds = call.nodes[body.arguments[0]], [call.nodes[it] for it in op.operands[:3]]
            steps = getattr(own.node.iter, "args", [])[2:3]
            if steps and self.counts_down(op, own):
                self.unplaced.update(body.ops[:2])
                counter = self.graph.binary("addi", self.graph.binary("subi", bounds[1], counter), bounds[0])
            elif steps:
                scope.note(constants.of_value(steps[0], bounds[2], scope.variables))
            scope.variables.update((name, counter) for name, _ in own.assignments())
        return names

    def counts_down(self, loop: Op, own: Statement) -> bool:
        """Triton counts up also for a negative step, and starts the body by computing the variable from that."""
        body = loop.regions[0][0]
        if [op.name for op in body.ops[:2]] != ["arith.subi", "arith.addi"] or body.arguments[0].users != body.ops[:1]:
            return False
        return own.assignments()[0][0] in self.module.place(body.ops[1]).names

    def solve(self, carried: Node, final: Node, counter: Node, inner: set[Node]) -> None:
        """Gives a value that grows by the same step in each turn a formula. A pipelined loop has it turns ahead."""

        def is_invariant(node: Node) -> bool:
            return node is not counter and (
                node not in inner or bool(node.text) and all(map(is_invariant, node.operands))
            )

        graph, (first, following), (low, high, stride) = self.graph, carried.operands, counter.operands
        if is_invariant(step := following.operands[1]):
            turn = graph.binary("divsi", graph.binary("subi", counter, low), stride)
            one, zero = (graph.constant(it, low.type.element) for it in (1, 0))
            span = graph.binary("addi", graph.binary("subi", high, low), graph.binary("subi", stride, one))
            turns = graph.binary("maxsi", graph.binary("divsi", span, stride), zero)
            carried.formula, final.formula = (graph.advanced(first, step, it) for it in (turn, turns))
