"""Expansion of command-line inputs into a list of source files."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from textcrf_torch.cli.runner.manifests import MANIFEST_SUFFIXES, read_manifest
from textcrf_torch.media.files import walk_files, write_atomically
from textcrf_torch.media.frames import VIDEO_SUFFIXES
from textcrf_torch.media.images import IMAGE_SUFFIXES

_OUTPUT_INDEX_NAME = ".textcrf-outputs.json"
_MAX_REPORTED_SUFFIXES = 8


class SourceFinder:
    """Expands manifests and directories into media files.

    An output directory may lie inside an input directory. It then gets a hidden index of the files that commands
    wrote there, which distinguishes them from originals in later runs.

    Args:
        output_directories: the directories that the command writes to.
    """

    def __init__(self, output_directories: Iterable[Path] = ()) -> None:
        self._indexes = {directory.resolve(): _read_output_index(directory) for directory in output_directories}
        self._nested_directories: set[Path] = set()
        self._skipped_files: set[Path] = set()

    def find_sources(self, inputs: Iterable[str]) -> list[str]:
        """Return each file once, in input order. A path that does not exist is retained, to get its error row.

        Raises:
            ValueError: an input has no media file, or an output directory inside an input directory has originals.
        """
        sources: dict[str, str] = {}
        for name in inputs:
            is_manifest = Path(name).suffix.lower() in MANIFEST_SUFFIXES and os.path.isfile(name)
            entries = read_manifest(Path(name)) if is_manifest else [name]
            files = [file for entry in entries for file in self._expand_entry(entry)]
            if not files:
                raise ValueError("; ".join(filter(None, [f"{name} holds no image or video", self._describe_skipped()])))
            for file in files:
                sources.setdefault(os.path.abspath(file), file)
        if self._skipped_files:
            print(self._describe_skipped(), file=sys.stderr)
        return list(sources.values())

    def record_outputs(self, outputs: Iterable[Path]) -> None:
        """Add `outputs` to the index of each output directory that lies inside an input directory."""
        resolved = [output.parent.resolve() / output.name for output in outputs] if self._nested_directories else []
        for directory in self._nested_directories:
            names = {path.relative_to(directory).as_posix() for path in resolved if directory in path.parents}
            if not names <= self._indexes[directory]:
                with write_atomically(directory / _OUTPUT_INDEX_NAME) as temporary_path:
                    temporary_path.write_text(json.dumps(sorted(names | self._indexes[directory])))

    def _expand_entry(self, entry: str) -> list[str]:
        if not os.path.isdir(entry):
            return [entry]
        resolved_root = Path(entry).resolve()
        nested_directories = [directory for directory in self._indexes if directory.is_relative_to(resolved_root)]
        self._nested_directories.update(nested_directories)
        files = []
        for path in walk_files(Path(entry)):
            resolved = path.parent.resolve() / path.name if nested_directories else path
            parents = [directory for directory in nested_directories if directory in resolved.parents]
            if any(self._is_recorded(directory, resolved) for directory in parents):
                continue
            if path.suffix.lower() not in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
                self._skipped_files.add(Path(os.path.realpath(path.parent), path.name))
            elif subdirectories := [directory for directory in parents if directory != resolved_root]:
                raise ValueError(
                    f"writing to {subdirectories[0]} could overwrite originals: it is inside the input {entry} and "
                    f"contains {path}, which is no output of an earlier run; choose a new or empty directory"
                )
            else:
                files.append(str(path))
        return files

    def _is_recorded(self, directory: Path, path: Path) -> bool:
        """Return whether `path`, or the frame directory that contains it, is in the index of `directory`."""
        name = path.relative_to(directory)
        return not self._indexes[directory].isdisjoint([name.as_posix(), name.parent.as_posix()])

    def _describe_skipped(self) -> str:
        counts = Counter(path.suffix.lower() or "no suffix" for path in self._skipped_files)
        details = [f"{suffix}: {count}" for suffix, count in counts.most_common(_MAX_REPORTED_SUFFIXES)]
        details += ["..."] * (len(counts) > _MAX_REPORTED_SUFFIXES)
        noun = "file" if counts.total() == 1 else "files"
        return f"skipped {counts.total()} {noun} of unsupported type ({', '.join(details)})" if counts else ""


def _read_output_index(directory: Path) -> set[str]:
    path = directory / _OUTPUT_INDEX_NAME
    return set(json.loads(path.read_bytes())) if path.is_file() else set()
