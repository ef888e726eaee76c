"""Replacing each line of a chunk's detections with its words."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from textcrf_torch.detector.chunk_detections import ChunkDetections
from textcrf_torch.detector.word_splitting import split_lines
from textcrf_torch.structures import RotatedBoxes
from textcrf_torch.structures.boxes import project_point


def split_into_words(detections: ChunkDetections) -> ChunkDetections:
    """Split the lines. Words keep their line's score, and each block is assigned to its line's nearest word."""
    blocks, device = detections.blocks, detections.quads.device
    block_frame, centers = blocks.rows.frame.cpu(), blocks.centers.cpu()
    line_index, line_quads = detections.line_index.cpu(), detections.quads.cpu()
    word_index = line_index.clone()
    quads, scores = [], []
    for frame, line_count in enumerate(detections.valid.sum(1).tolist()):
        words, word_lines = split_lines(blocks.pyramid.frames[frame], line_quads[frame, :line_count])
        is_selected = (block_frame == frame) & (line_index >= 0)
        word_index[is_selected] = _find_nearest_words(words, word_lines, centers[is_selected], line_index[is_selected])
        quads.append(words)
        scores.append(detections.scores[frame, word_lines.to(device)])
    return detections._replace(
        quads=pad_sequence(quads, batch_first=True).to(device),
        scores=pad_sequence(scores, batch_first=True),
        valid=pad_sequence([torch.ones_like(row, dtype=torch.bool) for row in scores], batch_first=True),
        line_index=word_index.to(device),
    )


def _find_nearest_words(words: Tensor, word_lines: Tensor, centers: Tensor, line_index: Tensor) -> Tensor:
    """Return the word ``(M,)`` for each of ``centers (M,2)``, among those whose sorted ``word_lines`` is its line."""
    if not len(line_index):
        return line_index
    first = torch.searchsorted(word_lines, line_index)
    last = torch.searchsorted(word_lines, line_index, right=True) - 1
    candidates = (first[:, None] + torch.arange(int((last - first).max()) + 1)).minimum(last[:, None])
    boxes = RotatedBoxes.from_ordered_quads(words).select(candidates)
    distances = project_point(boxes, *centers[:, None].unbind(2))[0].abs() - boxes.length / 2
    return candidates.gather(1, distances.argmin(1, keepdim=True))[:, 0]
