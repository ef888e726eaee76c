import pytest

from textcrf_torch.ocr.alphabet import Alphabet, fold_text, restore_text


@pytest.mark.parametrize(
    "text",
    [
        "Москва и река, а не Paris",
        "Він їде в Київ",
        "ΚΑΛΗΜΕΡΑ ΑΘΗΝΑ",
        "Το ποτό είναι καλό",
        "TNFα and café",
        "你好，世界！现在是12:30",
        "안녕, 친구!",
        "ジョン・スミス",
        "și țara",
        "güneş ışığı",
        "Plain ASCII: OK?",
    ],
)
def test_context_restores_folded_characters(text):
    assert restore_text(fold_text(text)) == text


def test_homoglyphs_and_full_width_forms_share_classes():
    alphabet = Alphabet("ABC?Ж中")
    assert alphabet.encode_text("АВС？") == alphabet.encode_text("ABC?")
    assert len(set(alphabet.encode_text("A Ж中"))) == 4
    assert alphabet.encode_text("中")[0] >= alphabet.base_count
    assert alphabet.encode_text("Az") is None


def test_an_alphabet_is_rebuilt_unchanged_from_its_characters():
    alphabet = Alphabet("zyЯαあ한中，")
    assert Alphabet(alphabet.characters).characters == alphabet.characters
