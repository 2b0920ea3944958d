"""The statements of a Python function, and what those do that have left no operation in the IR."""

from __future__ import annotations

import ast
import functools
import os
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass

from . import Refusal

#: Functions and methods that may give their first argument back as it is.
PASSING = {"to", "cast", "multiple_of", "max_contiguous", "max_constancy", "broadcast_to", "reshape", "view"}
PASSING |= {"ravel", "expand_dims", "constexpr"}

#: A compound statement, and whether this is its `else`.
Arm = tuple[ast.stmt, bool]


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    #: Its place among the function's statements, and that of the last one inside it.
    index: int
    last: int
    #: The arms that it is in, from the outside in.
    arms: tuple[Arm, ...]

    def lines(self) -> tuple[int, int]:
        """Its first line and its last, or for a compound statement those of its header."""
        inner = getattr(self.node, "body", None)
        return self.node.lineno, max(inner[0].lineno - 1 if inner else self.node.end_lineno or 0, self.node.lineno)

    def assignments(self) -> list[tuple[str, ast.expr | None]]:
        """Each name that it assigns, with its own expression if it has one."""
        node = self.node
        if isinstance(node, ast.AugAssign):
            return pairs(node.target, ast.BinOp(node.target, node.op, node.value))
        if isinstance(node, ast.Assign | ast.AnnAssign):
            return pairs(node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value)
        if isinstance(node, ast.With):
            return [pair for item in node.items if item.optional_vars for pair in pairs(item.optional_vars, None)]
        return pairs(node.target, None) if isinstance(node, ast.For) else []

    def is_constexpr(self) -> bool:
        return isinstance(self.node, ast.AnnAssign) and "constexpr" in ast.unparse(self.node.annotation)

    def is_repeated(self) -> bool:
        """Whether it is in a `static_range`, and so compiled once for each turn."""
        return any(called(getattr(node, "iter", node)) == "static_range" for node, _ in self.arms)

    def may_repeat_its_end(self) -> bool:
        """Whether its last operation may have an equal one before it, with the same column."""
        own = self.assignments()
        value = own[0][1] if own else None
        operators: list[type[ast.operator]] = []
        while isinstance(value, ast.BinOp):
            operators, value = [*operators, type(value.op)], value.left
        is_variadic = not operators and (isinstance(value, ast.BoolOp) or called(value or self.node) in ("min", "max"))
        return len(own) > 1 or is_variadic or any(it is operators[0] for it in operators[1:])

    def surely_emits(self) -> bool:
        """Whether it leaves an operation if it is compiled at all."""
        if isinstance(self.node, ast.Expr):
            return called(self.node.value) == "store"
        return not self.is_constexpr() and any(value and emits(value) for _, value in self.assignments())


def pairs(target: ast.expr, value: ast.expr | None) -> list[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Tuple | ast.List):
        is_apart = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
        values = value.elts if is_apart and isinstance(value, ast.Tuple) else [None] * len(target.elts)
        return [pair for one, other in zip(target.elts, values) for pair in pairs(one, other)]
    if isinstance(target, ast.Subscript | ast.Attribute):
        return pairs(target.value, None)
    return [(target.id, value)] if isinstance(target, ast.Name) else []


def called(expression: ast.AST) -> str:
    """The last part of the name of the function, if it is a call."""
    function = expression.func if isinstance(expression, ast.Call) else None
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def passed(expression: ast.expr) -> list[ast.expr]:
    """What a call of one of `PASSING` may give back: its object, or its first argument."""
    if not (isinstance(expression, ast.Call) and called(expression) in PASSING):
        return [expression]
    own = [expression.func.value] if isinstance(expression.func, ast.Attribute) else []
    return [inner for outer in own + expression.args[:1] for inner in passed(outer)]


def emits(expression: ast.expr) -> bool:
    first = passed(expression)[0]
    if isinstance(first, ast.Constant):
        return isinstance(first.value, int | float)
    if isinstance(first, ast.Subscript):
        return adds_axis(first)
    return isinstance(first, ast.BinOp | ast.Compare | ast.UnaryOp | ast.Call)


def adds_axis(subscript: ast.Subscript) -> bool:
    return any(isinstance(part, ast.Constant) and part.value is None for part in ast.walk(subscript.slice))


@functools.cache
def parse(path: str) -> ast.Module:
    try:
        with tokenize.open(path) as file:
            return ast.parse(file.read())
    except (OSError, SyntaxError, ValueError) as error:
        raise Refusal(f"its source {path} cannot be read") from error


class Function:
    """The function that is defined at a line of a file."""

    def __init__(self, path: str, line: int) -> None:
        definitions = (it for it in ast.walk(parse(path)) if isinstance(it, ast.FunctionDef))
        node = next((it for it in definitions if it.lineno == line), None)
        if not node:
            raise Refusal(f"{path} has changed since it was compiled")
        self.path, self.node = path, node
        self.parameters = [it.arg for it in node.args.posonlyargs + node.args.args + node.args.kwonlyargs]
        self.statements = [Statement(node, 0, 0, ())]
        self.add(node.body, ())
        self.statements[0].last = len(self.statements) - 1

    def is_in(self, path: str) -> bool:
        return os.path.normpath(self.path) == os.path.normpath(path)

    def add(self, body: list[ast.stmt], arms: tuple[Arm, ...]) -> None:
        for node in body:
            own = Statement(node, len(self.statements), 0, arms)
            self.statements.append(own)
            self.add(getattr(node, "body", []), (*arms, (node, False)))
            self.add(getattr(node, "orelse", []), (*arms, (node, True)))
            own.last = len(self.statements) - 1

    def at(self, line: int, kind: type[ast.stmt] = ast.stmt) -> Statement | None:
        """The innermost statement of a kind that has `line`."""
        around = (it for it in reversed(self.statements[1:]) if it.node.lineno <= line <= (it.node.end_lineno or 0))
        return next((it for it in around if isinstance(it.node, kind)), None)

    def inside(self, outer: Statement) -> list[Statement]:
        return self.statements[outer.index + 1 : outer.last + 1]

    def skipped(self, after: int, before: int, taken: set[Arm]) -> Iterator[tuple[Statement, bool]]:
        """The statements between two that may have run and left no operation, each with whether it surely has run.

        `taken` are the arms that are known to have been compiled. An `if` on a `constexpr` leaves no trace of itself.
        """
        between = self.statements[after + 1 : before]
        if before <= after:
            loops = [it for it in self.statements[:before] if isinstance(it.node, ast.For) and it.last >= after]
            loop = loops[-1] if loops else self.statements[0]
            between, taken = (
                self.statements[after + 1 : loop.last + 1] + self.statements[loop.index + 1 : before],
                set(),
            )
        dead = {(node, not is_else) for node, is_else in taken} - taken
        dead |= {it.arms[-1] for it in between if it.arms and it.arms[-1] not in taken and it.surely_emits()}
        for statement in between:
            if not dead.intersection(statement.arms) and not statement.surely_emits():
                arms = [arm for arm in statement.arms if not isinstance(arm[0], ast.With)]
                yield statement, taken.issuperset(arms) and not statement.is_repeated()
