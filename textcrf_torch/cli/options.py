"""Options that the commands share, and loaders for the objects that they select. Parsing does not import torch."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textcrf_torch.cli import COMMANDS

if TYPE_CHECKING:
    import torch

    from textcrf_torch import TextDetector
    from textcrf_torch.labels import LabelledImage
    from textcrf_torch.ocr import Recognizer

STANDARD_OUTPUT = Path("-")
_RECOGNIZER_NAMES = ("builtin", "tesseract", "rapidocr")


def create_command_parser(command: str) -> argparse.ArgumentParser:
    summary = f"{COMMANDS[command][0].upper()}{COMMANDS[command][1:]}."
    return argparse.ArgumentParser(prog=f"textcrf {command}", description=summary, allow_abbrev=False)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="default", help="default, peng2011, zhang2011, or a weights file")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda:1, ...")


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "--threshold", type=create_range_parser(0, 1), help="the minimum score of a line; a lower value raises recall"
    )


class _OutputAction(argparse.Action):
    """Store every `-o` in `args.outputs`, and the first in `args.output`. `const` allows more than one."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, *_: Any) -> None:
        namespace.outputs = list(dict.fromkeys([*namespace.outputs, value]))
        if len(namespace.outputs) > 1 and not self.const:
            raise argparse.ArgumentError(self, f"expected one output; got {namespace.outputs[0]} and {value}")
        namespace.output = namespace.outputs[0]


def add_output_option(
    parser: argparse.ArgumentParser, output_help: str, suffixes: Sequence[str] = (), repeat_output: bool = False
) -> None:
    """Add `-o`, which sets `args.outputs` and its first item, `args.output`.

    Args:
        suffixes: the accepted file suffixes, or none for any path. With `.txt`, `-` means standard output.
        repeat_output: whether the option may be given several times.
    """

    def parse_output(text: str) -> Path:
        path = Path(text)
        if path == STANDARD_OUTPUT:
            if ".txt" not in suffixes:
                raise argparse.ArgumentTypeError("this command cannot write to standard output")
        elif suffixes and (path.suffix.lower() not in suffixes or path.is_dir()):
            raise argparse.ArgumentTypeError(f"expected a file that ends in {' or '.join(suffixes)}; got {text}")
        return path

    parser.set_defaults(outputs=[])
    parser.add_argument(
        "-o", "--output", type=parse_output, action=_OutputAction, const=repeat_output, required=True, help=output_help
    )


def create_file_parser(
    command: str, output_help: str, suffixes: Sequence[str] = (), repeat_output: bool = False
) -> argparse.ArgumentParser:
    """Return the parser of a command that runs a `Job`. See `add_output_option` for the other arguments."""
    parser = create_command_parser(command)
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="an image, a video, a directory, or a .txt or .csv manifest"
    )
    add_output_option(parser, output_help, suffixes, repeat_output)
    add_detector_options(parser)
    parser.add_argument("--nvdec", action="store_true", help="decode video on the CUDA device")
    parser.add_argument(
        "--workers",
        type=create_range_parser(1, 256, int),
        metavar="N",
        help="the number of files in progress at once (default: half of the CPU cores, from 2 to 8)",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress bar")
    return parser


def add_label_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `load_labels` reads."""
    from textcrf_torch.labels import FORMATS

    parser.add_argument("--format", choices=FORMATS, help="the label format; by default it is detected")
    parser.add_argument("--split", choices=("train", "val", "test"), help="the split of a YOLO data.yaml")
    parser.add_argument(
        "--coordinates",
        choices=("stored", "displayed"),
        help="whether labels refer to pixels before or after the EXIF rotation, where that is ambiguous",
    )


def add_recognizer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ocr",
        type=_parse_recognizer_name,
        metavar="NAME",
        help=f"the recognizer: {', '.join(_RECOGNIZER_NAMES)}, or a weights file (default: builtin)",
    )
    parser.add_argument(
        "--lang", help="Tesseract's languages, such as ara or deu+fra; without --ocr, selects Tesseract"
    )


def _parse_recognizer_name(text: str) -> str:
    if text not in _RECOGNIZER_NAMES and not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"expected {', '.join(_RECOGNIZER_NAMES)} or a weights file; got {text}")
    return text


def add_rate_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rate", type=create_range_parser(1, 1000), default=5.0, help="detections per second (default 5)"
    )


def add_zone_options(parser: argparse.ArgumentParser) -> None:
    for name, effect in (("--include", "use only"), ("--exclude", "ignore")):
        parser.add_argument(
            name,
            type=parse_zone,
            action="append",
            default=[],
            metavar="X1,Y1,X2,Y2",
            help=f"{effect} lines centered in this zone, in fractions of the frame; may be repeated",
        )


def create_range_parser(minimum: float, maximum: float, number_type: type = float) -> Callable[[str], float]:
    """Return an argument type for a `number_type` in the closed interval from `minimum` to `maximum`."""

    def parse_number(text: str) -> float:
        with suppress(ValueError):
            if minimum <= float(text) <= maximum and number_type(float(text)) == float(text):
                return number_type(float(text))
        noun = "an integer" if number_type is int else "a number"
        raise argparse.ArgumentTypeError(f"expected {noun} from {minimum} to {maximum}; got {text}")

    return parse_number


def parse_zone(text: str) -> tuple[float, float, float, float]:
    """Parse `x1,y1,x2,y2` in fractions of the frame."""
    with suppress(ValueError):
        x1, y1, x2, y2 = map(float, text.split(","))
        if 0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1:
            return x1, y1, x2, y2
    raise argparse.ArgumentTypeError(
        f"expected four fractions of the frame, such as 0,0.7,1,1 for the bottom 30%; got {text}"
    )


def choose_device(name: str) -> torch.device:
    """Return the device, or raise `ValueError` if it is unavailable. Under torchrun, `cuda` is `cuda:LOCAL_RANK`."""
    import torch

    try:
        device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"the device {name} is not available: {str(error).splitlines()[0]}") from error
    return device


def load_detector(args: argparse.Namespace) -> TextDetector:
    from textcrf_torch import TextDetector

    device = choose_device(args.device)
    if getattr(args, "nvdec", False) and device.type != "cuda":
        raise ValueError("--nvdec needs --device cuda")
    detector = TextDetector.pretrained(args.model).to(device)
    if getattr(args, "threshold", None) is not None:
        detector.threshold = args.threshold
    return detector


def load_labels(path: str | Path, args: argparse.Namespace, splits: Sequence[str]) -> list[LabelledImage]:
    """Read the labels at `path`. From a `data.yaml`, read `--split`, or else the first of `splits` that it has."""
    from textcrf_torch.labels import read_labels, yolo

    split = args.split
    if not split and yolo.is_config_file(Path(path)):
        split = next(filter(yolo.read_config(Path(path)).get, splits), None)
    return read_labels(path, args.format, split=split, coordinates=args.coordinates)


def get_decoder_gpu(args: argparse.Namespace) -> int | None:
    return choose_device(args.device).index if args.nvdec else None


def load_recognizer(args: argparse.Namespace) -> Recognizer:
    """Return the recognizer that `--ocr` and `--lang` select. The built-in one is on `--device`."""
    from textcrf_torch import ocr

    name = args.ocr or ("tesseract" if args.lang else "builtin")
    if name == "tesseract":
        return ocr.Tesseract(args.lang or "eng")
    if args.lang:
        print(f"--lang has no effect with --ocr {name}", file=sys.stderr)
    if name == "rapidocr":
        return ocr.RapidOCR()
    return ocr.TextRecognizer.pretrained("default" if name == "builtin" else name).to(choose_device(args.device))
