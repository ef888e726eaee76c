"""The CUDA graph cache without a GPU: an FX trace substitutes for the graph."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from textcrf_torch import TextDetector, ops
from textcrf_torch.detector import cuda_graphs
from textcrf_torch.detector.cuda_graphs import CudaGraphCache
from textcrf_torch.ops import dispatch
from textcrf_torch.ops.torch_internals import tree_leaves


class TracingPool:
    """Like a CUDA graph, a trace freezes Python values, reads tensors by address, and overwrites its outputs."""

    serialize_use = nullcontext

    def __init__(self, device):
        pass

    def wait_until_idle(self):
        pass

    def capture_graph(self, run):
        outputs = run()

        def write_outputs():
            for output, value in zip(tree_leaves(outputs), tree_leaves(run()), strict=True):
                if isinstance(output, torch.Tensor):
                    output.copy_(value)

        return make_fx(write_outputs)(), outputs


@pytest.fixture(autouse=True)
def simulated_gpu(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "GraphPool", TracingPool)
    monkeypatch.setattr(dispatch, "can_capture_graph", lambda tensor: True)
    monkeypatch.setattr(dispatch, "is_on_host", lambda tensor: False)
    monkeypatch.setattr(torch, "compile", None)  # Without ``fuse``, calling it fails and warns.
    with torch.no_grad():
        yield


pytestmark = pytest.mark.filterwarnings("error:CUDA graph capture failed", "error:torch.compile failed")


class Model(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.activation = nn.LeakyReLU(0.5)
        self.gain = nn.Parameter(torch.tensor(2.0))
        self.cache = CudaGraphCache(**options)
        self.eval()

    def forward(self, x, offset=0):
        return self.cache(self, self.compute_outputs, x, offset)

    def compute_outputs(self, x, offset=0):
        return {"rows": self.activation(x * self.gain).flatten() + offset, "input": x}


def check_call(model, *shape, offset=0):
    """Compare one call with eager execution, and return whether it was replayed."""
    x, replay_count = torch.randn(shape), model.cache.replay_count
    actual = model(x, offset)
    assert actual["input"] is x
    assert torch.equal(actual["rows"], model.compute_outputs(x, offset)["rows"])
    return model.cache.replay_count > replay_count


def test_shape_is_captured_on_its_second_call():
    model = Model()
    assert [check_call(model, 4, width) for width in (3, 5, 3, 5, 7, 3)] == [False, False, True, True, False, True]
    assert [check_call(model, 4, 3, offset=1) for _ in range(2)] == [False, True]
    assert model.cache.graph_count == 3


def test_short_batch_uses_a_larger_graph_until_it_recurs():
    model = Model()
    assert [check_call(model, size, 3) for size in (8, 8, 5, 1)] == [False, True, True, True]
    assert all(check_call(model, 5, 3) for _ in range(20))
    assert model.cache.graph_count == 1
    assert all(check_call(model, 1, 3) for _ in range(20))
    assert model.cache.graph_count == 2


def test_short_batch_is_not_padded_without_pad_batch():
    model = Model(pad_batch=False)
    assert [check_call(model, size, 3) for size in (8, 8, 5)] == [False, True, False]


def test_output_without_a_batch_dimension_is_rejected():
    cache, module = CudaGraphCache(), nn.Identity().eval()
    cache(module, torch.sum, torch.ones(4))
    with pytest.raises(ValueError, match="batch size 4"):
        cache(module, torch.sum, torch.ones(4))


@pytest.mark.parametrize("limit", [{"max_graphs": 3}, {"max_bytes": 2 * 8 * 110}])
def test_cycle_of_many_shapes_stays_bounded_and_rarely_recaptures(limit, monkeypatch):
    captures = []
    capture_graph = TracingPool.capture_graph
    monkeypatch.setattr(TracingPool, "capture_graph", lambda *args: captures.append(1) or capture_graph(*args))
    model = Model(**limit)
    replayed = [check_call(model, 1, width) for _ in range(40) for width in range(100, 104)]
    assert model.cache.graph_count == 3
    assert len(captures) < 12 and sum(replayed) > 100


def test_replay_follows_weights_and_settings():
    model = Model()
    changes = [
        lambda: model.gain.mul_(3),
        lambda: setattr(model.gain, "data", torch.tensor(-1.0)),
        lambda: setattr(model.activation, "negative_slope", 0.25),
        lambda: setattr(model, "activation", nn.Tanh().eval()),
    ]
    check_call(model, 9, 9)
    for change in changes:
        assert check_call(model, 9, 9)
        change()
        check_call(model, 9, 9)
    assert check_call(model, 9, 9)


class UserActivation(nn.ReLU):
    pass


@pytest.mark.parametrize("reason", ["disabled", "environment", "training", "gradients", "hook", "user module", "sync"])
def test_call_runs_eagerly(reason, monkeypatch):
    model = Model(enabled=reason != "disabled").train(reason == "training")
    if reason == "environment":
        monkeypatch.setenv("TEXTCRF_CUDA_GRAPHS", "0")
    elif reason == "hook":
        model.activation.register_forward_hook(lambda *_: None)
    elif reason == "user module":
        model.activation = UserActivation().eval()
    elif reason == "sync":
        monkeypatch.setattr(nn.LeakyReLU, "forward", lambda self, x: x * x.max().item())
    with torch.set_grad_enabled(reason == "gradients"):
        assert not any(check_call(model, 4, 3) for _ in range(3))


def test_concurrent_calls_get_their_own_results():
    model = Model().requires_grad_(False)
    inputs = torch.randn(200, 4, 3)
    model(inputs[0])
    model(inputs[0])
    with ThreadPoolExecutor(4) as executor:
        results = [result["rows"] for result in executor.map(model, inputs)]
    assert model.cache.replay_count == 201
    assert torch.equal(torch.cat(results), model.compute_outputs(inputs)["rows"])


def test_copies_keep_the_options_and_no_graphs():
    model = Model(max_graphs=5)
    assert [check_call(model, 4, 3) for _ in range(2)] == [False, True]
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (duplicate.cache.graph_count, duplicate.cache.max_graphs) == (0, 5)


def test_fusion_compiles_on_the_first_call_and_for_a_bounded_number_of_shapes(monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function, **options: compiled.append(function) or function)
    model = Model(fuse=True)
    assert check_call(model, 4, 1) and check_call(model, 3, 1)
    assert len(compiled) == 1
    for width in [*range(2, 12)] * 2:
        check_call(model, 4, width)
    assert (len(compiled), model.cache.graph_count) == (cuda_graphs.MAX_FUSED_GRAPHS, 11)


def test_compiler_failure_warns_and_replays_unfused(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: lambda *inputs: 1 / 0)
    with pytest.warns(UserWarning, match="unfused"):
        assert check_call(Model(fuse=True), 4, 3)


def test_capture_failure_warns_once_and_runs_eagerly(monkeypatch):
    monkeypatch.setattr(TracingPool, "capture_graph", lambda self, run: torch.ones(2).item())
    model = Model()
    with pytest.warns(UserWarning, match="eagerly") as warnings:
        assert not any(check_call(model, 4, 3) for _ in range(5))
    assert len(warnings) == 1


def test_detector_replays_a_short_batch_and_keeps_earlier_results(captioned, monkeypatch):
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**16)
    detector, frames = TextDetector.pretrained(), captioned[0]
    with ops.use_storage_mode("padded"):
        expected = detector(frames)
        with torch.inference_mode():
            replayed = detector(frames)
        short = detector(frames[2:])
        assert (detector.cuda_graphs.graph_count, detector.cuda_graphs.replay_count) == (1, 2)
        assert [len(lines) for lines in expected] == [2, 0, 1]
        for actual, frame_slice in ((replayed, slice(None)), (short, slice(2, None))):
            torch.testing.assert_close(actual.quads, expected.quads[frame_slice])
            torch.testing.assert_close(actual.masks("soft"), expected.masks("soft")[frame_slice])


def test_distinct_frame_sizes_replay_one_graph_with_identical_results(captioned, monkeypatch):
    monkeypatch.setattr("textcrf_torch.structures.capacity.MIN_FRAME_PIXELS", 2**16)
    detector, eager_detector = TextDetector.pretrained(), TextDetector.pretrained()
    eager_detector.cuda_graphs.enabled = False
    with ops.use_storage_mode("padded"), ops.use_backend("reference"):
        for height, width in [(95, 256), (75, 181), (63, 150)]:  # The last two cut through text.
            frames = captioned[0][:1, :, :height, :width]
            actual, expected = detector(frames), eager_detector(frames)
            assert expected.valid.any()
            assert torch.equal(actual.quads, expected.quads) and torch.equal(actual.scores, expected.scores)
            assert torch.equal(actual.masks("soft"), expected.masks("soft"))
    assert (detector.cuda_graphs.graph_count, detector.cuda_graphs.replay_count) == (1, 2)
