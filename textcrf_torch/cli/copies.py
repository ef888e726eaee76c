"""The output paths of the commands that write an edited copy of each input."""

import os
from pathlib import Path

from textcrf_torch.cli.runner.job import Job
from textcrf_torch.media.encoding import OUTPUT_FORMATS
from textcrf_torch.media.files import get_relative_paths
from textcrf_torch.media.frames import is_image
from textcrf_torch.media.image_encoding import WRITABLE_IMAGE_SUFFIXES


def register_copies(job: Job) -> dict[str, Path]:
    """Register and return each source's output: `--output` for one file, otherwise a path in that directory."""
    args = job.args
    outputs = {job.sources[0]: args.output}
    if len(args.inputs) > 1 or job.sources != args.inputs or os.path.isdir(args.output):
        relative_paths = get_relative_paths(job.sources)
        outputs = {source: args.output / _add_writable_suffix(path) for source, path in relative_paths.items()}
    job.register_outputs({source: [path] for source, path in outputs.items()})
    return outputs


def _add_writable_suffix(path: Path) -> Path:
    if path.suffix.lower() in WRITABLE_IMAGE_SUFFIXES or path.suffix.lower() in OUTPUT_FORMATS:
        return path
    return Path(f"{path}.jpg" if is_image(path) else f"{path}.mkv")
