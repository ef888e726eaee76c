"""Byte and bit instructions that every CPU has and Numba does not expose."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _emit_load(context: Any, builder: Any, array_type: Any, arguments: Any, value_type: Any) -> Any:
    """Emit an unaligned load of ``value_type`` from ``array[index]``, given ``arguments = (array, index)``."""
    pointer = builder.gep(context.make_array(array_type)(context, builder, arguments[0]).data, [arguments[1]])
    return builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1)


@intrinsic
def load_sign_masks(typing_context: Any, row: Any, start: Any) -> Any:
    """Return the bit masks of the positive and of the negative values among the 64 bytes from ``row[start]``."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(8), 64)
        values = _emit_load(context, builder, row, arguments, vector_type)
        masks = [builder.bitcast(builder.icmp_signed(op, values, vector_type(None)), ir.IntType(64)) for op in "><"]
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.uint64, 2)(row, types.int64), generate_code


@intrinsic
def load_byte_pair(typing_context: Any, row: Any, start: Any) -> Any:
    """Return ``row[start]`` and ``row[start + 1]`` as the low and high byte of a uint16."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_load(context, builder, row, arguments, ir.IntType(16))

    return types.uint16(row, types.int64), generate_code


@intrinsic
def count_bits(typing_context: Any, word: Any) -> Any:
    """Return the population count of a uint64."""
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of a uint64, or 64 for zero."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate_code
