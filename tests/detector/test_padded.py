"""The default detector in padded storage: equal results, no synchronization, bounded memory and launch count."""

import weakref

import pytest
import torch

from textcrf_torch import TextDetector, ops
from textcrf_torch.detector.cuda_graphs import HostSyncDetector
from textcrf_torch.ops import segments
from textcrf_torch.ops.torch_internals import TorchDispatchMode, tree_leaves


@pytest.fixture
def detector():
    return TextDetector.pretrained()


@pytest.fixture
def padded(monkeypatch):
    """A context with padded storage, at a capacity that keeps the tests fast."""
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**16)
    return ops.use_storage_mode("padded")


def assert_same_lines(actual, expected):
    assert expected.valid.any()
    for lines, expected_lines in zip(actual, expected, strict=True):
        torch.testing.assert_close(lines.quads, expected_lines.quads, atol=0.01, rtol=0)
        torch.testing.assert_close(lines.scores, expected_lines.scores, atol=1e-4, rtol=0)


@torch.no_grad()
def test_padding_changes_no_result(detector, captioned, padded):
    kinds = "stroke", "box", "soft"
    expected = detector(captioned[0])
    expected_masks = [expected.masks(kind) for kind in kinds]
    with padded:
        actual = detector(captioned[0])
    assert actual.valid.shape[1] > expected.valid.shape[1]
    assert_same_lines(actual, expected)
    torch.testing.assert_close([actual.masks(kind) for kind in kinds], expected_masks, atol=1e-4, rtol=0)
    torch.testing.assert_close(actual.graph().to_dict(), expected.graph().to_dict(), atol=1e-3, rtol=0)


def test_padding_changes_no_loss_or_gradient(detector, captioned, padded):
    def compute_gradients():
        frames = (captioned[0] / 255).requires_grad_()
        loss = detector.loss(frames, captioned[1])
        return loss, torch.autograd.grad(loss, [frames, *detector.parameters()])

    expected = compute_gradients()
    with padded:
        loss, gradients = compute_gradients()
    assert all(gradient.isfinite().all() for gradient in gradients)
    torch.testing.assert_close((loss, gradients), expected, atol=1e-3, rtol=1e-2)


def test_frame_with_nan_is_flagged_without_affecting_the_others(detector, captioned, padded):
    frames = captioned[0] / 255
    frames[0, 0, 0, 0] = torch.nan
    with padded:
        result = detector(frames)
    assert result.invalid.tolist() == [True, False, False]
    assert result.valid.any(1).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "synchronize",
    [
        lambda x: x[torch.arange(2)],
        lambda x: x + torch.tensor(2.0),
        lambda x: x.index_put_((x > 0,), x[0]),
        lambda x: x.copy_(torch.ones(3)),
    ],
)
def test_host_sync_detector_reports_copies_and_boolean_indexing(synchronize):
    x = torch.empty(3, device="meta")
    with HostSyncDetector() as syncs:
        synchronize(x)
    assert syncs.operator_names


def test_forward_creates_no_tensor_from_python_values(detector, captioned, padded):
    """On a GPU each would be a copy. Meta tensors hide them, so this runs on the CPU."""
    with padded, HostSyncDetector() as syncs:
        detector(captioned[0][:1])
        assert "lift_fresh" not in syncs.operator_names
        captioned[0][[0, 2]]
    assert "lift_fresh" in syncs.operator_names


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16])
def test_forward_neither_reads_from_the_device_nor_copies_to_it(detector, dtype):
    """Reading a meta tensor raises, and ``HostSyncDetector`` reports the copies."""
    detector = detector.to("meta")
    frames = torch.empty(20, 3, 720, 1280, dtype=dtype, device="meta")
    with HostSyncDetector() as syncs:
        detector(frames)
        detector([frames[0], frames[1, :1, :99], frames[2]])
        segments.sum_fixed_point(frames[:, 0, 0].float(), frames[:, 0, 0, 0].long(), 4)  # Only CUDA selects this.
    assert syncs.operator_names == []


class OperatorProfiler(TorchDispatchMode):
    """Record each operator that is not a view, and the peak size of the live results."""

    def __init__(self):
        super().__init__()
        self.names = []
        self.live_bytes = weakref.WeakKeyDictionary()
        self.peak_bytes = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.names.append(operator.overloadpacket.__name__)
        if operator.namespace == "textcrf":  # Run its implementation, whose scratch memory also counts.
            with self:
                return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)
        result = operator(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            self.live_bytes[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        self.peak_bytes = max(self.peak_bytes, sum(self.live_bytes.values()))
        return result


@pytest.fixture
def profiler(monkeypatch):
    """Select the Triton backend, and record its launches instead of running them."""
    triton = pytest.importorskip("triton")
    profiler = OperatorProfiler()
    monkeypatch.setattr(triton.JITFunction, "run", lambda kernel, *_, **__: profiler.names.append(kernel.__name__))
    with ops.use_backend("triton"):
        yield profiler


@pytest.mark.parametrize(("shape", "limit"), [((64, 3, 720, 1280), 2e9), ((16, 3, 1080, 1920), 2.5e9)])
@torch.no_grad()
def test_peak_memory_is_bounded(detector, profiler, shape, limit):
    detector = detector.to("meta")
    with profiler:
        detector(torch.empty(shape, dtype=torch.uint8, device="meta"))
    assert torch.Size(shape).numel() < profiler.peak_bytes < limit


@torch.no_grad()
def test_launch_count_is_bounded_and_independent_of_the_batch_size(detector, profiler):
    detector = detector.to("meta")
    launch_counts = []
    for batch_size in (2, 16):
        frames = torch.empty(batch_size, 3, 720, 1280, dtype=torch.uint8, device="meta")
        profiler.names.clear()
        with profiler:
            detector(frames)
        launch_counts.append(
            sum("empty" not in name and not hasattr(torch.ops.textcrf, name) for name in profiler.names)
        )
    assert 100 < launch_counts[0] == launch_counts[1] < 330


@pytest.mark.parametrize("case", ["float32", "gradients", "half", "autocast"])
def test_triton_replaces_layers_only_in_float32_without_gradients(detector, profiler, monkeypatch, case):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device=None: case == "autocast")
    detector = detector.to("meta", torch.float16 if case == "half" else torch.float32)
    with torch.set_grad_enabled(case == "gradients"), HostSyncDetector() as syncs, profiler:
        detector(torch.empty(2, 3, 48, 64, dtype=torch.uint8, device="meta"))
    assert syncs.operator_names == []
    assert ("apply_layers" in profiler.names) == ("reduce_messages" in profiler.names) == (case == "float32")
    assert ("convolution" in profiler.names) == (case != "float32")


@torch.no_grad()
def test_forward_traces_as_one_graph(detector, captioned, padded):
    expected = detector(captioned[0])
    with padded:
        actual = torch.compile(detector, fullgraph=True, backend="aot_eager")(captioned[0])
    assert_same_lines(actual, expected)


def test_compile_changes_nothing_on_a_cpu(detector, captioned):
    expected = detector(captioned[0])
    detector.compile()
    assert_same_lines(detector(captioned[0]), expected)
