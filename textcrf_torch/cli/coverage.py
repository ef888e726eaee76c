"""`textcrf coverage`: how much text each clip of a corpus contains."""

from textcrf_torch.cli.options import (
    add_rate_option,
    add_recognizer_options,
    add_zone_options,
    create_file_parser,
    load_recognizer,
)


def main(argv: list[str]) -> int:
    parser = create_file_parser(
        "coverage", "the .csv or .jsonl file to write, with a row for each clip", (".csv", ".jsonl")
    )
    parser.add_argument("--read", action="store_true", help="read the text to decide its kind, which is slower")
    add_recognizer_options(parser)
    add_rate_option(parser)
    add_zone_options(parser)
    args = parser.parse_args(argv)

    from textcrf_torch.cli.runner.job import Job, ResultRows
    from textcrf_torch.media.tables import Row, write_table
    from textcrf_torch.video import Coverage, Zones, coverage

    job, zones = Job(args), Zones(args.include, args.exclude)
    recognizer = load_recognizer(args) if args.read else None
    columns = ("source", *Coverage._fields, "error")

    def measure_source(source: str) -> list[Row]:
        return [coverage(job.read_frames(source), job.detector, recognizer, rate=args.rate, zones=zones)._asdict()]

    def write_rows(rows: ResultRows) -> None:
        complete_rows = (dict.fromkeys(columns) | row for row in rows)
        job.write_result(args.output, lambda path: write_table(path, complete_rows, columns))

    return job.process_sources(measure_source, write_rows)
