"""Build the recognizer's bigram model and lexicon: ``python -m textcrf_torch.training.recognition.language_models``."""

import argparse
from itertools import chain
from pathlib import Path

from textcrf_torch.ocr.language_model import BigramModel
from textcrf_torch.ocr.lexicon import Lexicon
from textcrf_torch.synthetic.crops.corpus import read_sentences


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="a directory of .txt files, with one sentence per line")
    parser.add_argument("output_directory", type=Path, help="receives bigrams.safetensors and lexicon.safetensors")
    parser.add_argument("--words", type=Path, help="a text file with more words for the lexicon")
    args = parser.parse_args(argv)
    sentences = [*chain.from_iterable(read_sentences(args.sentences).values())]
    words = args.words.read_text("utf-8-sig").split() if args.words else []
    BigramModel.from_sentences(sentences).save(args.output_directory / "bigrams.safetensors")
    Lexicon.from_texts([*sentences, *words]).save(args.output_directory / "lexicon.safetensors")


if __name__ == "__main__":
    main()
