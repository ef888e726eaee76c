"""Time every interface, beside the networks of PP-OCRv6 tiny.

python benchmarks/speed.py DIRECTORY... [--peer DIRECTORY] [--device cuda] [--only SECTION...]

Each input directory holds JPEG frames; only the "peer" section uses more than the first. The --peer directory holds
PP-OCRv6_det_tiny.onnx and PP-OCRv6_rec_tiny.onnx. The peer is timed without its box extraction, cropping and decoding.
Each time is the median over several passes, after a warm-up.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from peer import load_peer
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn

import textcrf_torch
from textcrf_torch import TextDetector, cli, crf
from textcrf_torch.media.images import read_image

FRAME_SIZES = (640, 480), (1280, 720), (1920, 1080)
SIZE_720P = FRAME_SIZES[1]
BATCH_COUNT = 8
PEER_CROP_HEIGHT = 48


def measure_ms(function: Callable[[Any], Any], inputs: Sequence[Any], repeats: int = 5, warmups: int = 2) -> float:
    """Return the median milliseconds per input. The second warm-up pass captures the CUDA graphs."""
    times = []
    for _ in range(warmups + repeats):
        start = time.perf_counter()
        for item in inputs:
            function(item)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3 / len(inputs))
    return statistics.median(times[warmups:])


def print_row(label: str, values: dict[Any, float]) -> None:
    cells = (f"{name} {value:{'.3g' if value < 100 else '.0f'}}" for name, value in values.items())
    print(f"{label}: {', '.join(cells)}", flush=True)


class Benchmark:
    """Each ``time_*`` method is a section, and its docstring is the section's heading."""

    def __init__(self, directories: list[Path], peer_directory: Path | None, device: str) -> None:
        self.directories = directories
        self.peer_directory = peer_directory
        self.device = device
        self.is_gpu = device != "cpu"
        self.detector = self.load_detector()

    def load_detector(self, preset: str = "default") -> TextDetector:
        return TextDetector.pretrained(preset).to(self.device)

    def to_tensor(self, image: Image.Image) -> Tensor:
        return torch.tensor(np.array(image.convert("RGB")), device=self.device).permute(2, 0, 1).contiguous()[None]

    def load_frames(self, size: tuple[int, int], count: int = 16, directory: Path | None = None) -> Tensor:
        paths = sorted((directory or self.directories[0]).glob("*.jpg"))
        images = (Image.open(paths[k * len(paths) // count]).resize(size) for k in range(count))
        return torch.cat([self.to_tensor(image) for image in images])

    def time_peer(self) -> None:
        """Detection, and detection with reading, in ms per frame; the ratio is the peer's time over ours."""
        for directory in self.directories:
            for width, height in FRAME_SIZES:
                batch_size = (64 if width <= 640 else 16) if self.is_gpu else 1
                batches = self.load_frames((width, height), BATCH_COUNT * batch_size, directory).split(batch_size)
                peer_times = self._measure_peer(batches) if self.peer_directory else {}
                for task, build in {"detect": TextDetector, "read": textcrf_torch.TextSpotter}.items():
                    model = build.pretrained().to(self.device)
                    run = model if task == "detect" else lambda frames, model=model: model(frames).texts
                    row = {"plain": measure_ms(run, batches) / batch_size}
                    if self.is_gpu:
                        model.compile()
                        row["compiled"] = measure_ms(run, batches) / batch_size
                    if peer_times:
                        peer_ms = peer_times[task] / batch_size
                        row |= {"peer": peer_ms} | {f"{name} ratio": peer_ms / ms for name, ms in row.items()}
                    print_row(f"{directory} {width}x{height}, batch {batch_size}, {task}", row)
                    torch.compiler.reset()  # Keeps the sizes below Dynamo's recompilation limit.

    def _measure_peer(self, batches: Sequence[Tensor]) -> dict[str, float]:
        """Return ms per batch. The recognizer gets one crop per detected line, at the lines' mean aspect ratio."""
        assert self.peer_directory is not None
        size = [round(side / 32) * 32 for side in batches[0].shape[2:]]
        resized = [nn.functional.interpolate(batch, size) for batch in batches]
        detect_ms = measure_ms(load_peer(self.peer_directory / "PP-OCRv6_det_tiny.onnx", self.device), resized, 3, 1)
        quads = torch.cat([result.quads[result.valid] for result in map(self.detector, batches)])
        lengths, heights = ((quads[:, corner] - quads[:, 0]).norm(dim=1) for corner in (1, 3))
        crop_width = max(round(float((lengths / heights).mean()) * PEER_CROP_HEIGHT / 8), 2) * 8
        shape = len(batches), max(round(len(quads) / len(batches)), 1), 3, PEER_CROP_HEIGHT, crop_width
        crops = list(torch.randint(256, shape, dtype=torch.uint8, device=self.device))
        read_ms = measure_ms(load_peer(self.peer_directory / "PP-OCRv6_rec_tiny.onnx", self.device), crops, 3, 1)
        return {"detect": detect_ms, "read": detect_ms + read_ms}

    def time_stages(self) -> None:
        """A 720p frame by stage, in ms. The timing hooks disable replay."""
        detector, frames = self.load_detector(), self.load_frames(SIZE_720P).split(1)
        seconds: dict[str, float] = defaultdict(float)

        def record_time(sign: int, stage: nn.Module, *_: Any) -> None:
            if self.is_gpu:
                torch.cuda.synchronize()
            seconds[type(stage).__name__] += sign * time.perf_counter()

        measure_ms(detector, frames, 1, 0)
        first_pass = detector.passes[0]
        pass_stages = first_pass.graph, first_pass.potentials, first_pass.crf, first_pass.lines, *first_pass.filters
        for stage in (detector.candidates, *detector.features, *pass_stages, detector.overlaps, detector):
            stage.register_forward_pre_hook(partial(record_time, -1))
            stage.register_forward_hook(partial(record_time, 1))
        measure_ms(detector, frames, 5, 0)
        print_row("stages", {name: total * 1e3 / (5 * len(frames)) for name, total in seconds.items()})
        memory = torch.ones(128, frames[0].numel() // 4, device=self.device)  # Larger than any cache.
        print_row("floor", {"reading one frame from memory": measure_ms(torch.sum, [memory]) / len(memory)})

    def time_batches(self) -> None:
        """By batch size and for mixed sizes, in ms per frame."""
        for size in FRAME_SIZES[:2]:
            frames = self.load_frames(size, 64)
            row = {f"batch {n}": measure_ms(self.detector, frames.split(n), 3) / n for n in (1, 8, 64)}
            print_row(f"{size[0]}x{size[1]}", row)
        mixed = [frame[:, : 720 - 8 * (k % 16)].contiguous() for k, frame in enumerate(frames)]
        row = {"16 recurring sizes, batch 4": measure_ms(self.detector, [mixed], 3) / len(mixed)}
        distinct = [frame[:, :, : 1279 - k].contiguous() for k, frame in enumerate(frames)]
        row["each size once"] = measure_ms(self.detector, distinct, 1, 0)
        print_row("about 1280x720", row)
        if self.is_gpu:
            row = {"latency of one frame": measure_ms(self.detector, [frames[:1]], 50, 20)}
            eager_detector = self.load_detector()
            eager_detector.cuda_graphs.enabled = False
            row["batch 16 without replay"] = measure_ms(eager_detector, frames.split(16)) / 16
            print_row("1280x720", row)

    def time_contention(self) -> None:
        """A 720p frame while another process holds a core, as the mean ms over 3 seconds."""
        frames, default_count = self.load_frames(SIZE_720P).split(1), torch.get_num_threads()
        pass_count = max(round(3e3 / measure_ms(self.detector, frames, 1) / len(frames)), 1)
        row = {}
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
            try:
                for name, thread_count in {"one thread": 1, "default": default_count}.items():
                    torch.set_num_threads(thread_count)
                    row[name] = measure_ms(self.detector, frames * pass_count, 1, 0)
            finally:
                busy_process.kill()
        print_row(f"{default_count} threads by default", row | {"ratio": row["default"] / row["one thread"]})

    def time_scaling(self) -> None:
        """Large frames, tiled from 720p frames to keep the text density, in ms per megapixel."""
        width, height = SIZE_720P
        row = {}
        for n in (1, 3, 6):
            tiles = self.load_frames(SIZE_720P, 36).view(-1, n, n, 3, height, width)
            frames = tiles.permute(0, 3, 1, 4, 2, 5).reshape(-1, 1, 3, n * height, n * width).contiguous()
            row[f"{n * width}x{n * height}"] = measure_ms(self.detector, list(frames), 2) * 3e6 / frames[0].numel()
        print_row("sizes", row)

    def time_worst_cases(self) -> None:
        """720p frames with many components, in ms and as a multiple of an ordinary frame."""
        width, height = SIZE_720P
        random, page = np.random.default_rng(0), Image.new("L", SIZE_720P, 250)
        words = "the council voted on a plan to rebuild every bridge before winter while traders watched".split()
        for left in range(20, width, 320):
            text = "\n".join(" ".join(random.choice(words, 12))[:46] for _ in range(42))
            ImageDraw.Draw(page).text((left, 8), text, 0, ImageFont.load_default(13))
        y, x = np.mgrid[:height, :width]
        images = {"noise": Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8)), "newspaper": page}
        images |= {f"checkerboard of {n} px": Image.fromarray((x // n + y // n) % 2 == 0) for n in (1, 8)}
        ordinary_ms = measure_ms(self.detector, self.load_frames(SIZE_720P).split(1))
        for name, image in images.items():
            ms = measure_ms(self.detector, [self.to_tensor(image)])
            print_row(name, {"ms": ms, "multiple": ms / ordinary_ms})

    def time_outputs(self) -> None:
        """What a result computes on demand, in ms per 720p frame in a batch of 8."""
        frames = self.load_frames(SIZE_720P, 8)
        result = self.detector(frames)
        calls = {"detection": partial(self.detector, frames)}
        calls |= {f"{kind} mask": partial(result.masks, kind) for kind in ("box", "stroke", "soft")}
        calls |= {"words": result.words, "coverage": result.coverage, "graph": result.graph}
        print_row("outputs", {name: measure_ms(lambda call: call(), [call], 3) / 8 for name, call in calls.items()})

    def time_presets(self) -> None:
        """The paper presets, in ms per 640x480 frame in a batch of 8."""
        frames, presets = self.load_frames(FRAME_SIZES[0], 8), ("peng2011", "zhang2011")
        print_row("presets", {preset: measure_ms(self.load_detector(preset), [frames], 1) / 8 for preset in presets})

    def time_training(self) -> None:
        """A training step, candidates included, in ms per 720p frame in a batch of 16."""
        from textcrf_torch.training.optimizer import MuonAdam

        frames = self.load_frames(SIZE_720P)
        targets = [{"quads": lines.quads} for lines in self.detector(frames)]
        model = self.load_detector().train()
        optimizer = MuonAdam(model.parameters(), 1e-5, 0)

        @torch.enable_grad()
        def run_step(batch: Tensor) -> None:
            optimizer.zero_grad()
            model.loss(batch, targets).backward()
            optimizer.step()

        print_row("training", {"step": measure_ms(run_step, [frames], 3) / len(frames)})

    def time_crf(self) -> None:
        """The CRF layers on a 1000x1000 grid with two labels and three iterations, in ms."""
        nodes = torch.arange(10**6, device=self.device).view(1000, 1000)
        edges = torch.cat([torch.stack([grid[:-1], grid[1:]]).flatten(1) for grid in (nodes, nodes.T)], 1)
        unary = torch.randn(10**6, 2, generator=torch.Generator().manual_seed(0)).to(self.device)
        pairwise = (0.3 - 0.3 * torch.eye(2, device=self.device)).expand(edges.shape[1], 2, 2)
        layers = {
            "mean-field": crf.MeanField(3),
            "sum-product": crf.BeliefPropagation(3),
            "max-product": crf.BeliefPropagation(3, "max"),
            "graph cut": crf.GraphCut(),
        }
        times = {name: measure_ms(partial(layer, unary, edges), [pairwise], 1, 1) for name, layer in layers.items()}
        print_row("layers", times)

    def time_startup(self) -> None:
        """A new process with a warm kernel cache, in seconds."""
        path = next(self.directories[0].glob("*.jpg"))
        detect = ["-m", "textcrf_torch", "detect", str(path), "--quiet", "--device", self.device]
        with tempfile.TemporaryDirectory() as directory:
            commands = {
                "--help": ["-m", "textcrf_torch", "--help"],
                "import torch": ["-c", "import torch"],
                "detect": [*detect, "-o", f"{directory}/detect.jsonl"],
                "detect --read": [*detect, "--read", "-o", f"{directory}/read.jsonl"],
            }
            run = partial(subprocess.run, capture_output=True, check=True)
            times = {name: measure_ms(run, [[sys.executable, *args]], 3, 1) / 1e3 for name, args in commands.items()}
        print_row("startup", times)

    def time_commands(self) -> None:
        """The commands beside the decoder on all cores, in ms per frame; the ratio is the decoder's time over ours."""
        source_paths = sorted(self.directories[0].glob("*.jpg"))
        count = 2000 if self.is_gpu else 400
        with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(torch.get_num_threads()) as executor:
            paths = [Path(directory, "images", f"{k}.jpg") for k in range(count)]
            paths[0].parent.mkdir()
            for k, path in enumerate(paths):
                path.write_bytes(source_paths[k % len(source_paths)].read_bytes())
            video_path = Path(directory, "clip.mp4")
            self._write_video(video_path, count)
            inputs = {
                paths[0].parent: lambda _: sum(1 for _ in executor.map(read_image, paths)),
                video_path: decode_video,
            }
            for source, decode in inputs.items():
                decoder_ms = measure_ms(decode, [source], 1, 1) / count
                for command in ("detect", "coverage") if source == video_path else ("detect",):
                    output = Path(directory, f"{command}_{source.stem}.jsonl")
                    arguments = [command, str(source), "-o", str(output), "--quiet", "--device", self.device]
                    ms = measure_ms(run_command, [arguments], 1, 1) / count
                    print_row(f"{command} {source.name}", {"ms": ms, "decoder": decoder_ms, "ratio": decoder_ms / ms})

    def _write_video(self, path: Path, frame_count: int) -> None:
        """Write 720p H.264 that pans over a new frame every second."""
        images = self.load_frames(SIZE_720P).permute(0, 2, 3, 1).cpu().numpy()
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", 25, {"preset": "veryfast"}, width=1280, height=720)
            for k in range(frame_count):
                image = np.ascontiguousarray(np.roll(images[k // 25 % len(images)], k % 25, 1))
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            container.mux(stream.encode())


def decode_video(path: Path) -> None:
    """Decode every frame with FFmpeg's threading, without a conversion to RGB."""
    with av.open(str(path)) as container:
        container.streams.video[0].thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def run_command(arguments: list[str]) -> None:
    if status := cli.main(arguments):
        raise RuntimeError(f"textcrf {' '.join(arguments)} exited with status {status}.")


@torch.no_grad()
def main() -> None:
    sections = [name.removeprefix("time_") for name in vars(Benchmark) if name.startswith("time_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--peer", type=Path, metavar="DIRECTORY")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    benchmark = Benchmark(args.directories, args.peer, args.device)
    for section in (getattr(benchmark, f"time_{name}") for name in args.only):
        print(f"\n{section.__doc__}", flush=True)
        section()


if __name__ == "__main__":
    main()
