"""The pipeline of `textcrf detect`. Decoding, inference and output run on separate threads."""

import argparse
import sys
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

import torch
from PIL import Image

from textcrf_torch.cli.options import load_recognizer
from textcrf_torch.cli.plain_text import has_text, write_plain_text
from textcrf_torch.cli.runner.concurrency import EndOfSource, describe_error, divide_torch_threads, map_sources
from textcrf_torch.cli.runner.job import Job, ResultRows
from textcrf_torch.image_detection import BATCH_PIXELS, FrameLines, detect_lines, get_device, round_quad
from textcrf_torch.media.files import get_frame_directory, get_frame_path, get_relative_paths, save_image
from textcrf_torch.media.frames import Frame, is_image
from textcrf_torch.media.streams import group_batches, map_concurrently
from textcrf_torch.media.tables import Row, write_table
from textcrf_torch.ocr.scripts import UNSUPPORTED_SCRIPTS
from textcrf_torch.spotter import TextSpotter
from textcrf_torch.visualization.drawing import draw_quads

_MAX_CPU_WORKERS = 4  # Batches in the detector at once.
_MAX_BATCH_SIZE = 64  # Frames; bounds the work that an interrupt loses on tiny images.
_MIN_SCRIPT_FRACTION = 0.1  # Of the lines; a logo is sometimes classified as another script.


@dataclass
class _FrameTask:
    frame: Frame
    is_single_image: bool  # Its row has no frame number or time.
    lines: FrameLines = field(init=False)


_Item = tuple[str, _FrameTask | EndOfSource]


class DetectionPipeline:
    """Runs `textcrf detect` for parsed `args`. Batches span sources, so that small images also fill the device."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        image_outputs = [pair for pair in ((args.draw, ".jpg"), (args.masks, ".png")) if pair[0]]
        self.job = Job(args, [directory for directory, _ in image_outputs])
        self.spotter = TextSpotter(self.job.detector, load_recognizer(args)) if args.read else None
        self.relative_paths = get_relative_paths(self.job.sources) if image_outputs else {}
        self.job.register_outputs(
            {
                source: [
                    path
                    for directory, suffix in image_outputs
                    for path in (Path(f"{directory / name}{suffix}"), get_frame_directory(directory / name))
                ]
                for source, name in self.relative_paths.items()
            }
        )

    def run_job(self) -> int:
        return self.job.run_pipeline(self._process_sources, self._write_outputs)

    def _write_outputs(self, rows: ResultRows) -> None:
        for output in self.args.outputs:
            if output.suffix.lower() == ".jsonl":
                self.job.write_result(output, partial(write_table, rows=rows))
            else:
                self.job.write_result(output, partial(write_plain_text, rows=rows), is_empty=not has_text(rows))
        for message in _describe_unread_scripts(rows if self.spotter else ()):
            print(message, file=sys.stderr)

    def _process_sources(self, sources: list[str]) -> Generator[tuple[str, Row | EndOfSource], None, None]:
        with (
            closing(map_sources(sources, self._decode_source, self.job.worker_count)) as decoded,
            closing(self._detect_batches(group_batches(decoded, _count_pixels, BATCH_PIXELS))) as detected,
        ):
            for source, item in detected:
                yield source, item if isinstance(item, EndOfSource) else self._build_row(source, item)

    def _decode_source(self, source: str) -> Iterator[_FrameTask]:
        frames = self.job.read_frames(source)
        first_frames = list(islice(frames, 2 if is_image(source) else 0))
        for frame in chain(first_frames, frames):
            _ = frame.pixels  # The conversion to RGB is lazy, and belongs on the decoding thread.
            yield _FrameTask(frame, is_single_image=len(first_frames) == 1)

    def _detect_batches(self, batches: Iterable[list[_Item]]) -> Generator[_Item, None, None]:
        """On a CPU, run several batches at once: threads that split one batch stall while a decoder holds a core."""
        is_cpu = get_device(self.job.detector).type == "cpu"
        worker_count = min(torch.get_num_threads(), _MAX_CPU_WORKERS) if is_cpu else 1
        errors: dict[str, str] = {}
        with divide_torch_threads(worker_count), ThreadPoolExecutor(worker_count) as pool:
            for batch, batch_errors in map_concurrently(self._detect_batch, batches, pool, worker_count):
                errors = batch_errors | errors
                for source, item in batch:
                    if source not in errors:
                        yield source, item
                    elif isinstance(item, EndOfSource):
                        yield source, EndOfSource(errors[source])

    def _detect_batch(self, batch: list[_Item]) -> tuple[list[_Item], dict[str, str]]:
        """Set the lines of each task, and return the batch with the error of each source that failed."""
        tasks = [(source, item) for source, item in batch if isinstance(item, _FrameTask)]
        errors: dict[str, str] = {}
        try:
            self._detect_frames([task for _, task in tasks])
        except (RuntimeError, MemoryError, ValueError):  # Retry frame by frame, so that only one source fails.
            for source, task in tasks:
                try:
                    self._detect_frames([] if source in errors else [task])
                except (RuntimeError, MemoryError, ValueError) as error:
                    errors[source] = describe_error(error)
        return batch, errors

    def _detect_frames(self, tasks: list[_FrameTask]) -> None:
        images = [task.frame.pixels for task in tasks]
        results = detect_lines(
            self.job.detector,
            images,
            words=self.args.words,
            strokes=bool(self.args.masks),
            allow_truncated=True,
            spotter=self.spotter,
        )
        for task, lines in zip(tasks, results, strict=True):
            task.lines = lines

    def _build_row(self, source: str, item: _FrameTask) -> Row:
        """Save the requested images, and return the frame's row."""
        frame, lines = item.frame, item.lines

        def save_output(image: Image.Image, directory: Path, suffix: str) -> None:
            base = directory / self.relative_paths[source]
            path = Path(f"{base}{suffix}") if item.is_single_image else get_frame_path(base, frame.number, suffix)
            save_image(image, path)

        if self.args.draw:
            save_output(draw_quads(frame.pixels, lines.quads), self.args.draw, ".jpg")
        if lines.strokes is not None:
            save_output(Image.fromarray(lines.strokes), self.args.masks, ".png")
        row: Row = {} if item.is_single_image else {"frame": frame.number, "time": round(frame.time, 6)}
        row["width"], row["height"] = frame.pixels.shape[1::-1]
        row["lines"] = [
            {"quad": round_quad(quad), "score": round(float(score), 4)}
            for quad, score in zip(lines.quads, lines.scores, strict=True)
        ]
        for line, reading in zip(row["lines"], lines.readings or (), strict=False):
            line.update(text=reading.text, confidence=round(reading.confidence, 3))
            if reading.script:
                line["script"] = reading.script
        if lines.truncated:
            row["truncated"] = True
        return row


def _describe_unread_scripts(rows: Iterable[Row]) -> Iterator[str]:
    """Yield a message for each script that the recognizer identified but cannot read."""
    counts: Counter[str] = Counter()
    for row in rows:
        scripts = Counter(line["script"] for line in row.get("lines", ()) if "script" in line)
        if scripts.total() >= _MIN_SCRIPT_FRACTION * len(row.get("lines", ())):
            counts += scripts
    for script, count in counts.most_common():
        if count >= _MIN_SCRIPT_FRACTION * counts.total():
            language = UNSUPPORTED_SCRIPTS[script].tesseract_language
            yield f"lines in {script} script that were not read: {count}; use --lang {language}"


def _count_pixels(item: _Item) -> int:
    """Return the item's weight in a batch."""
    if isinstance(task := item[1], EndOfSource):
        return 0
    return max(task.frame.pixels.size // 3, BATCH_PIXELS // _MAX_BATCH_SIZE)
