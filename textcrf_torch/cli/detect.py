"""`textcrf detect`: the text lines of every image and video frame, as JSON Lines or plain text."""

from pathlib import Path

from textcrf_torch.cli.options import add_recognizer_options, create_file_parser


def main(argv: list[str]) -> int:
    output_help = "F.jsonl for a row per image or frame; F.txt, or - for standard output, for plain text; repeatable"
    parser = create_file_parser("detect", output_help, (".jsonl", ".txt"), repeat_output=True)
    parser.add_argument("--read", action="store_true", help="add each line's text and its confidence")
    add_recognizer_options(parser)
    parser.add_argument("--words", action="store_true", help="split lines into words")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save each image with its lines outlined")
    parser.add_argument("--masks", type=Path, metavar="DIR", help="save each image's stroke mask")
    args = parser.parse_args(argv)
    args.read |= any(output.suffix.lower() != ".jsonl" for output in args.outputs)

    from textcrf_torch.cli.detection import DetectionPipeline

    return DetectionPipeline(args).run_job()
