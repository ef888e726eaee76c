"""Input validation that precedes decoding, and the error type of this package."""

from pathlib import Path

MAX_PIXELS = 150_000_000


class MediaError(ValueError):
    """A file cannot be read or written. The message names the file and the cause."""


def resolve_local_file(path: str | Path) -> Path:
    """Return the absolute path of a regular, non-empty file. No library can parse the result as a URL."""
    file = Path(path).absolute()
    if not file.is_file():
        if "://" in str(path):
            raise MediaError(f"{path} is a URL, and only local files are read: download it first")
        raise MediaError(f"{path} is not a regular file" if file.exists() else f"{path} does not exist")
    if file.stat().st_size == 0:
        raise MediaError(f"{path} is empty")
    return file


def check_size(path: str | Path, width: int, height: int) -> None:
    """Raise `MediaError` if `width * height` exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise create_size_error(path)


def create_size_error(path: str | Path) -> MediaError:
    return MediaError(f"{path} exceeds the limit of {MAX_PIXELS // 10**6} megapixels: downscale it or split it")
