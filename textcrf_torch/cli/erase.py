"""`textcrf erase`: copies of videos with their subtitles inpainted."""

from textcrf_torch.cli.extract import add_kinds_option
from textcrf_torch.cli.options import add_recognizer_options, add_zone_options, create_file_parser, load_recognizer


def main(argv: list[str]) -> int:
    parser = create_file_parser("erase", "the output file; for a directory, a manifest or several inputs, a directory")
    add_kinds_option(parser, "to erase")
    add_zone_options(parser)
    add_recognizer_options(parser)
    args = parser.parse_args(argv)

    from textcrf_torch.cli.copies import register_copies
    from textcrf_torch.cli.runner.job import Job
    from textcrf_torch.media.tables import Row
    from textcrf_torch.video import Zones, erase

    job = Job(args, [args.output])
    outputs = register_copies(job)
    recognizer = load_recognizer(args)

    def erase_source(source: str) -> list[Row]:
        erase(
            source,
            outputs[source],
            job.detector,
            recognizer,
            kinds=args.kinds,
            zones=Zones(args.include, args.exclude),
            gpu=job.gpu,
            progress=job.report_progress,
        )
        return []

    return job.process_sources(erase_source)
