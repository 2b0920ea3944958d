"""Which value each Python name has, while the operations of one call go by.

An operation has the line of its statement, and the name that the statement assigns. But so have the operations for
the parts of its expression, and `a = b` has none at all. So the IR is read side by side with the Python source.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from . import Refusal, constants
from .mlir import Op, Place
from .nodes import Node
from .statements import Arm, Function, Statement, adds_axis, passed

#: Why a name has no node. cudap words them.
CONSTEXPR, UNTRACED = "constexpr", "untraced"

Variables = dict[str, Node | str]


@dataclass
class Made:
    """One operation of a statement."""

    op: Op
    place: Place
    results: list[Node]

    def checks_overflow(self) -> bool:
        texts = [operand.text.split(",")[0] for result in self.results for operand in result.operands]
        is_wide = all(
            it.operands[0].type.element == "i64" for own in self.results for it in own.operands if it.operands
        )
        return texts == ["arith.cmpi sle", "arith.cmpi sge"] and is_wide and not self.op.results[0].users


@dataclass(eq=False)
class Scope:
    function: Function
    variables: Variables
    #: The constants whose values have been inferred.
    constants: dict[str, float] = field(default_factory=dict)
    #: The statement whose operations are going by, and those so far.
    statement: Statement | None = None
    made: list[Made] = field(default_factory=list)
    #: The index of the last statement that has been dealt with, and the arms that it is in.
    done: int = 0
    arms: tuple[Arm, ...] = ()

    def begin(self, statement: Statement) -> None:
        self.skip_to(statement.index, statement.arms)
        self.statement, self.done = statement, statement.index

    def skip_to(self, index: int, arms: tuple[Arm, ...]) -> None:
        """Ends the present statement, and applies those up to `index`, which have no operations."""
        self.finish()
        for statement, is_certain in self.function.skipped(self.done, index, {*self.arms, *arms}):
            found = [(name, self.alias(statement, value)) for name, value in statement.assignments()]
            for name, value in found:
                if is_certain or value == CONSTEXPR and name not in self.variables:
                    self.variables[name] = value
                elif self.variables.get(name) is not value:
                    self.variables[name] = UNTRACED
        self.done, self.arms = index - 1, arms

    def alias(self, statement: Statement, value: ast.expr | None) -> Node | str:
        """The value of an expression that has left no operation."""
        if statement.is_constexpr() or isinstance(statement.node, ast.For):
            return CONSTEXPR
        names = [it.id for it in passed(value) if isinstance(it, ast.Name)] if value else []
        source = next((self.variables[name] for name in names if name in self.variables), UNTRACED)
        return source if isinstance(source, Node) else UNTRACED

    def definitions(self, name: str) -> list[ast.AST]:
        """The statements that assign a name, and the function if it is a parameter."""
        own: list[ast.AST] = [it.node for it in self.function.statements if name in dict(it.assignments())]
        return own + [self.function.node] * (name in self.function.parameters)

    def note(self, found: Iterable[tuple[str, float]]) -> None:
        for name, number in found:
            # Any other may have several values in one call.
            own, outermost = self.definitions(name), [self.function.node, *self.function.node.body]
            is_fixed = len(own) == 1 and own[0] in outermost and not isinstance(own[0], ast.For)
            if is_fixed and self.variables.get(name) == CONSTEXPR:
                self.constants.setdefault(name, number)

    def constant(self, expression: ast.expr | None) -> float | None:
        """The value of a literal or of a constant's name."""
        if not isinstance(expression, ast.Name):
            return constants.literal(expression)
        match self.definitions(expression.id):
            case [ast.AnnAssign(value=value) as own] if self.variables.get(expression.id) == CONSTEXPR:
                is_earlier = not isinstance(value, ast.Name) or all(
                    getattr(it, "lineno", 0) < own.lineno for it in self.definitions(value.id)
                )
                return self.constants.get(expression.id, self.constant(value) if is_earlier else None)
        return self.constants.get(expression.id)

    def share_constants(self, callee: Scope) -> None:
        """Exchanges constants with a function that the present statement calls."""
        arguments = constants.passed_to(self.statement.node, callee.function) if self.statement else {}
        for name, value in arguments.items():
            if (number := self.constant(value)) is not None:
                callee.note([(name, number)])
            elif isinstance(value, ast.Name) and name in callee.constants:
                self.note([(value.id, callee.constants[name])])

    def finish(self) -> None:
        """Binds what the present statement assigns."""
        statement, made = self.statement, self.made
        self.statement, self.made = None, []
        if not statement or not made or hasattr(statement.node, "body"):
            return
        self.note(constants.of_ranges(statement.node, [node for it in made for node in it.results]))
        assigned = statement.assignments()
        target = getattr(statement.node, "targets", [getattr(statement.node, "target", None)])[0]
        if isinstance(target, ast.Name):
            # Others are of a header or a statement on the same line.
            own = [it for it in made if it.results and target.id in it.place.names]
            lines = [it.node.lineno for it in self.function.statements]
            if not own and any(it.place.names for it in made) and lines.count(statement.node.lineno) == 1:
                raise Refusal(f"{self.function.path} has changed since it was compiled")
            values = [self.result(own, assigned[0][1])]
        else:
            values = self.results(statement, made)
        for (name, expression), value in zip(assigned, values):
            if expression and isinstance(value, Node):
                self.note(constants.of_value(expression, value, self.variables))
        self.variables.update((name, value) for (name, _), value in zip(assigned, values))

    @staticmethod
    def result(made: list[Made], expression: ast.expr | None) -> Node | str:
        """The value of an expression with these operations: the last one's, unless it is a tuple or the like."""
        made, ops = [it for it in made if not it.checks_overflow()], {it.op for it in made}
        is_part = isinstance(expression, ast.Subscript) and not adds_axis(expression)
        if not made or len(made[-1].results) != 1 or is_part or isinstance(expression, ast.Tuple | ast.List):
            return UNTRACED
        users = [user for it in made[:-1] for result in it.op.results for user in result.users]
        stays_inside = all(ops.intersection([user, *user.block.enclosing()]) for user in users)
        return made[-1].results[0] if stays_inside else UNTRACED

    def results(self, statement: Statement, made: list[Made]) -> list[Node | str]:
        """The values of a statement that assigns a tuple of names."""
        assigned, ops = statement.assignments(), {it.op for it in made}
        made = [it for it in made if it.results and not it.checks_overflow()]
        # The frontend makes a constant twice to find the type of an operation.
        made = [it for it in made if it.op.name != "arith.constant" or it.op.results[0].users]
        ends = [it for it in made if not any(ops.intersection(result.users) for result in it.op.results)]
        nodes: list[Node | str] = [node for it in ends for node in it.results]
        target = getattr(statement.node, "targets", [None])[0]
        is_flat = isinstance(target, ast.Tuple) and all(isinstance(it, ast.Name) for it in target.elts)
        is_alias = [
            isinstance(value, ast.Name) and isinstance(self.variables.get(value.id), Node) for _, value in assigned
        ]
        if not is_flat or len(nodes) != is_alias.count(False) or len(ends) > 1 and not assigned[0][1]:
            return [UNTRACED] * len(assigned)
        return [self.alias(statement, value) if own else nodes.pop(0) for (_, value), own in zip(assigned, is_alias)]
