"""The network, strips and decoding, with random weights, against direct computations."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from textcrf_torch import TextRecognizer
from textcrf_torch.ocr import recognizer as recognizer_module
from textcrf_torch.ocr.network import HEIGHT, TILE_WIDTH, convert_to_opponent
from textcrf_torch.ocr.quantization import get_quantized_network
from textcrf_torch.ocr.strips import pack_crops, pack_lines
from textcrf_torch.ops.crops import build_color_pyramid

CPU = torch.device("cpu")


@pytest.fixture
def recognizer():
    torch.manual_seed(0)
    return TextRecognizer("abc中文一", (8, 8, 16), 16, 2, 16).eval()


def make_crops(tile_counts):
    generator = torch.Generator().manual_seed(1)
    return [torch.rand(3, HEIGHT, count * TILE_WIDTH, generator=generator) for count in tile_counts]


def compute_log_probabilities(recognizer, crop, quantized=None):
    network, mask = recognizer.network, torch.ones(1, crop.shape[2] // TILE_WIDTH, dtype=torch.bool)
    image = convert_to_opponent(crop[None] * 255)
    if quantized is None:
        return network.compute_log_probabilities(network(image, mask).embeddings[0])
    state = quantized.compute_state(torch.cat(image.split(TILE_WIDTH, 3)), mask[0])
    embeddings = network.project_state(state).embeddings[0]
    base = network.base_classifier(embeddings).log_softmax(1)
    return torch.cat([base[:, :-1], base[:, -1:] + quantized.classify_cjk(embeddings).log_softmax(1)], 1)


def test_opponent_colors_match_the_pyramid():
    frame = torch.tensor([200, 30, 90], dtype=torch.uint8).view(1, 3, 1, 1).expand(1, 3, 8, 8).contiguous()
    pixels, layout = build_color_pyramid(frame)
    expected = [float(plane.get_view(pixels)[0, 0, 0]) for plane in layout.planes if plane.level == 1]
    assert convert_to_opponent(frame)[0, :, 0, 0].tolist() == pytest.approx(expected, abs=1)


def test_loss_and_gradients_equal_ctc_over_all_classes(recognizer):
    crops, texts = make_crops([5, 9, 3]), ["aab", "中a 文中", "c"]
    expected = 0
    for crop, text in zip(crops, texts, strict=True):
        log_probabilities = compute_log_probabilities(recognizer, crop)
        tokens = torch.tensor(recognizer.alphabet.encode_text(text))
        expected += F.ctc_loss(log_probabilities, tokens, [len(log_probabilities)], [len(tokens)], reduction="sum") / 9
    actual = recognizer.loss(crops, texts)
    torch.testing.assert_close(actual, expected)
    parameters = [p for name, p in recognizer.named_parameters() if "attribute" not in name]
    gradients = [torch.autograd.grad(loss, parameters) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_a_wide_image_gives_the_same_embeddings_with_and_without_gradients(recognizer):
    images, mask = 255 * torch.stack(make_crops([301, 301])), torch.ones(2, 301, dtype=torch.bool)
    with torch.no_grad():
        expected = recognizer.network(images, mask).embeddings
    torch.testing.assert_close(recognizer.network(images, mask).embeddings, expected)


def test_text_that_cannot_fit_its_crop_adds_no_loss(recognizer):
    assert recognizer.loss(make_crops([2]), ["aaaaaa"]) == 0


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("window", [7, 512])
@torch.no_grad()
def test_packed_decoding_equals_decoding_each_line_alone(recognizer, monkeypatch, is_static, window):
    monkeypatch.setattr(recognizer_module, "_COMPACT_WINDOW_TILES", window)
    recognizer.network.base_classifier.bias[-1] += 0.8
    recognizer.language_model = None
    crops = make_crops([2, 31, 4, 17, 2])
    quantized = get_quantized_network(recognizer.network, crops[0])
    lines = recognizer.decode_strip(*pack_crops(crops, CPU), is_static)
    assert (lines.tokens >= recognizer.alphabet.base_count).any()
    for crop, tokens in zip(crops, lines.tokens, strict=True):
        base, cjk = compute_log_probabilities(recognizer, crop, quantized).tensor_split(
            [recognizer.alphabet.base_count], 1
        )
        is_cjk = cjk.logsumexp(1) > base.amax(1)
        best = (cjk.argmax(1) + base.shape[1]).where(is_cjk, base.argmax(1)).tolist()
        assert tokens[tokens > 0].tolist() == [token for token, _ in itertools.groupby(best) if token]


def test_lines_past_the_capacity_are_left_out():
    layout = pack_lines(torch.tensor([3, 0, 4, 9]), 16)
    assert layout.tile_counts.tolist() == [3, 0, 4, 0]
    assert layout.line[layout.mask].tolist() == [0, 0, 0, 2, 2, 2, 2]
    assert layout.mask.nonzero().flatten().tolist() == [0, 1, 2, 5, 6, 7, 8]


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_onnx_model_equals_the_network_at_other_sizes(recognizer, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    recognizer.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    crops = make_crops([21, 5, 2])
    images = torch.stack([F.pad(crop, (0, 21 * TILE_WIDTH - crop.shape[2]), value=0.7) for crop in crops])
    widths = torch.tensor([crop.shape[2] for crop in crops])
    [actual] = session.run(None, {"images": images.numpy(), "widths": widths.numpy()})
    for crop, row in zip(crops, torch.tensor(actual), strict=True):
        expected = compute_log_probabilities(recognizer, crop)
        torch.testing.assert_close(row[: len(expected)], expected, atol=1e-3, rtol=0)
    assert session.get_modelmeta().custom_metadata_map["characters"] == recognizer.alphabet.characters


def test_invalid_settings_are_named():
    with pytest.raises(ValueError, match=r"num_layers from 1 to 32; got 1000000"):
        TextRecognizer("a", num_layers=10**6)
