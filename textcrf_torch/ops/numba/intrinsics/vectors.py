"""A SIMD vector of float32 as a Numba value, loaded from and stored to raw addresses.

Numba vectorizes only long loops, and the layers here have 16 to 96 channels. LLVM maps these values to the machine's
vector registers. No address is checked here: the callers validate their tensors.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 16


class Vector(types.Type):
    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        super().__init__(f"Vector{lane_count}")


register_model(Vector)(
    lambda manager, vector: models.PrimitiveModel(manager, vector, ir.VectorType(ir.FloatType(), vector.lane_count))
)


def _emit_pointer(builder: Any, arguments: Any, value_type: Any) -> Any:
    address, index = arguments[-2:]
    floats = builder.inttoptr(address, ir.FloatType().as_pointer())
    return builder.bitcast(builder.gep(floats, [index]), value_type.as_pointer())


def _emit_broadcast(builder: Any, value: Any, lane_count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lane_count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lane_count)(None))


@intrinsic
def fill_vector(typing_context: Any, value: Any) -> Any:
    """Return ``value`` in each of ``LANE_COUNT`` lanes."""
    return Vector(LANE_COUNT)(types.float32), lambda _, b, __, args: _emit_broadcast(b, args[0], LANE_COUNT)


@intrinsic
def fill_wide_vector(typing_context: Any, value: Any) -> Any:
    """Return ``value`` in each of ``2 * LANE_COUNT`` lanes."""
    return Vector(2 * LANE_COUNT)(types.float32), lambda _, b, __, args: _emit_broadcast(b, args[0], 2 * LANE_COUNT)


@intrinsic
def has_avx512(typing_context: Any) -> Any:
    """Return whether the compilation target has AVX-512, whose 32 registers hold a tile of wide vectors."""
    return types.boolean(), lambda context, *_: ir.IntType(1)("+avx512f" in context.codegen().magic_tuple()[2])


@intrinsic
def get_lane_count(typing_context: Any, vector: Any) -> Any:
    return types.int64(vector), lambda *_: ir.IntType(64)(vector.lane_count)


@intrinsic
def load_vector(typing_context: Any, like: Any, address: Any, index: Any) -> Any:
    """Load a vector of the type of ``like``, starting ``index`` floats after ``address``."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_pointer(builder, arguments, arguments[0].type), align=4)

    return like(like, types.intp, types.intp), generate_code


@intrinsic
def load_broadcast(typing_context: Any, like: Any, address: Any, index: Any) -> Any:
    """Load the float at ``index`` into every lane of a vector of the type of ``like``."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_emit_pointer(builder, arguments, ir.FloatType()))
        return _emit_broadcast(builder, value, like.lane_count)

    return like(like, types.intp, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, vector: Any, address: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[0], _emit_pointer(builder, arguments, arguments[0].type), align=4)

    return types.void(vector, types.intp, types.intp), generate_code


@intrinsic
def add_vectors(typing_context: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@intrinsic
def add_product(typing_context: Any, accumulator: Any, a: Any, b: Any) -> Any:
    """Return ``accumulator + a * b``, as a fused multiply-add where the CPU has one."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], builder.fmul(*arguments[1:], flags=["contract"]), flags=["contract"])

    return a(accumulator, a, b), generate_code


@intrinsic
def clamp_min(typing_context: Any, vector: Any, minimum: Any) -> Any:
    """Return the lane-wise maximum. A NaN in ``vector`` propagates."""
    return vector(vector, minimum), lambda _, b, __, args: b.select(b.fcmp_ordered("<", *args), args[1], args[0])


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{vector.lane_count}f32"
        reduction = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduction, [ir.FloatType()(0), arguments[0]], fastmath=["reassoc"])

    return types.float32(vector), generate_code
