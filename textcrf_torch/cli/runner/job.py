"""One run of a command over many sources, with output guards, progress, resumption and sharding."""

import argparse
import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from tqdm import tqdm

from textcrf_torch.cli.options import STANDARD_OUTPUT, get_decoder_gpu, load_detector
from textcrf_torch.cli.runner.concurrency import (
    EndOfSource,
    ProcessGroup,
    divide_torch_threads,
    get_default_worker_count,
    join_process_group,
    map_sources,
)
from textcrf_torch.cli.runner.journal import Journal, JournalEntry
from textcrf_torch.cli.runner.sources import SourceFinder
from textcrf_torch.media.files import check_outputs, lock_outputs, write_unless_empty
from textcrf_torch.media.frames import Frame, read_frames
from textcrf_torch.media.tables import Row

Pipeline = Callable[[list[str]], Generator[tuple[str, Row | EndOfSource], None, None]]

_RESULT_INDEPENDENT_OPTIONS = {"inputs", "output", "outputs", "device", "quiet", "workers"}
_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_REFRESH_SECONDS = 10


class ResultRows:
    """The rows of all sources in input order, each failed source followed by its error row. It is re-iterable."""

    def __init__(self, entries: Mapping[str, JournalEntry]) -> None:
        self._entries = entries

    def __iter__(self) -> Iterator[Row]:
        for source, entry in self._entries.items():
            yield from entry.read_rows()
            if entry.error:
                yield {"source": source, "error": entry.error}


class Job:
    """One run of a command over `args.inputs`.

    Args:
        args: the result of a parser from `create_file_parser`.
        output_directories: the directories that receive a file for each source.

    Attributes:
        sources: the input files, in order.
        detector: the model that `args` selects, on its device.
        gpu: the index of the CUDA device that decodes video, or None.
        worker_count: the number of sources that are processed at once.
    """

    def __init__(self, args: argparse.Namespace, output_directories: Iterable[Path] = ()) -> None:
        self.args = args
        output_directories = list(output_directories)
        self._outputs = [path for path in args.outputs if path != STANDARD_OUTPUT]
        self._locked_paths = [*self._outputs, *output_directories]
        self._finder = SourceFinder(output_directories)
        self.sources = self._finder.find_sources(args.inputs)
        self._check_outputs(path for path in self._locked_paths if path.is_file())
        self.detector = load_detector(args)
        self.gpu = get_decoder_gpu(args)
        self.worker_count: int = args.workers or get_default_worker_count()
        self._source_outputs: Mapping[str, Sequence[Path]] = {}
        self._cancelled = threading.Event()
        self._progress_bar: tqdm | None = None
        self._frame_count = 0
        self._has_rows = False
        self._messages: list[str] = []

    def register_outputs(self, paths_by_source: Mapping[str, Sequence[Path]]) -> None:
        """Declare the files and frame directories that are written while each source is processed.

        A finished source is reused by a later run only while these paths are unchanged.

        Raises:
            ValueError: a path is an input or contains one, or two sources have the same path.
        """
        self._check_outputs(path for paths in paths_by_source.values() for path in paths)
        owners: dict[Path, str] = {}
        for source in filter(os.path.exists, paths_by_source):
            for path in paths_by_source[source]:
                if owners.setdefault(path, source) != source:
                    raise ValueError(f"{owners[path]} and {source} would both be written to {path}: rename one")
        self._source_outputs = paths_by_source

    def read_frames(
        self, source: str, start: float = 0.0, end: float = float("inf"), **options: Any
    ) -> Iterator[Frame]:
        """Yield the frames of `media.frames.read_frames`, which also receives `options`, and report progress."""
        for frame in read_frames(source, start, end, self.gpu, **options):
            self.report_progress(frame)
            yield frame

    def report_progress(self, frame: Frame) -> None:
        """Count one frame. Raises `CancelledError` after an interrupt, which ends the calling worker thread."""
        if self._cancelled.is_set():
            raise CancelledError
        self._frame_count += 1
        if self._progress_bar is not None:
            status = f"{self._frame_count} frames, at {tqdm.format_interval(frame.time)}"
            self._progress_bar.set_postfix_str(status, refresh=False)
            self._progress_bar.update(0)

    def write_result(self, path: Path, write: Callable[[Path], object], is_empty: bool = False) -> None:
        """Call `write(path)`, unless an empty result would replace an existing file; then the exit status is 1.

        The result is empty if `is_empty` is set, or if no source that succeeded has a row.
        """
        try:
            write_unless_empty(path, write, is_empty or not self._has_rows)
        except FileExistsError as error:
            self._messages.append(str(error))

    def process_sources(
        self, process: Callable[[str], Iterable[Row]], write: Callable[[ResultRows], object] | None = None
    ) -> int:
        """Run `process(source)` for each unfinished source, on several threads, then `write(rows)` once.

        Returns:
            The exit status.
        """

        def run_workers(sources: list[str]) -> Generator[tuple[str, Row | EndOfSource], None, None]:
            with divide_torch_threads(min(self.worker_count, len(sources))):
                yield from map_sources(sources, process, self.worker_count, self._cancelled)

        return self.run_pipeline(run_workers, write)

    def run_pipeline(self, pipeline: Pipeline, write: Callable[[ResultRows], object] | None = None) -> int:
        """Like `process_sources`, for a `pipeline` that batches across sources and yields what `map_sources` does."""
        keys = self._compute_keys()
        with ExitStack() as locks:
            with join_process_group() as group:
                group.run_on_first_rank(lambda: self._acquire_outputs(locks))
                with closing(Journal(self._get_journal_directory(group, locks))) as journal:
                    self._process_shard(pipeline, journal, keys, group)
                group.wait_for_ranks()
            return self._finish_run(journal, keys, write) if group.rank == 0 else 0

    def _check_outputs(self, outputs: Iterable[Path]) -> None:
        names = (*self.args.inputs, self.args.model, getattr(self.args, "ocr", None) or "")
        check_outputs([*self.sources, *filter(os.path.isfile, names)], outputs)

    def _acquire_outputs(self, locks: ExitStack) -> None:
        locks.enter_context(lock_outputs(self._locked_paths))
        self._finder.record_outputs(path for paths in self._source_outputs.values() for path in paths)

    def _get_journal_directory(self, group: ProcessGroup, stack: ExitStack) -> Path:
        if self._outputs:
            output = self._outputs[0].resolve()
            return output.with_name(f".{output.name}.resume")
        if group.world_size > 1:
            raise ValueError("under torchrun, --output must name a file, beside which the processes collect results")
        return Path(stack.enter_context(TemporaryDirectory()), "journal")

    def _process_shard(self, pipeline: Pipeline, journal: Journal, keys: dict[str, str], group: ProcessGroup) -> None:
        entries = journal.read_entries()

        def is_finished(source: str) -> bool:
            entry = entries.get(keys[source])
            return entry is not None and not entry.error and entry.output_digest == self._hash_outputs(source)

        shard = self.sources[group.rank :: group.world_size]
        pending = [source for source in shard if not is_finished(source)]
        self._progress_bar = tqdm(
            total=len(shard),
            initial=len(shard) - len(pending),
            unit="file",
            position=group.rank,
            miniters=0,
            mininterval=_TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else _LOG_REFRESH_SECONDS,
            disable=self.args.quiet,
        )
        with self._progress_bar, closing(pipeline(pending)) as results:
            for source, item in results:
                if isinstance(item, EndOfSource):
                    journal.commit_rows(keys[source], item.error, self._hash_outputs(source))
                    self._progress_bar.update()
                else:
                    journal.add_row(keys[source], {"source": source, **item})

    def _finish_run(self, journal: Journal, keys: dict[str, str], write: Callable[[ResultRows], object] | None) -> int:
        committed = journal.read_entries()
        if missing := [source for source, key in keys.items() if key not in committed]:
            raise ValueError(f"no result for {missing[0]}: every machine must see the same input and output paths")
        entries = {source: committed[key] for source, key in keys.items()}
        errors = {source: entry.error for source, entry in entries.items() if entry.error}
        self._has_rows = any(entry.row_count and not entry.error for entry in entries.values())
        for source, error in errors.items():
            print(error if Path(source).name in error else f"{source}: {error}", file=sys.stderr)
        if write:
            write(ResultRows(entries))
        for message in self._messages:
            print(message, file=sys.stderr)
        exit_status = 1 if errors or self._messages else 0
        # `torchrun --max-restarts` repeats a run that exits with 1, and the repetition must reuse the finished sources.
        if not exit_status or not any(not entry.error for entry in committed.values()):
            journal.remove_files()
        return exit_status

    def _compute_keys(self) -> dict[str, str]:
        """Return each source's journal key, which covers everything that its result depends on."""
        options = {name: value for name, value in vars(self.args).items() if name not in _RESULT_INDEPENDENT_OPTIONS}
        suffixes = [path.suffix for path in self.args.outputs]
        model_stamps = [_get_file_stamp(options.get(name) or "") for name in ("model", "ocr")]
        settings = json.dumps([version("textcrf-torch"), options, suffixes, model_stamps], default=str)
        digest = hashlib.sha256(settings.encode())
        for tensor in self.detector.state_dict().values():
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return {source: json.dumps([digest.hexdigest(), source, _get_file_stamp(source)]) for source in self.sources}

    def _hash_outputs(self, source: str) -> str:
        """Return a digest of the names, sizes and modification times of the source's registered outputs."""
        digest = hashlib.sha256()
        for output in self._source_outputs.get(source, ()):
            for path in sorted(output.iterdir()) if os.path.isdir(output) else [output]:
                stamp = _get_file_stamp(path)
                digest.update(json.dumps([os.path.abspath(path), stamp and stamp[:2]]).encode())
        return digest.hexdigest()


def _get_file_stamp(path: str | Path) -> tuple[int, int, int] | None:
    """Return the size, modification time and status change time of a file, or None if it does not exist."""
    if not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
