"""Capturing a module's inference as CUDA graphs, and replaying them.

``torch.compile(mode="reduce-overhead")`` is not used: it needs Inductor, and each call overwrites the last results.
"""

import gc
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from textcrf_torch.ops import dispatch, torch_internals
from textcrf_torch.ops.torch_internals import tree_flatten, tree_leaves, tree_unflatten

MAX_FUSED_GRAPHS = 8  # Dynamo's default recompilation limit. Further graphs are captured unfused.
_MISSES_TO_CAPTURE = 2  # A capture costs about three eager calls, which a shape that occurs once never repays.
_MISSES_TO_EVICT = 16  # Keeps a cycle of more shapes than the cache holds from recapturing on every call.
_MAX_TRACKED_SHAPES = 4096
_INDUCTOR_OPTIONS: dict[str, Any] = {"online_softmax": False}  # It gains nothing on two labels, and warns about that.
_SCALAR_TYPES = frozenset({bool, int, float, str, type(None)})
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
_CAPTURE_LOCK = threading.RLock()  # All caches share one capture stream per device.


class HostSyncDetector(torch_internals.EagerDispatchMode):
    """Record the operators that read from the device or copy to it. A CUDA graph can contain neither."""

    def __init__(self) -> None:
        super().__init__()
        self.operator_names: list[str] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        if name in ("index", "index_put", "index_put_"):
            synchronizes = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            tags = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
            synchronizes = name == "lift_fresh" or any(tag in operator.tags for tag in tags)
        tensors = (leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor))
        if synchronizes or any(dispatch.is_on_host(tensor) and tensor.numel() for tensor in tensors):
            self.operator_names.append(name)
        return result


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    # Streams come from a fixed pool per priority. Other threads' copy streams rarely use the high-priority one.
    return torch.cuda.Stream(device, priority=-1)


@contextmanager
def _suppress_garbage_collection() -> Iterator[None]:
    """Destroying an unreferenced CUDA graph would invalidate the capture in progress."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GraphPool:
    """Captures graphs that share their scratch memory, and therefore must not run concurrently."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.handle = torch.cuda.graph_pool_handle()
        self.last_use = torch.cuda.Event()

    def capture_graph(self, run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """Return a function that replays ``run``, and the outputs that each replay overwrites."""
        graph = torch.cuda.CUDAGraph()
        with _CAPTURE_LOCK, self._set_capture_stream():
            run()  # Libraries initialize on a stream's first use, which cannot be captured.
            torch.cuda.empty_cache()  # The allocator cannot release cached blocks during a capture.
            # ``torch.cuda.graph`` would synchronize the whole device, and leave its stream current on failure.
            with _suppress_garbage_collection():
                graph.capture_begin(self.handle, capture_error_mode="thread_local")
                try:
                    outputs = run()
                finally:
                    graph.capture_end()
        return graph.replay, outputs

    @contextmanager
    def _set_capture_stream(self) -> Iterator[None]:
        caller_stream, stream = torch.cuda.current_stream(), _get_capture_stream(self.device)
        stream.wait_stream(caller_stream)
        with torch.cuda.stream(stream):
            yield
        caller_stream.wait_stream(stream)

    @contextmanager
    def serialize_use(self) -> Iterator[None]:
        """Order the enclosed work after the pool's previous use, which may have been on another stream."""
        with torch.cuda.device(self.device):
            self.last_use.wait()
            yield
            self.last_use.record()

    def wait_until_idle(self) -> None:
        """Block until the device has finished the previous use, after which its buffers may be freed."""
        self.last_use.synchronize()


class CapturedGraph(NamedTuple):
    """A CUDA graph with its static buffers."""

    replay: Callable[[], None]
    inputs: list[Any]
    outputs: list[Any]  # The leaves of the result.
    output_structure: Any
    byte_count: int

    def run_on(self, inputs: Sequence[Any]) -> Any:
        """Replay on ``inputs``, padded with zeros to the captured batch size, and return copies of their outputs."""
        size, capacity = inputs[0].shape[0], self.inputs[0].shape[0]
        copies = {}
        for buffer, tensor in zip(self.inputs, inputs, strict=True):
            if isinstance(tensor, Tensor):
                if size == capacity:
                    buffer.copy_(tensor)
                else:
                    buffer[:size].copy_(tensor)
                    buffer[size:].zero_()
                copies[id(buffer)] = tensor  # An output that is an input is the caller's tensor, as in eager mode.
        self.replay()
        for leaf in self.outputs:
            if isinstance(leaf, Tensor) and id(leaf) not in copies:
                copies[id(leaf)] = (leaf if size == capacity else leaf[: leaf.shape[0] // capacity * size]).clone()
        return tree_unflatten([copies.get(id(leaf), leaf) for leaf in self.outputs], self.output_structure)


def _compute_fingerprint(modules: Sequence[nn.Module]) -> list[Any]:
    """Return what a captured graph holds constant: the modules' types and settings, and their tensors' addresses."""
    fingerprint: list[Any] = []
    for module in modules:
        fingerprint.append(type(module))
        attributes = vars(module)
        settings = [attributes[name] for name in attributes if name not in _MODULE_INTERNALS and name[0] != "_"]
        tensors = *torch_internals.get_parameters(module).values(), *torch_internals.get_buffers(module).values()
        for value in (*settings, *tensors):
            if type(value) in _SCALAR_TYPES:
                fingerprint.append(value)
            else:
                fingerprint.append((value.data_ptr(), value.dtype) if isinstance(value, Tensor) else repr(value))
    return fingerprint


def _fuse_operators(function: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
    """Return ``function`` compiled by Inductor for ``inputs``, or unchanged if compilation fails."""
    try:
        fused = torch.compile(function, fullgraph=True, dynamic=False, options=_INDUCTOR_OPTIONS)
        fused(*inputs)
    except Exception as error:  # The compiler's errors have no common base class.
        warnings.warn(f"torch.compile failed, so the CUDA graph is captured unfused: {error}", stacklevel=1)
        return function
    return fused


class CudaGraphCache:
    """The CUDA graphs of a module, by input shape. Thread-safe; copies and pickles start empty.

    Call it as ``cache(module, function, *inputs)`` in place of ``function(*inputs)``. The function must depend only on
    its inputs and on the module's tensors and public attributes, and must return a pytree. ``inputs[0]`` is a tensor;
    each other input is a tensor or a hashable value. Functions that share a cache must differ in their input count.
    The function runs eagerly wherever replay could differ from that:
    see docs/devices.md.

    Args:
        enabled: whether to use graphs. Setting the environment variable ``TEXTCRF_CUDA_GRAPHS=0`` also disables them.
        fuse: whether to compile the function with Inductor before capture, and to capture user-defined submodules.
        pad_batch: whether a graph may serve a smaller batch. This requires that samples are independent, that every
            input tensor is ``(B,...)``, and that every output tensor is ``(B*N,...)`` in sample order.
        max_graphs: the most graphs to keep. The least recently used is evicted.
        max_bytes: the limit on the input and output buffers of all graphs but the newest.
    """

    def __init__(
        self,
        enabled: bool = True,
        fuse: bool = False,
        pad_batch: bool = True,
        max_graphs: int = 64,
        max_bytes: int = 2**30,
    ) -> None:
        self.enabled = enabled
        self.fuse = fuse
        self.pad_batch = pad_batch
        self.max_graphs = max_graphs
        self.max_bytes = max_bytes
        self.replay_count = 0
        self._lock = threading.RLock()
        self._graphs: dict[tuple[Hashable, int], CapturedGraph] = {}  # By signature and batch size, oldest use first.
        self._miss_counts: Counter[Hashable] = Counter()
        self._fingerprint: list[Any] = []
        self._pool: GraphPool | None = None
        self._is_capturable = True
        self._fused_count = 0

    def __reduce__(self) -> tuple:
        return type(self), (self.enabled, self.fuse, self.pad_batch, self.max_graphs, self.max_bytes)

    def __repr__(self) -> str:
        return f"CudaGraphCache(enabled={self.enabled}, fuse={self.fuse}, pad_batch={self.pad_batch})"

    @property
    def graph_count(self) -> int:
        """The number of graphs in the cache."""
        return len(self._graphs)

    def clear_graphs(self) -> None:
        """Release every graph and its device memory."""
        with self._lock:
            if self._pool is not None:
                self._pool.wait_until_idle()
            self._graphs.clear()
            self._miss_counts.clear()
            self._pool = None
            self._is_capturable = True
            self._fused_count = 0

    def __call__[Result](
        self,
        module: nn.Module,
        function: Callable[..., Result],
        *inputs: Any,
        on_miss: Callable[..., Result] | None = None,
    ) -> Result:
        """Return ``function(*inputs)``, replayed from a graph if possible.

        ``on_miss``, an equivalent of ``function``, runs in its place if only a graph for this shape is lacking.
        """
        if not (self.enabled and dispatch.can_capture_graph(inputs[0])):
            return function(*inputs)
        modules = torch_internals.list_modules(module)
        if self._can_replay(modules, inputs):
            fingerprint = [inputs[0].device, self.fuse, *_compute_fingerprint(modules)]
            with self._lock:
                if fingerprint != self._fingerprint:
                    self.clear_graphs()
                    self._fingerprint = fingerprint
                if self._is_capturable:
                    pool = self._pool = self._pool or GraphPool(inputs[0].device)
                    with pool.serialize_use():
                        if graph := self._find_graph(pool, function, inputs):
                            self.replay_count += 1
                            return graph.run_on(inputs)
                if self._is_capturable:
                    function = on_miss or function
        return function(*inputs)

    def _can_replay(self, modules: list[nn.Module], inputs: Sequence[Any]) -> bool:
        if os.environ.get("TEXTCRF_CUDA_GRAPHS") == "0" or not inputs[0].numel():
            return False
        if any(module.training for module in modules) or torch_internals.has_forward_hooks(modules[1:]):
            return False
        # A user's submodule may have Python side effects or state, which a replay would skip.
        packages = "textcrf_torch.", "torch.", "kornia."
        if not self.fuse and not all(type(module).__module__.startswith(packages) for module in modules[1:]):
            return False
        tensors = (value for value in inputs if isinstance(value, Tensor))
        return not (torch.is_grad_enabled() and dispatch.needs_gradient(*tensors, *modules[0].parameters()))

    def _find_graph(self, pool: GraphPool, function: Callable[..., Any], inputs: Sequence[Any]) -> CapturedGraph | None:
        """Return the graph for ``inputs``, capturing it if their shape has recurred."""
        size, start = inputs[0].shape[0], int(self.pad_batch)
        signature = tuple((x.shape[start:], x.dtype) if isinstance(x, Tensor) else x for x in inputs)
        key = signature, size
        if key not in self._graphs:
            if len(self._miss_counts) >= _MAX_TRACKED_SHAPES:
                self._miss_counts.clear()
            self._miss_counts[key] += 1
            # Even a mostly empty graph is faster than eager launches, so a larger batch serves until this one recurs.
            capacities = [capacity for other, capacity in self._graphs if other == signature and capacity > size]
            if capacities:
                should_capture = min(capacities) >= 2 * size and self._miss_counts[key] >= _MISSES_TO_EVICT
            elif self._is_full():
                should_capture = self._miss_counts[key] >= _MISSES_TO_EVICT
            else:
                should_capture = (self.fuse and not self._graphs) or self._miss_counts[key] >= _MISSES_TO_CAPTURE
            if should_capture:
                return self._add_graph(pool, key, function, inputs)
            if not capacities:
                return None
            key = signature, min(capacities)
        graph = self._graphs[key] = self._graphs.pop(key)
        return graph

    def _is_full(self) -> bool:
        byte_count = sum(graph.byte_count for graph in self._graphs.values())
        return len(self._graphs) >= max(self.max_graphs, 1) or byte_count > self.max_bytes

    def _add_graph(
        self, pool: GraphPool, key: tuple[Hashable, int], function: Callable[..., Any], inputs: Sequence[Any]
    ) -> CapturedGraph | None:
        del self._miss_counts[key]
        graph = self._capture_function(pool, function, inputs)
        if graph is None:
            self._is_capturable = False
            return None
        while self._is_full():  # After the capture, because torch destroys a pool together with its last graph.
            pool.wait_until_idle()
            del self._graphs[next(iter(self._graphs))]
        self._graphs[key] = graph
        return graph

    def _capture_function(
        self, pool: GraphPool, function: Callable[..., Any], inputs: Sequence[Any]
    ) -> CapturedGraph | None:
        """Return ``None`` if ``function`` synchronizes with the host, as a graph cut does, or if the capture fails."""
        # Buffers allocated in inference mode could not be written by a later call outside it.
        with torch.inference_mode(False), torch.no_grad():
            buffers = [x.clone(memory_format=torch.contiguous_format) if isinstance(x, Tensor) else x for x in inputs]
            with HostSyncDetector() as detector:
                function(*buffers)
            if detector.operator_names:
                return None
            if self.fuse and self._fused_count < MAX_FUSED_GRAPHS:
                self._fused_count += 1
                function = _fuse_operators(function, buffers)
            try:
                replay, result = pool.capture_graph(lambda: function(*buffers))
            except RuntimeError as error:
                warnings.warn(f"CUDA graph capture failed, so the module runs eagerly: {error}", stacklevel=1)
                return None
        outputs, structure = tree_flatten(result)
        tensors = {id(leaf): leaf for leaf in (*buffers, *outputs) if isinstance(leaf, Tensor)}.values()
        size = inputs[0].shape[0]
        if self.pad_batch and any(not tensor.ndim or tensor.shape[0] % size for tensor in tensors):
            shapes = [tuple(tensor.shape) for tensor in tensors]
            raise ValueError(f"pad_batch=True needs leading dimensions divisible by batch size {size}; got {shapes}.")
        return CapturedGraph(replay, buffers, outputs, structure, sum(tensor.nbytes for tensor in tensors))
