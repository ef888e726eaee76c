"""The default detector on a real GPU: races, synchronization, and CUDA graph replay."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from textcrf_torch import TextDetector, ops

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error:CUDA graph capture failed", "error:torch.compile failed"),
]


@pytest.fixture
def detector():
    return TextDetector.pretrained().cuda().requires_grad_(False)


@pytest.fixture
def eager_detector():
    detector = TextDetector.pretrained().cuda().requires_grad_(False)
    detector.cuda_graphs.enabled = False
    return detector


def assert_identical(actual, expected):
    assert expected.valid.any()
    for name in ("quads", "scores", "valid", "truncated"):
        assert torch.equal(getattr(actual, name), getattr(expected, name)), name


@pytest.mark.parametrize("pattern", ["noise", "checkerboard", "blobs"])
def test_components_of_720p_frames_equal_the_cpu_on_every_run(pattern):
    """Only class maps this large keep enough threads busy to expose a race."""
    noise = torch.rand(4, 3, 720, 1280, generator=torch.Generator().manual_seed(0))
    y, x = torch.meshgrid(torch.arange(720), torch.arange(1280), indexing="ij")
    checkerboard = ((y + x) % 2 * ((y % 24 < 16) & (x % 24 < 16))).expand_as(noise)
    frames = {"noise": noise, "checkerboard": checkerboard, "blobs": F.avg_pool2d(noise, 5, 1, 2)}[pattern]
    frames = (255 * frames).to(torch.uint8)
    stage = TextDetector.pretrained().candidates
    with ops.use_storage_mode("padded"):
        expected = stage(frames)
    assert expected.rows.valid.sum() > 1000
    for _ in range(5):
        blocks = stage(frames.cuda())
        assert torch.equal(blocks.table.cpu(), expected.table)
        assert torch.equal(blocks.rows.truncated.cpu(), expected.rows.truncated)


@pytest.mark.parametrize("fuse", [False, True], ids=["unfused", "fused"])
def test_replay_gives_the_lines_of_the_cpu(detector, captioned, fuse):
    expected = TextDetector.pretrained().requires_grad_(False)(captioned[0])
    assert [len(lines) for lines in expected] == [2, 0, 1]
    if fuse:
        detector.compile()
    results = [detector(captioned[0].cuda()) for _ in range(3)]
    assert not detector(torch.zeros_like(captioned[0]).cuda()).valid.any()
    assert detector.cuda_graphs.replay_count >= 3
    for result in results:
        for lines, expected_lines in zip(result, expected, strict=True):
            torch.testing.assert_close(lines.quads.cpu(), expected_lines.quads, atol=0.5, rtol=0)


def test_short_batch_replays_the_larger_graph(detector, eager_detector, captioned):
    frames = captioned[0].cuda()
    detector(frames)
    detector(frames)
    actual, expected = detector(frames[2:]), eager_detector(frames[2:])
    assert (detector.cuda_graphs.graph_count, detector.cuda_graphs.replay_count) == (1, 2)
    assert_identical(actual, expected)
    assert torch.equal(actual.masks("soft"), expected.masks("soft"))


def test_distinct_frame_sizes_share_one_graph(detector, eager_detector, captioned):
    for height, width in [(95, 256), (77, 207), (75, 181), (63, 150)]:
        frames = captioned[0][:, :, :height, :width].cuda()
        assert_identical(detector(frames), eager_detector(frames))
    assert (detector.cuda_graphs.graph_count, detector.cuda_graphs.replay_count) == (1, 3)


def test_threads_on_separate_streams_capture_replay_and_evict(detector, eager_detector, captioned):
    detector.cuda_graphs.max_graphs = 3
    batches = [F.pad(captioned[0], (0, 8 * k)).pin_memory() for k in range(4)]
    expected = [eager_detector(batch.cuda()) for batch in batches]
    torch.cuda.synchronize()

    def check_batch(index):
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode(index % 2 == 0):
            for _ in range(24):
                assert_identical(detector(batches[index].cuda(non_blocking=True)), expected[index])

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(check_batch, range(4)))
    assert detector.cuda_graphs.graph_count == 3
    assert detector.cuda_graphs.replay_count > 48


def test_replay_follows_weight_and_setting_changes(detector, eager_detector, captioned):
    frames = captioned[0].cuda()
    for threshold in (0.5, 0.01):
        detector.threshold = eager_detector.threshold = threshold
        for _ in range(3):
            for model in (detector, eager_detector):
                model.load_state_dict({name: 0.99 * tensor for name, tensor in model.state_dict().items()})
            assert_identical(detector(frames), eager_detector(frames))
    assert detector.cuda_graphs.replay_count == 4


@pytest.mark.parametrize("mode", ["eager", "replay", "gradients"])
def test_forward_never_synchronizes(detector, captioned, mode):
    detector.requires_grad_(mode == "gradients").cuda_graphs.enabled = mode != "eager"
    frames = captioned[0].cuda()
    expected = detector(frames)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [detector(frames) for _ in range(2)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert detector.cuda_graphs.replay_count == 2 * (mode == "replay")
    for result in results:
        assert_identical(result, expected)
