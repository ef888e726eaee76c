"""Measure recall by script on rendered subtitles, tickers and lower thirds, over photos kept out of training.

python benchmarks/scripts.py data/no_text/test
"""

import argparse
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

import torch
from masks import FIRST_SEED

from textcrf_torch import TextDetector
from textcrf_torch.labels import read_labels
from textcrf_torch.metrics import judge_lines
from textcrf_torch.synthetic import Renderer
from textcrf_torch.training.examples import as_example

STYLES = "subtitles", "ticker", "lower_third"
SCRIPT_GROUPS = dict.fromkeys(["DEVANAGARI", "MALAYALAM", "TAMIL", "BENGALI"], "INDIC")
SCRIPT_GROUPS |= dict.fromkeys(["HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL"], "CJK")


def get_script(text: str) -> str:
    """Return the most common first word in the Unicode names of the letters."""
    words = [unicodedata.name(letter).split()[0] for letter in text if letter.isalpha()] or ["DIGITS"]
    return Counter(SCRIPT_GROUPS.get(word, word) for word in words).most_common(1)[0][0]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backgrounds", type=Path, help="a labelled dataset without text")
    parser.add_argument("--model", default="default")
    parser.add_argument("--frames", type=int, default=1500)
    args = parser.parse_args()
    # The held-out fonts lack most scripts, so these are the fonts of training.
    renderer = Renderer([labelled.image for labelled in read_labels(args.backgrounds)])
    detector, recalled = TextDetector.pretrained(args.model), defaultdict(list)
    for index in range(args.frames):
        sample = renderer(FIRST_SEED + index, STYLES[index % len(STYLES)])
        frame, target = as_example(sample.image, sample.quads, sample.ignore)
        flags = judge_lines(detector(frame)[0].quads, target).found.tolist()
        for text, flag, ignored in zip(sample.texts, flags, sample.ignore, strict=True):
            recalled[get_script(text)] += [flag] * (not ignored)
    for name, flags in sorted(recalled.items(), key=lambda item: -len(item[1])):
        print(f"{name}: {sum(flags) / max(len(flags), 1):.1%} of {len(flags)} lines")


if __name__ == "__main__":
    main()
