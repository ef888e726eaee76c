"""File system operations that every command shares: the directory walk, atomic writes and the overwrite guards."""

import filecmp
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from textcrf_torch.media.limits import MediaError

_IMAGE_QUALITY = 92


def walk_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, depth first and in name order.

    Hidden entries, such as the `._` files in macOS archives, are omitted. Symbolic links are followed, and each
    directory is visited once.
    """
    visited: set[Path] = set()

    def walk_directory(directory: Path) -> Iterator[Path]:
        if (resolved := directory.resolve()) in visited:
            return
        visited.add(resolved)
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if not entry.name.startswith("."):
                yield from walk_directory(Path(entry)) if os.path.isdir(entry) else [Path(entry)]

    return walk_directory(root)


def read_utf8_text(path: Path) -> str:
    """Return the content of a UTF-8 file, with no byte-order mark. Raises `ValueError` naming an undecodable line."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line_number}: not UTF-8 text; save the file as UTF-8") from None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, which is renamed to `path` only if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{path.name}")
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_unless_empty(path: Path, write: Callable[[Path], object], is_empty: bool) -> None:
    """Call `write(path)`, unless that would replace the content of an existing file with an empty result.

    Raises:
        FileExistsError: `is_empty` is set, and `path` holds something else than what `write` produces.
    """
    if not (is_empty and path.is_file() and path.stat().st_size):
        write(path)
        return
    # An empty result can have a header, and repeating the run that wrote one is no error.
    with TemporaryDirectory() as directory:
        write(candidate := Path(directory, path.name))
        if not (candidate.exists() and filecmp.cmp(candidate, path, shallow=False)):
            raise FileExistsError(
                f"kept the existing {path}, because the new result is empty or its input failed; "
                "delete the file to replace it"
            )


def save_image(image: Image.Image, path: Path, **options: object) -> None:
    """Save `image` atomically, in the format of the suffix of `path`. `options` go to Pillow's encoder."""
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, None, **{"quality": _IMAGE_QUALITY, **options})


def get_relative_paths(sources: list[str]) -> dict[str, Path]:
    """Return each source's path relative to their common directory, so that equal file names do not collide."""
    paths = {source: Path(os.path.abspath(source)) for source in sources}
    existing = {source for source, path in paths.items() if os.path.exists(path)}
    root = os.path.commonpath([paths[source].parent for source in existing] or [Path.cwd()])
    return {source: path.relative_to(root) if source in existing else Path(path.name) for source, path in paths.items()}


def get_frame_directory(base: Path) -> Path:
    """Return the directory for the frames of one video: `clip.mp4.frames` for the base `clip.mp4`."""
    return Path(f"{base}.frames")


def get_frame_path(base: Path, frame_number: int, suffix: str) -> Path:
    """Return the path of one frame's image: `clip.mp4.frames/000012.png` for the base `clip.mp4`."""
    return get_frame_directory(base) / f"{frame_number:06}{suffix}"


def check_outputs(inputs: Iterable[str | Path], outputs: Iterable[str | Path]) -> None:
    """Raise `MediaError` if an output is an input or a directory that contains one, under any name or link."""
    existing = {_get_file_id(output): output for output in outputs if os.path.exists(output)}
    for source in inputs if existing else ():
        if os.path.exists(source):
            resolved = Path(source).resolve()
            for file_id in existing.keys() & map(_get_file_id, (resolved, *resolved.parents)):
                raise MediaError(f"writing {existing[file_id]} could overwrite the input {source}: choose another name")


@contextmanager
def lock_outputs(outputs: Iterable[Path]) -> Iterator[None]:
    """Hold an exclusive lock on each output file or directory. The system releases it if the process is killed.

    Raises:
        MediaError: another process holds one of the locks.
    """
    from filelock import FileLock, Timeout  # It imports asyncio, which readers of this module do not need.

    with ExitStack() as stack:
        for output in sorted({output.resolve() for output in outputs}):
            output.parent.mkdir(parents=True, exist_ok=True)
            lock_path = output.with_name(f".{output.name}.lock")
            try:
                stack.enter_context(FileLock(lock_path, timeout=0))
            except Timeout:
                raise MediaError(f"another run is writing {output}: wait for it, or choose another output") from None
            stack.callback(_remove_lock_file, lock_path)
        yield


def _remove_lock_file(path: Path) -> None:
    """Unlink a lock that is still held; `FileLock` retries when it acquires an unlinked file."""
    with suppress(OSError):  # Windows cannot unlink an open file, and there `FileLock` removes it on release.
        path.unlink()


def _get_file_id(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
