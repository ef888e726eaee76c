import pytest
import torch

from textcrf_torch.ocr.decoding import StepPredictions, decode_steps, predict_steps
from textcrf_torch.ocr.network import LineAttributes, LineFeatures
from textcrf_torch.ocr.strips import pack_lines


def predict_classes(probabilities):
    """Classify steps that have these probabilities of class 1, and the rest on the blank."""
    character = torch.tensor(probabilities)
    logits = torch.stack([1 - character, character, 0 * character], 1).log()

    class Network:
        base_classifier = cjk_classifier = torch.nn.Identity()

        def __call__(self, image, mask):
            return LineFeatures(logits[None], torch.zeros(1, mask.shape[1], 4))

    mask = torch.ones(len(probabilities) // 2, dtype=torch.bool)
    return predict_steps(Network(), torch.zeros(len(mask), 3, 32, 8), mask, is_static=False).classes.flatten().tolist()


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        pytest.param([0, 0.2, 0.4, 0.1, 0, 0], [0, 0, 1, 0, 0, 0], id="spread"),
        pytest.param([0, 0.3, 0.3, 0, 0, 0], [0, 1, 0, 0, 0, 0], id="tied"),
        pytest.param([0, 0.1, 0.3, 0, 0, 0], [0, 0, 0, 0, 0, 0], id="improbable"),
        pytest.param([0, 0.9, 0.4, 0.9, 0, 0], [0, 1, 0, 1, 0, 0], id="double letter"),
    ],
)
def test_a_character_spread_over_steps_is_emitted_once(probabilities, expected):
    assert predict_classes(probabilities) == expected


@pytest.mark.parametrize(("supported_logit", "expected"), [(2.0, 2), (7.0, 0)])
def test_a_script_is_unsupported_even_if_tiles_disagree_on_which(supported_logit, expected):
    layout = pack_lines(torch.tensor([4]), 4 + 2)
    attributes = torch.full((6, 6), -6.0)
    attributes[:, 2] = supported_logit
    attributes[range(4), [3, 4, 4, 5]] = 6
    classes, probabilities = torch.zeros(6, 2, dtype=torch.long), torch.ones(6, 2)
    lines = decode_steps(StepPredictions(classes, probabilities, *[None] * 4, attributes), layout, None)
    assert LineAttributes.from_logits(lines.attributes).script.argmax(1).tolist() == [expected]
