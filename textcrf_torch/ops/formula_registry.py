"""The registered formulas. A ``torch.library`` operator cannot take a function, so it takes the formula's name."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, get_type_hints

from torch import fx


class Formula:
    """A function of one or two named tuples of columns, followed by floats, that returns a tuple of columns."""

    def __init__(self, function: Callable[..., tuple[Any, ...]]) -> None:
        annotations = [annotation for name, annotation in get_type_hints(function).items() if name != "return"]
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.row_classes = tuple(annotation for annotation in annotations if annotation is not float)
        self.input_counts = tuple(len(row_class._fields) for row_class in self.row_classes)
        self.scalar_count = len(annotations) - len(self.row_classes)

    def trace_graph(self, scalars: Sequence[float]) -> tuple[fx.Graph, list[list[fx.Node]], list[fx.Node]]:
        """Return the formula's graph, the placeholders of each input row, and the output nodes."""
        graph = fx.Graph()
        tracer = fx.proxy.GraphAppendingTracer(graph)
        nodes = [
            [graph.placeholder(f"{table}{k}") for k in range(count)]
            for table, count in zip("ab", self.input_counts, strict=False)
        ]
        rows = [
            row_class(*(fx.Proxy(node, tracer) for node in row))
            for row_class, row in zip(self.row_classes, nodes, strict=True)
        ]
        return graph, nodes, [output.node for output in self.function(*rows, *scalars)]

    @cached_property
    def output_count(self) -> int:
        """The number of columns that the formula returns."""
        return len(self.trace_graph([1.0] * self.scalar_count)[2])


FORMULAS: dict[str, Formula] = {}


def register_formula(function: Callable[..., tuple[Any, ...]]) -> Formula:
    """Add ``function`` to ``FORMULAS`` under its qualified name."""
    formula = Formula(function)
    FORMULAS[formula.name] = formula
    return formula
