"""`textcrf extract`: timed text from videos."""

import argparse
import math
import sys
from collections.abc import Iterator

from textcrf_torch.cli.options import (
    add_rate_option,
    add_recognizer_options,
    add_zone_options,
    create_file_parser,
    create_range_parser,
    load_recognizer,
)

# Repeated from `textcrf_torch.video`, whose import loads torch, so that `--help` stays fast.
KINDS = ("subtitle", "graphic", "ticker", "scene")
EVENT_SUFFIXES = (".srt", ".vtt", ".html", ".jsonl", ".csv")


def parse_kinds(text: str) -> tuple[str, ...]:
    """Parse comma-separated event kinds, or `all`."""
    kinds = KINDS if text == "all" else tuple(name.strip() for name in text.split(","))
    if not set(kinds) <= set(KINDS):
        raise argparse.ArgumentTypeError(
            f"expected 'all' or a comma-separated subset of {','.join(KINDS)}; got {text!r}"
        )
    return kinds


def add_kinds_option(parser: argparse.ArgumentParser, effect: str = "that SRT and VTT hold") -> None:
    """Add `--kinds`. `effect` completes its help text."""
    parser.add_argument(
        "--kinds",
        type=parse_kinds,
        default=("subtitle",),
        metavar="KIND,...",
        help=f"the event kinds {effect}: subtitle (the default), graphic, ticker, scene, or all",
    )


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    output_help = (
        "F.srt or F.vtt for subtitles, F.html for a review page (a directory F of each for several videos), "
        "F.jsonl or F.csv for every event"
    )
    parser = create_file_parser("extract", output_help, EVENT_SUFFIXES, repeat_output=True)
    add_kinds_option(parser)
    add_recognizer_options(parser)
    add_rate_option(parser)
    add_zone_options(parser)
    parse_seconds = create_range_parser(0, math.inf)
    add_argument = parser.add_argument
    add_argument("--from", dest="start", type=parse_seconds, default=0.0, metavar="SECONDS", help="start time")
    add_argument("--to", dest="end", type=parse_seconds, default=math.inf, metavar="SECONDS", help="end time")
    args = parser.parse_args(argv)
    if args.end <= args.start:
        parser.error(f"expected --to > --from; got --from {args.start:g} --to {args.end:g}")
    return args


def main(argv: list[str]) -> int:
    args = parse_arguments(argv)

    from textcrf_torch.cli.runner.job import Job, ResultRows
    from textcrf_torch.media.files import check_outputs, get_relative_paths
    from textcrf_torch.media.tables import Row
    from textcrf_torch.video import Zones, extract
    from textcrf_torch.video.event_files import describe_omitted_rows, encode_event, get_output_paths, write_output

    job = Job(args)
    recognizer = load_recognizer(args)
    zones = Zones(args.include, args.exclude)
    has_review_page = any(output.suffix.lower() == ".html" for output in args.outputs)
    relative_paths = get_relative_paths(job.sources)
    output_paths = {output: get_output_paths(output, relative_paths) for output in args.outputs}
    check_outputs(job.sources, [path for paths in output_paths.values() for path in paths.values()])

    def extract_rows(source: str) -> Iterator[Row]:
        frames = job.read_frames(source, args.start, args.end)
        events = extract(frames, job.detector, recognizer, rate=args.rate, zones=zones, thumbnails=has_review_page)
        return map(encode_event, events)

    def write_outputs(rows: ResultRows) -> None:
        for output, paths in output_paths.items():
            write_output(output, rows, paths, args.kinds, job.write_result)
        for message in describe_omitted_rows(rows, args.outputs, args.kinds):
            print(message, file=sys.stderr)

    return job.process_sources(extract_rows, write_outputs)
