"""Print the two papers' tables for their presets. docs/papers.md holds the results.

python benchmarks/papers.py peng data/broadcast/test      # Table I
python benchmarks/papers.py zhang data/icdar2003/test     # Table II, and Table III's row
python benchmarks/papers.py svc data/broadcast            # the RBF scorer and scikit-learn's SVC
python benchmarks/papers.py gain data                     # the gain from end-to-end training
python benchmarks/papers.py speed data/broadcast/test     # both presets' times; --device cuda for a GPU
"""

import argparse
import copy
import itertools
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
import yaml
from torch import Tensor
from torch.utils.benchmark import Timer

from textcrf_torch import TextDetector
from textcrf_torch.detector.passes import PassOutput, merge_passes
from textcrf_torch.labels import read_labels
from textcrf_torch.lines import ChainGrouper, ExtensionGrouper
from textcrf_torch.media.images import read_image_size
from textcrf_torch.metrics import BlockScore, Icdar2003, LineCoverage, PixelScore
from textcrf_torch.serialization.config import build_stages, get_config_path
from textcrf_torch.structures import Labelling, Lines, RotatedBoxes
from textcrf_torch.training.evaluation import iter_traces
from textcrf_torch.training.examples import load_example

PENG_LABELLING = Labelling(min_overlap=0.9, min_height_ratio=0, ignore_overlap=1, tolerance=0)  # The 90% rule.
TABLE_I = {"SVM": "83.5 / 95.6 | 93.4 / 87.1", "CRF": "85.1 / 96.6 | 94.3 / 87.4"}
ONE_WORD_ROW = "One word per line"
TABLE_II = {
    "Binarization": "41.5 / 52.6 / 41.3",
    "First pass": "51.9 / 57.3 / 49.9",
    "First pass, OCR": "55.4 / 57.1 / 52.0",
    "Second pass": "53.5 / 57.1 / 50.9",
    "Second pass, OCR": "56.7 / 56.9 / 52.7",
    "First pass, eq 12 as printed": "",
    ONE_WORD_ROW: "65.9 / 80.9",
}
SOLVERS = {
    "mean-field": {"type": "MeanField", "iterations": 5},
    "sum-product": {"type": "BeliefPropagation", "iterations": 5},
    "max-product": {"type": "BeliefPropagation", "iterations": 10, "mode": "max", "damping": 0.3},
}


def format_scores(metric) -> str:
    return " / ".join(f"{100 * float(metric.compute()[key]):.1f}" for key in ("precision", "recall", "f"))


def get_quads(detector: TextDetector, lines: Lines) -> list[Tensor]:
    """Return the quads of each frame's ``lines``, after the detector's threshold and suppression."""
    lines = detector.overlaps(lines.mask_rows(lines.scores >= detector.threshold))
    quads, rows = lines.boxes.quads, lines.rows
    return [quads[rows.valid & (rows.frame == index)] for index in range(rows.batch_size)]


def load_detector(preset: str, args: argparse.Namespace) -> TextDetector:
    return TextDetector.pretrained(args.model or preset).to(args.device)


@torch.no_grad()
def print_peng_table(args: argparse.Namespace) -> None:
    detector = load_detector("peng2011", args)
    detector.labelling = PENG_LABELLING
    stage, cut = detector.passes[0], build_stages({"type": "GraphCut"})
    metrics = defaultdict(lambda: (BlockScore(), PixelScore(), LineCoverage()))
    for trace, assigned, target in iter_traces(detector, read_labels(args.path)):
        field, probability, _ = trace.outcome
        svm_logits = stage.potentials.platt(field.score)
        rows = {
            "SVM": (field._replace(unary=F.pad(-svm_logits[:, None], (1, 0))), svm_logits.sigmoid(), stage.lines),
            "CRF": (field, probability, stage.lines),
            "CRF, graph cut": (field, cut(field.unary, field.edge_index, field.pairwise)[:, 1], stage.lines),
            "CRF, the line rule as printed": (field, probability, ExtensionGrouper()),
        }
        for name, (row_field, row_probability, grouper) in rows.items():
            block_metric, *line_metrics = metrics[name]
            block_metric.update(row_probability.cpu(), assigned.select_blocks(field.blocks).label.cpu())
            quads = get_quads(detector, grouper(row_field, row_probability))
            for metric in line_metrics:
                metric.update(quads, [target])
    print("| | Block P / R / F | Pixel P / R / F | Line P / R / F | Paper, block P / R | Paper, pixel P / R |")
    print("|---|---|---|---|---|---|")
    for name, row in metrics.items():
        print(f"| {name} | {' | '.join(map(format_scores, row))} | {TABLE_I.get(name, '|')} |")


def has_one_word_per_line(quads: Tensor) -> bool:
    """Return whether no two labels overlap vertically by half the shorter one's height."""
    boxes = RotatedBoxes.from_boxes(torch.cat([quads.amin(1), quads.amax(1)], 1))
    return not ((boxes.y - boxes.y[:, None]).abs() < boxes.height.maximum(boxes.height[:, None]) / 2).triu(1).any()


def iter_batches(path: Path, batch_size: int = 16):
    """Yield frames of one size with their targets, so that a batch shares the cost of a call."""
    groups = defaultdict(list)
    for labeled in read_labels(path):
        groups[read_image_size(labeled.image)].append(labeled)
    for images in groups.values():
        for batch in itertools.batched(images, batch_size):
            frames, targets = zip(*map(load_example, batch), strict=True)
            yield torch.stack(frames), list(targets)


@torch.no_grad()
def print_zhang_table(args: argparse.Namespace) -> None:
    detector = load_detector("zhang2011", args)
    first_pass, second_pass = detector.passes
    metrics, selected_count = {name: Icdar2003() for name in TABLE_II}, 0
    for frames, targets in iter_batches(args.path):
        trace = detector.trace(frames.to(args.device))
        outputs = dict(trace.steps)
        first = outputs[first_pass]
        accepted = first._replace(lines=first.lines.mask_rows(first.lines.scores >= detector.threshold))
        unfiltered_second = outputs[second_pass]._replace(lines=outputs[second_pass.lines])
        rows = {
            "Binarization": first_pass.lines(first.field, torch.ones_like(first.probability)),
            "First pass": outputs[first_pass.lines],
            "First pass, OCR": first.lines,
            "Second pass": merge_passes(accepted, unfiltered_second).lines,
            "Second pass, OCR": trace.outcome.lines,
            "First pass, eq 12 as printed": ChainGrouper()(first.field, first.probability),
        }
        for name, lines in rows.items():
            metrics[name].update(get_quads(detector, lines), targets)
        for quads, target in zip(get_quads(detector, trace.outcome.lines), targets, strict=True):
            if has_one_word_per_line(target["quads"]):
                metrics[ONE_WORD_ROW].update([quads], [target])
                selected_count += 1
    print(f"Table II, then Table III's row on {selected_count} images.\n| | P / R / f | Paper |\n|---|---|---|")
    for name, metric in metrics.items():
        print(f"| {name} | {format_scores(metric)} | {TABLE_II[name]} |")


@torch.no_grad()
def print_svc_table(args: argparse.Namespace) -> None:
    """Fit both on the blocks of ``train`` with the preset's features, gamma and C, and score those of ``test``."""
    from sklearn.svm import SVC

    detector = load_detector("peng2011", args)
    potentials = detector.passes[0].potentials

    def collect_blocks(split: str) -> list[Tensor]:
        traces = iter_traces(detector, read_labels(args.path / split))
        rows = [potentials.collect_statistics(trace.outcome.field, assigned) for trace, assigned, _ in traces]
        return [torch.cat(column).cpu() for column in zip(*rows, strict=True)]

    (features, is_text), (test_features, expected) = map(collect_blocks, ("train", "test"))
    scorer = copy.deepcopy(potentials.scorer).cpu()
    scorer.fit(features, is_text)
    svc = SVC(C=scorer.cost, gamma=scorer.gamma).fit(scorer.scale_features(features), is_text)
    predictions = {
        "RbfScorer": scorer(test_features).numpy() > 0,
        "SVC": svc.predict(scorer.scale_features(test_features)),
    }
    print(f"Accuracy on {len(expected)} blocks, after training on {len(is_text)}.\n| | Accuracy |\n|---|---|")
    for name, predicted in predictions.items():
        print(f"| {name} | {100 * (predicted == expected.numpy()).mean():.1f} |")


def print_gain_table(args: argparse.Namespace) -> None:
    """Compare the block F of one pass after its closed-form fit and after gradient steps, on held-out train images.

    Every variant trains on the same views, so their blocks and features are computed once.
    """
    from textcrf_torch.training.augment import Augment
    from textcrf_torch.training.data import Source, TextData, apply_distortions
    from textcrf_torch.training.optimizer import MuonAdam

    print("| Potentials | Solver | Block F, closed form | Block F, trained |\n|---|---|---|---|")
    for preset in ("peng2011", "zhang2011"):
        config = yaml.safe_load(get_config_path(preset).read_bytes())
        sources = [Source(**source) for source in config["data"]["sources"]]
        augment = Augment(**config["data"]["augment"])
        data = TextData(args.path, sources, 0.2, views=args.views, augment=augment, batch_size=4)
        detector = TextDetector.from_config(preset).to(args.device)
        del detector.passes[1:]
        held_out = [load_example(image) for _, images in data.splits for image in images[:12]]
        training_batches = extract_blocks(detector, map(apply_distortions, data.train_dataloader()), args.device)
        validation_batches = extract_blocks(detector, [(frame, [target]) for frame, target in held_out], args.device)
        settings = config["model"]["detector"]["passes"][0]
        variants = {"Gaussian mixtures": settings["potentials"]}
        if "scorer" in settings["potentials"]:
            linear = settings["potentials"] | {"scorer": {"type": "LinearScorer"}}
            variants = {"linear SVM": linear, "RBF SVM": settings["potentials"]}
        for name, potentials in variants.items():
            fitted = fit_pass(settings | {"potentials": potentials, "filters": []}, training_batches)
            for solver_name, solver in SOLVERS.items():
                stage = copy.deepcopy(fitted)
                stage.crf = build_stages(solver)
                before = score_blocks(stage, validation_batches)
                optimizer = MuonAdam(stage.parameters(), config["model"]["learning_rate"], 0)
                train_pass(stage, optimizer, training_batches * args.epochs)
                print(
                    f"| {name} | {solver_name} | {before:.1f} | {score_blocks(stage, validation_batches):.1f} |",
                    flush=True,
                )


@torch.no_grad()
def extract_blocks(detector: TextDetector, batches, device: str) -> list:
    """Return the blocks after the feature stages, without their pixels, and the assigned targets."""
    results = []
    for frames, targets in batches:
        for trace, assigned in detector.iter_assigned_traces(frames.to(device), targets):
            results.append((trace.outcome.field.blocks._replace(pyramid=None), assigned))
    return results


@torch.no_grad()
def fit_pass(settings: dict, batches: list):
    stage = build_stages(settings)
    stage.setup(batches[0][0].features.shape[1])
    potentials = stage.to(batches[0][0].features.device).potentials
    rows = [potentials.collect_statistics(potentials(b, stage.graph(b)), assigned) for b, assigned in batches]
    potentials.prepare(*map(torch.cat, zip(*rows, strict=True)))
    return stage


def run_crf(stage, blocks) -> PassOutput:
    field = stage.potentials(blocks, stage.graph(blocks))
    return PassOutput(field, stage.crf(field.unary, field.edge_index, field.pairwise)[:, 1], None)


def train_pass(stage, optimizer: torch.optim.Optimizer, batches: list) -> None:
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for blocks, assigned in batches:
        output = run_crf(stage, blocks)
        optimizer.zero_grad()
        sum((stage.loss(output, assigned) | stage.potentials.loss(output.field, assigned)).values()).backward()
        optimizer.step()
        scheduler.step()


@torch.no_grad()
def score_blocks(stage, batches: list) -> float:
    metric = BlockScore()
    for blocks, assigned in batches:
        metric.update(run_crf(stage, blocks).probability.cpu(), assigned.select_blocks(blocks).label.cpu())
    return 100 * float(metric.compute()["f"])


@torch.no_grad()
def print_speed_table(args: argparse.Namespace) -> None:
    """Time 640x480 frames one at a time on one CPU thread, or 720p frames in a batch of 16 on a GPU."""
    size, batch_size = ((480, 640), 1) if args.device == "cpu" else ((720, 1280), 16)
    images = itertools.islice(itertools.cycle(read_labels(args.path)[::3]), 16)
    frames = [F.interpolate(load_example(image)[0][None].float(), size, mode="area") for image in images]
    batches = torch.cat(frames).byte().to(args.device).split(batch_size)
    print("| | ms per frame | CUDA graph replays |\n|---|---|---|")
    for preset in ("peng2011", "zhang2011"):
        detector = TextDetector.pretrained(preset).to(args.device)
        timer = Timer("for batch in batches: detector(batch)", globals={"batches": batches, "detector": detector})
        timer.timeit(1)  # Includes the warm-up calls that capture a CUDA graph.
        milliseconds = 1e3 * timer.blocked_autorange(min_run_time=2).median / len(frames)
        print(f"| {preset} | {milliseconds:.2f} | {detector.cuda_graphs.replay_count} |")


def main() -> None:
    tables = {
        "peng": print_peng_table,
        "zhang": print_zhang_table,
        "svc": print_svc_table,
        "gain": print_gain_table,
        "speed": print_speed_table,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("path", type=Path, help="labeled images; for svc and gain, a directory of them")
    parser.add_argument("--model", help="a weights file to use instead of the preset")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--views", type=int, default=240, help="for gain: the number of training views")
    parser.add_argument("--epochs", type=int, default=3, help="for gain: the number of passes over them")
    args = parser.parse_args()
    tables[args.table](args)


if __name__ == "__main__":
    main()
