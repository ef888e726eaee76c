"""Generating a Triton function from the ``torch.fx`` trace of a formula."""

import linecache
import operator
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import fx

from textcrf_torch.ops.formula_registry import FORMULAS

_INFIX_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and_": "&", "or_": "|"}
_INFIX_OPERATORS |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}
_TEMPLATES: dict[Any, str] = {
    **{getattr(operator, name): f"{{}} {symbol} {{}}" for name, symbol in _INFIX_OPERATORS.items()},
    **{getattr(torch, name): f"tl.{name}({{}})" for name in ("exp", "exp2", "log", "sqrt")},
    operator.abs: "tl.abs({})",
    operator.neg: "-{}",
    torch.clamp: "tl.minimum(tl.maximum({}, {}), {})",
    torch.clamp_max: "tl.minimum({}, {})",
    torch.clamp_min: "tl.maximum({}, {})",
    torch.maximum: "tl.maximum({}, {})",
    torch.minimum: "tl.minimum({}, {})",
    torch.where: "tl.where({}, {}, {})",
}


def _format_expression(node: fx.Node) -> str:
    arguments = [f"v_{value.name}" if isinstance(value, fx.Node) else repr(value) for value in node.args]
    if node.target is operator.pow:
        return " * ".join(arguments[:1] * int(arguments[1]))
    return _TEMPLATES[node.target].format(*arguments)


@cache
def generate_function(name: str, scalars: tuple[float, ...]) -> Any:
    """Return ``f(a, a_stride, a_mask, b, b_stride, b_mask)``: the formula's outputs, given pointers to two rows."""
    graph, rows, outputs = FORMULAS[name].trace_graph(scalars)
    body = [
        f"v_{column.name} = tl.load({table} + {k} * {table}_stride, mask={table}_mask, other=0).to(tl.float32)"
        for table, row in zip("ab", rows, strict=False)
        for k, column in enumerate(row)
    ]
    body += [f"v_{node.name} = {_format_expression(node)}" for node in graph.nodes if node.op == "call_function"]
    results = "".join(f"v_{output.name}.to(tl.float32), " for output in outputs)
    header = "def formula(a, a_stride, a_mask, b, b_stride, b_mask):"
    source = "\n    ".join([header, *body, f"return {results}\n"])
    # Triton reads a function's source through ``inspect``, which finds it in ``linecache``.
    filename = f"<formula {name} {scalars}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    namespace = {"tl": tl, "__name__": name.replace(".", "_")}
    exec(compile(source, filename, "exec"), namespace)
    return triton.jit(namespace["formula"])
