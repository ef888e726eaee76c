"""The detector's contract, with the shipped weights."""

import numpy as np
import pytest
import shapely
import torch
from PIL import Image, ImageDraw, ImageFont

from tests.structures.helpers import BLACK, to_frame
from textcrf_torch import TextDetector, ops
from textcrf_torch.detector import inputs
from textcrf_torch.metrics import judge_lines
from textcrf_torch.structures.geometric import Batch
from textcrf_torch.synthetic import TextStyle, draw_text
from textcrf_torch.synthetic.showcase import render_showcase


@pytest.fixture(scope="module")
def detector():
    return TextDetector.pretrained().requires_grad_(False)


def draw_lines(size, background, *lines):
    pixels, quads = np.full((size[1], size[0], 3), background, np.uint8), []
    for line in lines:
        sample = draw_text(pixels, *line)
        pixels = sample.image
        quads.append(sample.quads[0])
    return to_frame(pixels), torch.tensor(np.stack(quads))


def assert_lines_detected(detector, frame, quads):
    verdict = judge_lines(detector(frame)[0].quads, {"quads": quads})
    assert verdict.found.all() and not verdict.wrong.any()


def test_finds_the_demo_frame(detector):
    pixels, quads = render_showcase()
    assert_lines_detected(detector, to_frame(pixels), torch.tensor(quads))


@pytest.mark.parametrize(
    ("text", "background", "style", "degrees"),
    [
        pytest.param("Turned by a third", 230, TextStyle(color=BLACK), 30, id="rotated"),
        pytest.param("Reading upwards", 230, TextStyle(color=BLACK), -90, id="vertical"),
        pytest.param("K", 230, TextStyle(size=44, color=BLACK), 0, id="single character"),
        pytest.param("42", 20, TextStyle(), 0, id="number"),
        pytest.param("Seven pixels is the least height", 250, TextStyle(size=9, color=BLACK), 0, id="tiny"),
        pytest.param("GATE 4827", 250, TextStyle(size=9.5, color=BLACK), 0, id="capitals of 7 px"),
        pytest.param("Big", 30, TextStyle(size=190), 0, id="huge"),
        pytest.param("Faint watermark", 100, TextStyle(size=30, opacity=0.15), 0, id="faint"),
        pytest.param("Outlined on white", 255, TextStyle(size=30, outline=2), 0, id="outlined"),
        pytest.param("Same brightness", (0, 150, 0), TextStyle(size=36, color=(255, 20, 0)), 0, id="isoluminant"),
        pytest.param("SPACED", 230, TextStyle(color=BLACK, tracking=0.9), 0, id="spaced"),
        pytest.param("Touching letters", 230, TextStyle(size=30, color=BLACK, tracking=-0.12), 0, id="touching"),
    ],
)
def test_finds_hard_lines(detector, text, background, style, degrees):
    assert_lines_detected(detector, *draw_lines((480, 360), background, (text, (240, 180), style, degrees)))


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (1920, 40), (750, 12000)])
def test_finds_small_text_in_any_frame(detector, size):
    assert_lines_detected(
        detector, *draw_lines(size, 40, ("Ten pixels tall, anywhere", (size[0] - 150, size[1] - 20), TextStyle(11)))
    )


def test_a_dense_page_is_not_truncated_or_merged(detector):
    rng, words = (
        np.random.default_rng(0),
        "the quick brown fox jumps over a lazy dog while ten zebras vex him".split(),
    )
    texts = [" ".join(rng.choice(words, 30))[:105].strip() for _ in range(50)]
    frame, quads = draw_lines(
        (800, 900), 250, *[(t, (400, 30 + 17 * k), TextStyle(14, color=BLACK)) for k, t in enumerate(texts)]
    )
    detections = detector(frame)[0]
    assert sum(map(len, texts)) > 5000 and not detections.truncated
    assert judge_lines(detections.quads, {"quads": quads}).found.all() and len(detections) <= 55


def test_shapes_and_order(detector, captioned):
    frames, _ = captioned
    detections = detector(frames)
    assert detections.valid.tolist() == [[True, True], [False, False], [True, False]]
    assert detections.quads.shape == (3, 2, 4, 2) and detections.boxes.shape == (3, 2, 4)
    assert not detections.quads[~detections.valid].any() and not detections.scores[~detections.valid].any()
    assert [len(frame) for frame in detections] == [2, 0, 1]
    assert detections.boxes[0, 0, 3] < detections.boxes[0, 1, 1]
    assert not detections.truncated.any() and not detections.invalid.any()
    clips = detector(torch.stack([frames, frames.flip(0)]))
    assert clips.quads.shape == (2, 3, 2, 4, 2) and clips.masks("box").shape == (2, 3, 96, 256)
    torch.testing.assert_close(clips[1, 0].quads, detections[2].quads)
    torch.testing.assert_close(clips[1][2].masks("box"), detections.masks("box")[0])


def test_a_result_depends_on_neither_batch_nor_dtype(detector, captioned, monkeypatch):
    frames = [
        captioned[0][0],
        to_frame(render_showcase()[0]),
        captioned[0][2] / 255,
        captioned[0][2],
        captioned[0][0, :1],
    ]
    batched = detector(frames)
    assert batched.masks("box").shape == (5, 360, 640)
    for k, frame in enumerate(frames):
        single = detector(frame if frame.dtype == torch.uint8 else captioned[0][2])[0]
        assert len(single)
        torch.testing.assert_close(batched[k].quads, single.quads, atol=1e-2, rtol=0)
        assert torch.equal(batched[k].masks(), single.masks())
    unchunked = detector(captioned[0])
    monkeypatch.setattr(inputs, "_CHUNK_PIXELS_PER_THREAD", 1)
    torch.testing.assert_close(detector(captioned[0]).quads, unchunked.quads, atol=1e-2, rtol=0)


def test_numba_backend_matches_the_reference(detector):
    frame = to_frame(render_showcase()[0])[None]
    fused = detector.trace(frame).outcome
    with ops.use_backend("reference"):
        reference = detector.trace(frame).outcome
    torch.testing.assert_close(fused.probability, reference.probability, atol=1e-3, rtol=0)
    torch.testing.assert_close(fused.lines.boxes.table, reference.lines.boxes.table, atol=2e-2, rtol=0)
    torch.testing.assert_close(fused.lines.scores, reference.lines.scores, atol=1e-2, rtol=0)


@pytest.mark.parametrize("shape", [(0, 3, 8, 8), (2, 3, 1, 1), (1, 1, 7, 300), (1, 3, 65, 33)])
def test_frames_without_text(detector, shape):
    detections = detector(torch.full(shape, 0.5))
    assert detections.quads.shape == (shape[0], 0, 4, 2) and detections.boxes.shape == (shape[0], 0, 4)
    for kind in ("stroke", "box", "soft"):
        assert detections.masks(kind).shape == (shape[0], *shape[2:]) and not detections.masks(kind).any()
    assert detections.coverage().tolist() == [0] * shape[0]


def test_textures_have_no_lines(detector):
    y, x = torch.meshgrid(torch.arange(240), torch.arange(320), indexing="ij")
    bricks = (y % 14 > 1) & ((x + y // 14 * 16) % 32 > 1)
    noise = torch.rand(240, 320, generator=torch.Generator().manual_seed(0))
    textures = [bricks * 0.6, (x % 16 > 5) & (y % 22 > 7), (x // 8 + y // 8) % 2, noise]
    assert not detector(torch.stack([texture.float() for texture in textures])[:, None]).valid.any()


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (torch.zeros(2, 32, 32, 3), "movedim"),
        (torch.zeros(32, 32), r"\(C,H,W\)"),
        (torch.full((3, 8, 8), 200.0), "divide by 255"),
        (torch.full((3, 8, 8), -1.0), "normalization"),
        (torch.full((3, 8, 8), torch.nan), "NaN"),
        (torch.zeros(3, 8, 8, dtype=torch.int64), "uint8"),
        (np.zeros((8, 8, 3), np.uint8), "from_numpy"),
        (torch.zeros(1, 1, 1, dtype=torch.uint8).expand(1, 20000, 20000), "pixels"),
    ],
)
def test_invalid_frames_raise_with_a_fix(detector, frames, message):
    with pytest.raises((TypeError, ValueError), match=message):
        detector(frames)


def test_capacity_scale_recovers_a_truncated_frame(detector, captioned):
    limited = TextDetector.pretrained()
    limited.candidates.pixels_per_block = 100000
    assert limited(captioned[0][:2]).truncated.tolist() == [True, False]
    limited.candidates.pixels_per_block = 20000
    detections = limited(captioned[0][:2], capacity_scale=16)
    assert not detections.truncated.any()
    torch.testing.assert_close(detections.quads, detector(captioned[0][:2]).quads, atol=0.01, rtol=0)
    with pytest.raises(ValueError, match=r"capacity_scale.*17"):
        detector(captioned[0], capacity_scale=17)


def test_a_spreadsheet_beyond_the_padded_line_capacity_is_complete(detector):
    image = Image.new("RGB", (1280, 720), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    cells = [((20 + 70 * (k % 18), 10 + 17 * (k // 18)), str(10000 + 97 * k)) for k in range(720)]
    for position, text in cells:
        draw.text(position, text, "black", font)
    detections = detector(to_frame(image))[0]
    verdict = judge_lines(detections.quads, {"boxes": [draw.textbbox(*cell, font) for cell in cells]})
    assert not detections.truncated and verdict.found.all()


def test_the_threshold_trades_precision_for_recall():
    detector, frame, counts = TextDetector.pretrained(), to_frame(render_showcase()[0]), []
    for detector.threshold in (0.0, 0.5, 1.1):
        detections = detector(frame)[0]
        assert (detections.scores >= detector.threshold).all()
        counts.append(len(detections))
    assert counts[0] >= counts[1] > counts[2] == 0


def test_the_graph_holds_the_blocks_of_each_line(detector, captioned):
    detections = detector(captioned[0])
    graph = detections.graph()
    assert isinstance(graph, Batch) and graph.num_graphs == 3 and graph.validate() and graph.is_undirected()
    assert torch.equal(*graph.batch[graph.edge_index])
    is_grouped = graph.line >= 0
    centers, boxes = (
        graph.boxes[is_grouped].view(-1, 2, 2).mean(1),
        detections.boxes[graph.batch[is_grouped], graph.line[is_grouped]],
    )
    assert is_grouped.sum() > 40 and ((centers > boxes[:, :2]) & (centers < boxes[:, 2:])).all()
    assert graph.probability[is_grouped].mean() > 0.8


def test_coverage_is_the_area_under_the_quads(detector):
    detections = detector(to_frame(render_showcase()[0]))[0]
    area = shapely.union_all(shapely.polygons(detections.quads.numpy())).area
    assert float(detections.coverage()) == pytest.approx(area / (640 * 360), rel=0.03)


@pytest.mark.parametrize(
    ("style", "degrees"),
    [(TextStyle(40, outline=2), 0), (TextStyle(40, color=BLACK), 25), (TextStyle(90, shadow=4), 0)],
)
def test_stroke_masks_follow_the_glyphs(detector, style, degrees):
    background = np.random.default_rng(0).integers(90, 190, (4, 6, 3), np.uint8)
    sample = draw_text(
        np.array(Image.fromarray(background).resize((600, 300))), "Hold the door", (300, 150), style, degrees
    )
    detections = detector(to_frame(sample.image))[0]
    stroke, grown = detections.masks("stroke").numpy(), detections.masks("stroke", grow=True).numpy()
    assert (stroke & sample.stroke).sum() / (stroke | sample.stroke).sum() > 0.8
    assert grown[sample.overlay].mean() > 0.99 and grown.sum() < 3 * sample.overlay.sum()
    assert detections.masks("soft")[torch.tensor(sample.stroke)].mean() > 0.7
