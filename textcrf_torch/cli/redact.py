"""`textcrf redact`: copies of videos and images with their text covered."""

import argparse
import re

from textcrf_torch.cli.options import (
    add_recognizer_options,
    add_zone_options,
    create_file_parser,
    load_recognizer,
    parse_zone,
)


def parse_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def main(argv: list[str]) -> int:
    parser = create_file_parser("redact", "the output file; for a directory, a manifest or several inputs, a directory")
    add_zone_options(parser)
    parser.add_argument(
        "--region",
        type=parse_zone,
        action="append",
        default=[],
        metavar="X1,Y1,X2,Y2",
        help="also cover this box in every frame, in fractions of the frame; may be repeated",
    )
    parser.add_argument(
        "--match", type=parse_pattern, metavar="REGEX", help="cover only the lines that contain a match"
    )
    add_recognizer_options(parser)
    args = parser.parse_args(argv)

    from textcrf_torch.cli.copies import register_copies
    from textcrf_torch.cli.runner.job import Job
    from textcrf_torch.media.tables import Row
    from textcrf_torch.video import Zones, redact

    job = Job(args, [args.output])
    outputs = register_copies(job)
    recognizer = None if args.match is None else load_recognizer(args)

    def redact_source(source: str) -> list[Row]:
        redact(
            source,
            outputs[source],
            job.detector,
            zones=Zones(args.include, args.exclude),
            threshold=args.threshold,
            regions=args.region,
            match=args.match,
            recognizer=recognizer,
            gpu=job.gpu,
            progress=job.report_progress,
        )
        return []

    return job.process_sources(redact_source)
