"""The values of `constexpr` names. Triton's cache does not have them, so they are read off literals and uses."""

from __future__ import annotations

import ast
import re
import struct
from collections.abc import Iterator, Mapping

from .nodes import Node
from .statements import Function, adds_axis, called

OPERATORS = {ast.Add: "arith.addi", ast.Sub: "arith.subi", ast.Mult: "arith.muli"}
OPERATORS |= {ast.FloorDiv: "arith.divsi", ast.Mod: "arith.remsi"}

Found = Iterator[tuple[str, int]]


def literal(expression: ast.expr | None) -> float | None:
    """The value of a number such as `-1.5` or `True`, if that fits 64 bits."""
    if isinstance(expression, ast.UnaryOp) and isinstance(expression.op, ast.USub):
        number = literal(expression.operand)
        return None if number is None else -number
    value = expression.value if isinstance(expression, ast.Constant) else None
    return value if isinstance(value, float) or isinstance(value, int) and value < 1 << 63 else None


def described(number: float) -> dict[str, object]:
    """A constant as cudap reads it: its bits, and its type unless it is an integer."""
    if isinstance(number, float):
        return {"element": "f64", "home": {"constant": struct.unpack("q", struct.pack("d", number))[0]}}
    return {"element": "i1" if isinstance(number, bool) else None, "home": {"constant": int(number)}}


def of_ranges(statement: ast.AST, nodes: list[Node]) -> Found:
    """From the calls of `arange` in a statement, given the nodes that it has made."""
    calls = [it for it in ast.walk(statement) if isinstance(it, ast.Call) and called(it) == "arange"]
    ranges = [node for node in nodes if node.kind == "tt.make_range"]
    if len(calls) == len(ranges):
        for call, node in zip(sorted(calls, key=lambda it: (it.lineno, it.col_offset)), ranges):
            end = re.search(r"end = (\d+)", node.text)
            if end and len(call.args) == 2 and isinstance(call.args[1], ast.Name):
                yield call.args[1].id, int(end[1])


def passed_to(statement: ast.AST, function: Function) -> dict[str, ast.expr]:
    """What a statement passes for each parameter of a function, if it has one call of that."""
    calls = [it for it in ast.walk(statement) if isinstance(it, ast.Call) and called(it) == function.node.name]
    if (
        len(calls) != 1
        or not isinstance(calls[0].func, ast.Name)
        or any(isinstance(it, ast.Starred) for it in calls[0].args)
    ):
        return {}
    return dict(zip(function.parameters, calls[0].args)) | {it.arg: it.value for it in calls[0].keywords if it.arg}


def of_value(expression: ast.expr, node: Node, variables: Mapping[str, object]) -> Found:
    """From an expression whose value is `node`."""
    if isinstance(expression, ast.Name) and (number := node.integer()) is not None:
        yield expression.id, number
    elif isinstance(expression, ast.Subscript) and adds_axis(expression):
        yield from of_value(expression.value, node, variables)
    elif isinstance(expression, ast.Call) and called(expression) in ("zeros", "full") and expression.args:
        sizes = getattr(expression.args[0], "elts", [])
        if len(sizes) == len(node.type.shape):
            yield from ((size.id, own) for size, own in zip(sizes, node.type.shape) if isinstance(size, ast.Name))
    elif isinstance(expression, ast.BinOp):
        node, first = node.bare(), expression.left
        while isinstance(first, ast.BinOp):
            first = first.left
        # Triton swaps the operands of `offset + pointer`.
        start = variables.get(getattr(first, "id", ""))
        is_offset = isinstance(expression.op, ast.Add) and isinstance(start, Node) and "!" in start.type.element
        if node.kind == ("tt.addptr" if is_offset else OPERATORS.get(type(expression.op))):
            yield from of_value(expression.left, node.operands[0], variables)
            yield from of_value(expression.right, node.operands[1], variables)
