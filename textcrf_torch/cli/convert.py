"""`textcrf convert`: the JSON Lines of `extract` or `detect` in another format."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from textcrf_torch.cli.extract import EVENT_SUFFIXES, add_kinds_option
from textcrf_torch.cli.options import STANDARD_OUTPUT, add_output_option, create_command_parser
from textcrf_torch.labels.coco import write_coco
from textcrf_torch.labels.fields import parse_json_row
from textcrf_torch.labels.geometry import parse_polygon
from textcrf_torch.labels.images import ImageFinder
from textcrf_torch.labels.manifests import read_jsonl
from textcrf_torch.labels.records import ImageEntry, locate_errors, read_rows
from textcrf_torch.media.files import check_outputs, lock_outputs, write_unless_empty
from textcrf_torch.media.images import read_image_size
from textcrf_torch.media.tables import Row

_LINE_SUFFIXES = (".json", ".txt")


def main(argv: list[str]) -> int:
    parser = create_command_parser("convert")
    parser.add_argument("input", type=Path, metavar="INPUT.jsonl", help="events from extract, or lines from detect")
    output_help = f"for events, {', '.join(EVENT_SUFFIXES)}; for lines, .json (COCO), .txt or -; repeatable"
    add_output_option(parser, output_help, (*EVENT_SUFFIXES, *_LINE_SUFFIXES), repeat_output=True)
    add_kinds_option(parser)
    args = parser.parse_args(argv)

    for output in args.outputs:
        _check_row_type(args.input, output)
    files = [output for output in args.outputs if output != STANDARD_OUTPUT]
    check_outputs([args.input], files)
    exit_status = 0
    with lock_outputs(files):
        for output in args.outputs:
            try:
                if output.suffix.lower() == ".json":
                    _convert_to_coco(args.input, output)
                elif output.suffix.lower() in EVENT_SUFFIXES:
                    from textcrf_torch.video.event_files import convert_events

                    for message in convert_events(args.input, output, args.kinds):
                        print(message, file=sys.stderr)
                else:
                    _convert_to_text(args.input, output)
            except FileExistsError as error:
                print(error, file=sys.stderr)
                exit_status = 1
    return exit_status


def _check_row_type(path: Path, output: Path) -> None:
    """Raise `ValueError` if the first result row of `path` is not of the type that `output` can hold."""
    for location, text in read_rows(path):
        with locate_errors(location):
            if (row := parse_json_row(text)).get("error"):
                continue
            has_lines, expects_events = "lines" in row, output.suffix.lower() in EVENT_SUFFIXES
            if has_lines and expects_events:
                raise ValueError(f"lines from detect convert to {' or '.join(_LINE_SUFFIXES)}, not to {output}")
            if not has_lines and not expects_events:
                raise ValueError(f"{output} needs lines from detect; events convert to {', '.join(EVENT_SUFFIXES)}")
        return


def _convert_to_coco(path: Path, output: Path) -> None:
    """Name each image relative to the closest directory that contains both `output` and all images."""
    entries, images = list(read_jsonl(path)), []
    finder = ImageFinder(path.absolute().parent)
    for entry in entries:
        try:
            image = Path(entry.image_name) if os.path.isfile(entry.image_name) else None
            images.append(Path(os.path.abspath(image or finder.find_by_name(path.absolute(), entry.image_name))))
        except ValueError:  # The images may be on another machine; the rows state their sizes.
            images.append(Path(os.path.abspath(entry.image_name)))
    root = os.path.commonpath([os.path.abspath(output.parent), *(image.parent for image in images)])

    def iter_entries() -> Iterator[ImageEntry]:
        for entry, image in zip(entries, images, strict=True):
            size = entry.stated_size or read_image_size(image)
            yield entry._replace(image_name=image.relative_to(root).as_posix(), stated_size=size)

    write_unless_empty(output, partial(write_coco, entries=list(iter_entries())), is_empty=not entries)


def _convert_to_text(path: Path, output: Path) -> None:
    from textcrf_torch.cli.plain_text import has_text, write_plain_text

    rows: list[Row] = []
    for location, text in read_rows(path):
        with locate_errors(location):
            rows.append(row := parse_json_row(text))
            row["source"] = str(row.get("source", ""))
            for line in () if row.get("error") else row["lines"]:
                line["quad"] = parse_polygon(line["quad"]).reshape(4, 2)
                if not isinstance(line.get("text"), str):
                    raise ValueError("a line has no text; run detect with --read")
    write_unless_empty(output, partial(write_plain_text, rows=rows), is_empty=not has_text(rows))
