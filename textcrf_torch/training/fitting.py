"""Fitting the parameters of a detector that gradient descent does not train."""

from collections.abc import Iterable, Sequence
from typing import Literal

import torch
import torch.distributed as dist
from torch import Tensor

from textcrf_torch.detector import TextDetector
from textcrf_torch.structures import Stage
from textcrf_torch.training.data import Examples, apply_distortions

Statistics = list[tuple[Tensor, ...]]  # The result of `Stage.collect_statistics` for each batch.


@torch.no_grad()
def fit_stages(
    detector: TextDetector,
    step: Literal["prepare", "calibrate"],
    loaders: Sequence[Iterable[Examples]],
    device: torch.device,
    distributed: bool = False,
) -> None:
    """Call the method `step` of each stage that overrides it, in order, so that the earlier stages are fitted.

    Args:
        step: during `"prepare"` no line is accepted, so every pass receives every block.
        loaders: iterated once for each such stage.
        distributed: whether to combine the statistics of all ranks, which must then all call this function.
    """
    was_training, threshold = detector.training, detector.threshold
    detector.train(step == "prepare")
    detector.threshold = torch.inf if step == "prepare" else threshold
    try:
        for stage in detector.modules():
            if not isinstance(stage, Stage) or getattr(type(stage), step) is getattr(Stage, step):
                continue
            statistics = [
                stage.collect_statistics(output, assigned)
                for loader in loaders
                for frames, targets in map(apply_distortions, loader)
                for trace, assigned in detector.iter_assigned_traces([frame.to(device) for frame in frames], targets)
                for traced_stage, output in trace.steps
                if traced_stage is stage
            ]
            if statistics := _gather_statistics(statistics) if distributed else statistics:
                getattr(stage, step)(*(torch.cat(column).to(device) for column in zip(*statistics, strict=True)))
    finally:
        detector.train(was_training)
        detector.threshold = threshold


@torch.inference_mode(False)
def _gather_statistics(statistics: Statistics) -> Statistics:
    shards: list[Statistics] = [[] for _ in range(dist.get_world_size())]
    dist.all_gather_object(shards, [tuple(tensor.cpu() for tensor in batch) for batch in statistics])
    return [batch for shard in shards for batch in shard]
