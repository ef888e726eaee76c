import random

import pytest

from textcrf_torch.ocr.letter_case import restore_case


@pytest.mark.parametrize(
    ("text", "confidence", "expected"),
    [
        ("houSe миНута", 0.6, "house минута"),
        ("ДОБРЫЙ вЕЧЕР, ДРУЗья", 0.7, "ДОБРЫЙ ВЕЧЕР, ДРУЗЬЯ"),
        ("IT coULD NOT", 0.7, "IT COULD NOT"),
        ("Она читаеТ книгу", 0.7, "Она читает книгу"),
        ("McCoy saw Sun, YouTube and macOS in the US", 0.95, None),
        ("McCoy КиноПоиск и МГУ", 0.95, None),
        ("Straße 第1集 Große", 0.5, None),
        ("", 0.5, None),
    ],
)
def test_uncertain_scaled_letters_take_the_case_of_their_context(text, confidence, expected):
    assert restore_case(text, [confidence] * len(text)) == (expected or text)


@pytest.mark.parametrize("seed", range(20))
def test_only_the_case_of_scaled_letters_changes(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices("aAbBsSoOßİıſŉжЖбБтТςΣ中 1", k=rng.randint(2, 12)))
    restored = restore_case(text, [rng.random() for _ in text])
    assert all(a == b or {a, b} in map(set, ("sS", "oO", "жЖ", "тТ")) for a, b in zip(text, restored, strict=True))
