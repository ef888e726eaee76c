"""A work-stealing ``parallel_for`` for use inside kernels.

Numba's ``parallel=True`` changes torch's thread count and kills forked DataLoader workers, and a Python thread takes
longer to wake than most of these kernels run. Tasks are therefore distributed in compiled code.
"""

import ctypes
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_COUNTER_STRIDE = 16  # In words; keeps the threads' counters on separate cache lines.
_INT, _WORD, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()


class ThreadPool(ctypes.Structure):
    """What ``parallel_for`` reads, and the timing that it writes back. Kernels receive this structure's address."""

    _fields_ = (
        ("thread_count", ctypes.c_int64),
        ("run_parallel", ctypes.c_uint64),  # The address of a function like ``GOMP_parallel``.
        ("get_thread_index", ctypes.c_uint64),  # Like ``omp_get_thread_num``, or 0.
        ("get_time", ctypes.c_uint64),  # Like ``omp_get_wtime``, or 0.
        ("saved_seconds", ctypes.c_double),  # Accumulates the threads' total task time minus the elapsed time.
    )


_POOL_TYPE = ir.LiteralStructType([_WORD, _WORD, _WORD, _WORD, _DOUBLE])


def _emit_optional_call(builder: Any, address: Any, result_type: Any) -> Any:
    """Emit a call without arguments to the function at ``address``. The result is 0 if ``address`` is 0."""
    result = cgutils.alloca_once(builder, result_type)
    builder.store(result_type(0), result)
    with builder.if_then(cgutils.is_not_null(builder, address)):
        function = builder.inttoptr(address, ir.FunctionType(result_type, []).as_pointer())
        builder.store(builder.call(function, []), result)
    return builder.load(result)


def _emit_elapsed_update(builder: Any, pool_pointer: Any, get_time: Any, start_time: Any, operation: str) -> None:
    """Emit an atomic ``"fadd"`` or ``"fsub"`` of the time since ``start_time`` on ``saved_seconds``."""
    with builder.if_then(cgutils.is_not_null(builder, get_time)):
        elapsed = builder.fsub(_emit_optional_call(builder, get_time, _DOUBLE), start_time)
        builder.atomic_rmw(operation, cgutils.gep_inbounds(builder, pool_pointer, 0, 4), elapsed, "monotonic")


@intrinsic
def parallel_for(typing_context: Any, pool: Any, task: Any, task_count: Any, arguments: Any) -> Any:
    """Call the ``@register_task`` function ``task(index, *arguments)`` for each index below ``task_count``.

    Each thread starts on its own range of indices, so that the rows it wrote last are still in its cache, and then
    steals from the other ranges.
    """
    task_signature = types.void(types.intp, *arguments)
    compiled_task = numba.njit(task.typing_key, error_model="numpy").get_compile_result(task_signature)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pool_pointer = builder.inttoptr(values[0], _POOL_TYPE.as_pointer())
        thread_count, run_parallel, _, get_time = cgutils.unpack_tuple(builder, builder.load(pool_pointer), 4)
        counters = builder.alloca(_WORD, builder.mul(thread_count, _WORD(_COUNTER_STRIDE)))
        cgutils.memset(builder, counters, builder.mul(thread_count, _WORD(8 * _COUNTER_STRIDE)), 0)
        fields = [_WORD(0), values[2], pool_pointer, counters, values[3]]
        job = cgutils.make_anonymous_struct(builder, fields)
        worker = _emit_worker(context, builder.module, job.type, compiled_task)
        job_pointer = cgutils.alloca_once_value(builder, job)
        is_parallel = builder.and_(*(builder.icmp_signed(">", count, _WORD(1)) for count in (thread_count, values[2])))
        start_time = _emit_optional_call(builder, get_time, _DOUBLE)
        with builder.if_else(is_parallel) as (parallel_branch, serial_branch):
            with parallel_branch:
                function_type = ir.FunctionType(ir.VoidType(), [worker.type, job_pointer.type, _INT, _INT])
                function = builder.inttoptr(run_parallel, function_type.as_pointer())
                builder.call(function, [worker, job_pointer, builder.trunc(thread_count, _INT), _INT(0)])
            with serial_branch:
                builder.call(worker, [job_pointer])
        _emit_elapsed_update(builder, pool_pointer, get_time, start_time, "fsub")
        with builder.if_then(cgutils.is_not_null(builder, builder.extract_value(builder.load(job_pointer), 0))):
            context.call_conv.return_user_exc(builder, MemoryError, ("A CPU kernel could not allocate memory.",))

    return types.void(types.intp, task, types.intp, arguments), generate_code


def _emit_worker(context: Any, module: Any, job_type: Any, compiled_task: Any) -> Any:
    """Emit the C function that each thread runs. It sets the job's first field if a task raises."""
    function_type = ir.FunctionType(ir.VoidType(), [job_type.as_pointer()])
    worker = ir.Function(module, function_type, module.get_unique_name("worker"))
    worker.linkage = "internal"
    builder = ir.IRBuilder(worker.append_basic_block())
    _, task_count, pool_pointer, counters, arguments = cgutils.unpack_tuple(builder, builder.load(worker.args[0]), 5)
    thread_count, _, get_thread_index, get_time = cgutils.unpack_tuple(builder, builder.load(pool_pointer), 4)
    arguments = cgutils.unpack_tuple(builder, arguments, len(arguments.type))
    for position, argument_type in enumerate(compiled_task.signature.args[1:]):
        if isinstance(argument_type, types.Array):  # Borrowed without its reference count, to avoid contention on it.
            array = context.make_array(argument_type)(context, builder, arguments[position])
            array.meminfo = array.meminfo.type(None)
            arguments[position] = array._getvalue()
    context.add_linking_libs([compiled_task.library])
    thread_index = builder.zext(_emit_optional_call(builder, get_thread_index, _INT), _WORD)
    start_time = _emit_optional_call(builder, get_time, _DOUBLE)
    with cgutils.for_range(builder, thread_count) as range_loop:
        owner = builder.urem(builder.add(thread_index, range_loop.index), thread_count)
        start, stop = (
            builder.udiv(builder.mul(builder.add(owner, _WORD(k)), task_count), thread_count) for k in (0, 1)
        )
        counter = builder.gep(counters, [builder.mul(owner, _WORD(_COUNTER_STRIDE))])
        with cgutils.for_range(builder, builder.sub(stop, start)) as task_loop:
            index = builder.add(start, builder.atomic_rmw("add", counter, _WORD(1), "monotonic"))
            with builder.if_then(builder.icmp_signed(">=", index, stop)):
                task_loop.do_break()
            status, _ = context.call_internal_no_propagate(
                builder, compiled_task.fndesc, compiled_task.signature, [index, *arguments]
            )
            with builder.if_then(status.is_error):
                builder.store(_WORD(1), cgutils.gep_inbounds(builder, worker.args[0], 0, 0))
    _emit_elapsed_update(builder, pool_pointer, get_time, start_time, "fadd")
    builder.ret_void()
    return worker
