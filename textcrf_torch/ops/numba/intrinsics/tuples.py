"""Conversions between table rows and tuples."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def load_rows(typing_context: Any, row_classes: Any, tables: Any, indices: Any) -> Any:
    """Load row ``indices[k]`` of the contiguous float32 ``tables[k]`` as the named tuple ``row_classes[k]``."""
    classes = [row_class.instance_class for row_class in row_classes]
    row_types = [types.NamedUniTuple(types.float32, len(row_class._fields), row_class) for row_class in classes]

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = []
        for k, row_type in enumerate(row_types):
            array = context.make_array(tables[k])(context, builder, builder.extract_value(arguments[1], k))
            start = builder.mul(builder.extract_value(arguments[2], k), builder.extract_value(array.shape, 1))
            pointer = builder.bitcast(builder.gep(array.data, [start]), context.get_value_type(row_type).as_pointer())
            rows.append(builder.load(pointer, align=4))
        return context.make_tuple(builder, signature.return_type, rows)

    return types.Tuple(row_types)(row_classes, tables, types.UniTuple(types.intp, 2)), generate_code


def _emit_element_pointers(context: Any, builder: Any, array_type: Any, arguments: Any, count: int) -> list[Any]:
    """Emit pointers to ``count`` elements of a contiguous array, given ``arguments = (array, flat index, ...)``."""
    start = builder.gep(context.make_array(array_type)(context, builder, arguments[0]).data, [arguments[1]])
    return [builder.gep(start, [arguments[1].type(k)]) for k in range(count)]


@intrinsic
def store_tuple(typing_context: Any, array: Any, start: Any, values: Any) -> Any:
    """Store ``values`` from the flat index ``start`` of a contiguous array. A loop would jump on every element."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for k, pointer in enumerate(_emit_element_pointers(context, builder, array, arguments, len(values))):
            builder.store(
                context.cast(builder, builder.extract_value(arguments[2], k), values[k], array.dtype), pointer
            )

    return types.void(array, types.intp, values), generate_code


@intrinsic
def add_tuple(typing_context: Any, array: Any, start: Any, values: Any) -> Any:
    """Like ``store_tuple``, but add ``values`` to the elements of an integer array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for k, pointer in enumerate(_emit_element_pointers(context, builder, array, arguments, len(values))):
            value = context.cast(builder, builder.extract_value(arguments[2], k), values[k], array.dtype)
            builder.store(builder.add(builder.load(pointer), value), pointer)

    return types.void(array, types.intp, values), generate_code
