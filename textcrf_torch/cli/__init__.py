"""The `textcrf` command. Each subcommand is a module here, imported only when it runs, with `main(argv) -> int`."""

import argparse
import os
import sys
import warnings
from importlib import import_module
from importlib.metadata import version

COMMANDS = {
    "detect": "find, and optionally read, the text lines in images, directories and video frames",
    "extract": "convert the text in videos into timed events or subtitles",
    "redact": "cover the text in videos and images",
    "erase": "write a copy of a video with its subtitles inpainted",
    "masks": "write a temporally stable text mask for every frame, for inpainting",
    "coverage": "score how much text each clip of a corpus holds",
    "convert": "convert events to subtitles or a review page, or lines to COCO labels or plain text",
    "train": "train a detector or a recognizer",
    "finetune": "adapt a trained detector or recognizer to your labels",
    "evaluate": "score a detector or a recognizer against labels",
    "explain": "visualize the output of each stage of the detector",
    "demo": "detect and read the text in a rendered sample",
}


def main(argv: list[str] | None = None) -> int:
    """Run a command. Returns 0, or 1 if some inputs failed, or 2 if the command could not run."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="textcrf", description="Find and read text in video frames and photos.")
    parser.add_argument("--version", action="version", version=f"textcrf {version('textcrf-torch')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    name = parser.parse_args(argv[:1]).command
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"textcrf {name}: {message}", file=sys.stderr)
            warnings.filterwarnings("ignore", "Image size")  # Pillow warns well below `limits.MAX_PIXELS`.
            return import_module(f"{__name__}.{name}").main(argv[1:])
    except BrokenPipeError:  # A reader such as `head` has exited. Flushing at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError) as error:
        print(f"textcrf {name}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
