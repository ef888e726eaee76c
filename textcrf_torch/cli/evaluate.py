"""`textcrf evaluate`: the scores of a detector or a recognizer on labeled images."""

import argparse
import json
from pathlib import Path

from textcrf_torch.cli.options import (
    add_detector_options,
    add_label_options,
    add_recognizer_options,
    create_command_parser,
    load_detector,
    load_labels,
    load_recognizer,
)

_COLUMNS = ("precision", "recall", "f")


def main(argv: list[str]) -> int:
    parser = create_command_parser("evaluate")
    parser.add_argument("sets", nargs="+", metavar="LABELS", help="a directory of images and labels, or a label file")
    add_detector_options(parser)
    add_label_options(parser)
    parser.add_argument("--words", action="store_true", help="split lines into words, for labels that are words")
    parser.add_argument("--json", action="store_true", help="print one JSON object per set instead of a table")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    parser.add_argument(
        "--recognizer",
        dest="ocr",
        nargs="?",
        const="builtin",
        metavar="WEIGHTS",
        help="score the built-in recognizer, or these weights, on labels with text; implied by a labels.tsv or --ocr",
    )
    add_recognizer_options(parser)
    args = parser.parse_args(argv)

    from textcrf_torch.training.recognition.crops import has_crop_labels

    if args.ocr or args.lang or any(has_crop_labels(Path(path)) for path in args.sets):
        _evaluate_recognizer(args)
    else:
        _evaluate_detector(args)
    return 0


def _evaluate_recognizer(args: argparse.Namespace) -> None:
    from textcrf_torch.training.recognition.crops import read_crops
    from textcrf_torch.training.recognition.evaluation import evaluate_recognizer

    if args.split or args.coordinates:
        raise ValueError("--split and --coordinates apply to a detector only")
    args.ocr = "builtin" if (args.ocr or args.lang or "default") == "default" else args.ocr
    recognizer = load_recognizer(args)
    for path in args.sets:
        crops = read_crops(path, args.format)
        scores = evaluate_recognizer(recognizer, crops)
        if args.json:
            print(json.dumps({"source": path, "crops": len(crops), **scores}), flush=True)
        else:
            rows = "".join(f"\n{name:<16}{value:>8.3f}" for name, value in scores.items())
            print(f"{path}: {len(crops)} crops{rows}", flush=True)


def _evaluate_detector(args: argparse.Namespace) -> None:
    sets = {path: load_labels(path, args, ("val", "test")) for path in args.sets}

    from tqdm import tqdm

    from textcrf_torch.training.evaluation import evaluate

    detector = load_detector(args)
    for path, images in sets.items():
        scores = evaluate(detector, tqdm(images, unit="image", leave=False, disable=args.quiet or None), args.words)
        if args.json:
            print(json.dumps({"source": path, "images": len(images), **scores}), flush=True)
        else:
            print(f"{path}: {len(images)} images\n{_format_table(scores)}", flush=True)


def _format_table(scores: dict[str, dict[str, float]]) -> str:
    rows = [f"{'measure':<10}" + "".join(f"{column:>10}" for column in _COLUMNS)]
    for metric, values in scores.items():
        extras = "".join(f"   {name} {value:.3f}" for name, value in values.items() if name not in _COLUMNS)
        rows.append(f"{metric:<10}" + "".join(f"{values[column]:>10.3f}" for column in _COLUMNS) + extras)
    return "\n".join(rows)
