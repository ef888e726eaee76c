"""Registration of result dataclasses as pytrees whose leaves are all tensors. torch has no public API for this."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils import _pytree

_TENSOR_PLACEHOLDER = {"tensor": True}

# The structure of the fields, and their leaves with a placeholder for each tensor, as JSON.
_Context = tuple[_pytree.TreeSpec, str]


def map_tensors[Tree](function: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    """Return a copy of ``tree`` with ``function`` applied to each tensor."""
    return _pytree.tree_map_only(Tensor, function, tree)


def register_named_tuples(*tuple_classes: type) -> None:
    """Let ``torch.export.save`` serialize results that contain these named tuples."""
    for tuple_class in tuple_classes:
        _pytree._register_namedtuple(tuple_class, serialized_type_name=f"textcrf_torch.{tuple_class.__name__}")


def register_result_class(result_class: type) -> None:
    """Register a dataclass whose fields are pytrees of tensors and JSON-serializable constants."""

    def flatten_with_keys(result: Any) -> tuple[list[tuple[Any, Tensor]], _Context]:
        tensors, context = flatten_result(result)
        return [(_pytree.SequenceKey(index), tensor) for index, tensor in enumerate(tensors)], context

    def flatten_result(result: Any) -> tuple[list[Tensor], _Context]:
        fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
        leaves, structure = _pytree.tree_flatten(fields)
        constants = [_TENSOR_PLACEHOLDER if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)], (structure, json.dumps(constants))

    def build_result(tensors: Any, context: _Context) -> Any:
        structure, constants = context
        tensors = iter(tensors)
        leaves = [next(tensors) if leaf == _TENSOR_PLACEHOLDER else leaf for leaf in json.loads(constants)]
        return result_class(**_pytree.tree_unflatten(leaves, structure))

    _pytree.register_pytree_node(
        result_class,
        flatten_result,
        build_result,
        serialized_type_name=f"{result_class.__module__}.{result_class.__qualname__}",
        to_dumpable_context=lambda context: [_pytree.treespec_dumps(context[0]), context[1]],
        from_dumpable_context=lambda dumped: (_pytree.treespec_loads(dumped[0]), dumped[1]),
        flatten_with_keys_fn=flatten_with_keys,
    )
