"""`textcrf finetune`: adapt a trained detector or recognizer to labels, and report the scores before and after."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from textcrf_torch.cli.options import (
    add_label_options,
    add_model_options,
    add_output_option,
    choose_device,
    create_command_parser,
    create_range_parser,
    load_labels,
)

if TYPE_CHECKING:
    from textcrf_torch.training.finetuning import FinetuningResult


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = create_command_parser("finetune")
    parser.add_argument("labels", type=Path, help="a directory or file of labeled frames, in any supported format")
    add_output_option(
        parser, "the weights file; for a detector, a comparison image is saved beside it", (".safetensors",)
    )
    add_model_options(parser)
    add_label_options(parser)
    parser.add_argument(
        "--recognizer",
        nargs="?",
        const="default",
        metavar="WEIGHTS",
        help="fine-tune the recognizer instead, on labels with text; implied by crops with a labels.tsv",
    )
    parser.add_argument(
        "--steps",
        type=create_range_parser(1, 10**9, int),
        default=200,
        help="the number of batches that a recognizer trains on (default 200)",
    )
    parser.add_argument(
        "--level",
        choices=("auto", "lines", "words"),
        default="auto",
        help="whether a label is a line, whose boundaries are learned, or a word of a line (default: inferred)",
    )
    parser.add_argument(
        "--validation",
        type=create_range_parser(0.01, 0.9),
        default=0.2,
        help="the fraction of frames held out (default 0.2)",
    )
    parser.add_argument(
        "--views",
        type=create_range_parser(1, 10**9, int),
        default=4000,
        help="the number of augmented views that a detector trains on (default 4000)",
    )
    parser.add_argument("--seed", type=create_range_parser(0, 2**32, int), default=0)
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    return parser.parse_args(argv)


def main(argv: list[str]) -> int:
    args = parse_arguments(argv)

    from textcrf_torch.training.recognition.crops import has_crop_labels

    if args.recognizer or has_crop_labels(args.labels):
        _finetune_recognizer(args)
    else:
        _finetune_detector(args)
    return 0


def _finetune_recognizer(args: argparse.Namespace) -> None:
    from textcrf_torch.media.files import check_outputs, lock_outputs
    from textcrf_torch.training.recognition.finetuning import finetune_recognizer

    for name in ("format", "split", "coordinates", "model"):
        if getattr(args, name) not in (None, "default"):
            raise ValueError(f"--{name} applies to a detector only; a recognizer's weights go in --recognizer")
    weights, device = args.recognizer or "default", choose_device(args.device)
    check_outputs([weights], [args.output])
    with lock_outputs([args.output]):
        result = finetune_recognizer(
            args.labels, weights, device, args.validation, args.steps, args.seed, not args.quiet
        )
        result.recognizer.save(args.output)
    print(f"On {result.validation_count} held-out crops:")
    for name, scores in (("before", result.before), ("after", result.after)):
        print(f"  {name:<6}  accuracy {scores['accuracy']:.3f}  character error {scores['cer']:.3f}")
    if result.skipped_count:
        print(f"Skipped {result.skipped_count} crops with a character outside the recognizer's alphabet.")
    if result.after["cer"] > result.before["cer"]:
        print(f"The error rose, so {weights} is the better choice for these crops. More crops may help.")
    print(f"Wrote {args.output}; use it with --ocr {args.output}")


def _finetune_detector(args: argparse.Namespace) -> None:
    from textcrf_torch.media.files import check_outputs, lock_outputs, save_image

    images = load_labels(args.labels, args, ("train",))
    comparison_path = Path(f"{args.output}.png")
    check_outputs([args.model, *(labeled.image for labeled in images)], [args.output, comparison_path])
    with lock_outputs([args.output]):
        from textcrf_torch.training.finetuning import finetune

        device = choose_device(args.device)
        result = finetune(
            images, args.model, device, args.validation, args.views, args.seed, not args.quiet, args.level
        )
        result.detector.save(args.output)
        save_image(result.draw_comparison(), comparison_path)
    _print_report(result, args.model)
    print(f"Wrote {args.output} and {comparison_path}")


def _print_report(result: FinetuningResult, initial_model: str) -> None:
    before, after = result.before, result.after
    print(f"On {len(result.held_out)} held-out frames, labeled by {'line' if result.has_line_labels else 'word'}:")
    for name, scores in (("before", before.scores), ("after", after.scores)):
        print(f"  {name:<6}  precision {scores['precision']:.3f}  recall {scores['recall']:.3f}  F {scores['f']:.3f}")
    print(f"  F at IoU 0.5: {before.iou_scores['f']:.3f} before, {after.iou_scores['f']:.3f} after")
    if not math.isnan(height_ratio := result.compute_height_ratio()):
        print(f"  Box height: {height_ratio - 1:+.1%}")
    if not result.update_fraction:
        print(f"Training did not fit the labels better than {initial_model} does, so the weights are unchanged.")
    elif after.scores["f"] < before.scores["f"] and after.iou_scores["f"] <= before.iou_scores["f"]:
        print(f"F fell, so {initial_model} is the better choice for these frames. More labeled frames may help.")
