"""Measure `extract`: accuracy on real subtitles and on burned-in cues, speed and memory.

python benchmarks/video.py DATA [--only subtitles cues speed memory] [--work DIR] [--ocr ...]

DATA/subtitles holds NAME.mp4 files with a reference NAME.srt each. DATA/clips holds sport_ticker.mp4, and text-free
footage named no_text_*.mp4.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from burned_cues import BurnedCue, VideoFormat, generate_cues, write_cue_video, write_terminal_video
from torchmetrics.functional.text import char_error_rate

from textcrf_torch.cli.options import add_detector_options, add_recognizer_options, load_detector, load_recognizer
from textcrf_torch.synthetic import find_system_fonts
from textcrf_torch.video import cues, extract

SMALL_FORMAT = VideoFormat(640, 360, 25)
HD_FORMAT = VideoFormat(1280, 720, 30)

# A child's peak memory starts at its parent's, so a small process runs between this one and the command.
_USAGE_SCRIPT = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
sys.exit("extract failed" if status else print(*usage))
"""


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def get_cached_video(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        write(path.with_suffix(".part.mp4"))
        path.with_suffix(".part.mp4").rename(path)
    return path


def get_cue_video(
    args: argparse.Namespace, count: int, video_format: VideoFormat, seconds: float = 1.0
) -> tuple[Path, list[BurnedCue]]:
    expected = generate_cues(
        count, video_format, args.seed, find_system_fonts() + find_system_fonts(held_out=True), seconds
    )
    footage = sorted(args.data.glob("clips/no_text_*.mp4"))
    path = args.work / f"cues-{count}-{video_format.height}p-{args.seed}.mp4"
    return get_cached_video(path, lambda path: write_cue_video(path, expected, footage, video_format)), expected


def normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def measure_subtitles(args: argparse.Namespace) -> None:
    """Compare the case-folded letters and digits of each clip's cues with those of its reference."""
    detector, recognizer = load_detector(args), load_recognizer(args)
    pairs = []
    for path in sorted(args.data.glob("subtitles/*.mp4")):
        if path.stem in args.skip:
            continue
        blocks = path.with_suffix(".srt").read_text("utf-8-sig").strip().split("\n\n")
        expected = normalize_text("".join(line for block in blocks for line in block.splitlines()[2:]))
        result = cues(extract(path, detector, recognizer))
        pairs.append((normalize_text("".join(line for cue in result for line in cue.lines)), expected))
        print(f"{path.stem}: {len(result)} cues for {len(blocks)}, character error {char_error_rate(*pairs[-1]):.1%}")
    print(f"pooled character error {char_error_rate(*map(list, zip(*pairs, strict=True))):.1%}")


def measure_cues(args: argparse.Namespace) -> None:
    """Match each cue with the output cue of the highest temporal IoU, if that is at least 0.5."""
    path, expected = get_cue_video(args, args.cues, SMALL_FORMAT)
    unmatched = cues(extract(path, load_detector(args), load_recognizer(args)))
    fps = SMALL_FORMAT.fps
    edge_errors, pairs = [], []
    for cue in expected:
        start, end = cue.first_frame / fps, (cue.last_frame + 1) / fps
        ious = [(min(end, c.end) - max(start, c.start)) / (max(end, c.end) - min(start, c.start)) for c in unmatched]
        if max(ious, default=0) < 0.5:
            print(f"  missed {start:.2f} to {end:.2f} {cue.lines}")
            continue
        actual = unmatched.pop(int(np.argmax(ious)))
        edge_errors.append([round((actual.start - start) * fps), round((actual.end - end) * fps)])
        pairs.append((" ".join(actual.lines), " ".join(cue.lines)))
        if args.verbose and (max(map(abs, edge_errors[-1])) > 1 or actual.lines != cue.lines):
            print(f"  {start:.2f} edge errors {edge_errors[-1]}: {actual.lines} for {cue.lines}")
    for cue in unmatched:
        print(f"  doubled or false {cue.start:.2f} to {cue.end:.2f} {cue.lines}")
    print(
        f"{len(expected)} cues: {len(pairs) / len(expected):.1%} found, "
        f"{len(unmatched) / len(expected):.1%} doubled or false, "
        f"{np.mean(np.abs(edge_errors) <= 1):.1%} of edges within one frame, "
        f"character error {char_error_rate(*map(list, zip(*pairs, strict=True))):.2%}"
    )


def run_extract(path: Path, args: argparse.Namespace) -> Usage:
    """Run the command in a new process, start-up included. The memory figure needs Linux."""
    command = ["-m", "textcrf_torch", "extract", path, "-o", args.work / "out.jsonl", "--quiet"]
    for name in ("model", "device", "ocr", "lang"):
        command += [f"--{name}", value] if (value := getattr(args, name)) else []
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _USAGE_SCRIPT, sys.executable, *command])
    user_seconds, system_seconds, peak_kilobytes = map(float, output.splitlines()[-1].split()[:3])
    return Usage(time.perf_counter() - start, user_seconds + system_seconds, peak_kilobytes / 1024)


def write_looped_video(source_path: Path, output_path: Path, seconds: float) -> Path:
    """Repeat a video for `seconds` without re-encoding it."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        video = source.streams.video[0]
        stream = output.add_stream_from_template(video)
        for offset in range(0, int(seconds / video.time_base), video.duration):
            source.seek(0)
            for packet in source.demux(video):
                if packet.size and (packet.dts + offset) * video.time_base < seconds:
                    packet.pts += offset
                    packet.dts += offset
                    packet.stream = stream
                    output.mux(packet)
    return output_path


def measure_speed(args: argparse.Namespace) -> None:
    videos = {
        "subtitles": get_cue_video(args, 10, HD_FORMAT, seconds=2.5)[0],
        "sport": args.data / "clips/sport_ticker.mp4",
        "terminal": get_cached_video(
            args.work / "terminal.mp4", lambda path: write_terminal_video(path, HD_FORMAT, 20)
        ),
    }
    run_extract(videos["sport"], args)  # Fills the kernel cache.
    for name, path in videos.items():
        seconds = args.seconds / 3 if name == "terminal" else args.seconds
        usage = run_extract(write_looped_video(path, args.work / "looped.mp4", seconds), args)
        print(
            f"{seconds:.0f} s of 720p30 {name}: {seconds / usage.wall_seconds:.1f} times real time, "
            f"{usage.cpu_seconds:.0f} s of CPU"
        )


def measure_memory(args: argparse.Namespace) -> None:
    path, _ = get_cue_video(args, 21, VideoFormat(426, 240, 10), seconds=2.5)
    for minutes in (6, 60):
        usage = run_extract(write_looped_video(path, args.work / "looped.mp4", 60 * minutes), args)
        print(f"peak memory for {minutes} minutes of 240p: {usage.peak_megabytes:.0f} MB")


def main() -> None:
    measures = {"subtitles": measure_subtitles, "cues": measure_cues, "speed": measure_speed, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--work", type=Path, help="a directory that keeps the generated videos")
    parser.add_argument("--skip", nargs="*", default=["ar"], help="subtitle clips to leave out")
    parser.add_argument("--cues", type=int, default=200, help="the number of burned-in cues")
    parser.add_argument("--seconds", type=float, default=180, help="the length of the videos that are timed")
    parser.add_argument("--seed", type=int, default=2, help="the tracker was developed on seeds 0 and 1")
    parser.add_argument("--verbose", action="store_true", help="list every error")
    add_detector_options(parser)
    add_recognizer_options(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        args.work = args.work or Path(temporary_directory)
        args.work.mkdir(parents=True, exist_ok=True)
        for name in args.only:
            measures[name](args)


if __name__ == "__main__":
    main()
