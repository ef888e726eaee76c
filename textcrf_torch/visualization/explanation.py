"""One image that shows the output of each stage of the detector."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from textcrf_torch.detector import TextDetector
from textcrf_torch.structures import Blocks, Graph, Lines
from textcrf_torch.visualization.drawing import draw_quads, make_image_grid

_MIN_IMAGE_SIDE = 800  # A smaller frame is upscaled, so that the annotations do not hide it.


def _get_color(probability: float) -> str:
    return f"hsl({120 * probability:.0f}, 100%, 55%)"


def _draw_candidates(pixels: np.ndarray, zoom: int, candidates: Blocks, selected: Blocks) -> Image.Image:
    image = Image.fromarray(pixels // 2)
    draw = ImageDraw.Draw(image)
    for blocks, color in ((candidates, "steelblue"), (selected, "yellow")):
        for box in (blocks.boxes[blocks.rows.valid] * zoom).tolist():
            draw.rectangle(box, outline=color)
    return image


def _draw_graph(pixels: np.ndarray, zoom: int, graph: Graph, lines: Lines) -> Image.Image:
    image = Image.fromarray(pixels // 2)
    draw = ImageDraw.Draw(image)
    edges = graph.edge_index.T[graph.edge_mask.flatten()]
    source_line, target_line = lines.line_index.where(lines.get_block_mask(), -1)[edges].unbind(1)
    is_within_line = (source_line == target_line) & (source_line >= 0)
    for mask, color in ((~is_within_line, "steelblue"), (is_within_line, "yellow")):
        for segment in (lines.blocks.centers[edges[mask]] * zoom).flatten(1).tolist():
            draw.line(segment, color)
    return image


def _draw_probabilities(pixels: np.ndarray, zoom: int, blocks: Blocks, probability: Tensor) -> Image.Image:
    image = Image.fromarray(pixels // 2)
    draw = ImageDraw.Draw(image)
    values, order = probability[blocks.rows.valid].sort()
    for box, value in zip((blocks.boxes[blocks.rows.valid][order] * zoom).tolist(), values.tolist(), strict=True):
        draw.rectangle(box, outline=_get_color(value))
    return image


def _draw_lines(pixels: np.ndarray, zoom: int, lines: Lines, is_kept: Tensor) -> Image.Image:
    quads = lines.boxes.quads * zoom
    is_proposed = torch.isin(torch.arange(len(is_kept), device=is_kept.device), lines.line_index)
    masks = {"red": is_proposed & ~lines.rows.valid, "orange": lines.rows.valid & ~is_kept, "lime": is_kept}
    for color, mask in masks.items():
        pixels = np.asarray(draw_quads(pixels, quads[mask].cpu(), color))
    image = Image.fromarray(pixels)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    for corner, score in zip(quads[is_proposed, 0].tolist(), lines.scores[is_proposed].tolist(), strict=True):
        draw.text(corner, f"{score:.2f}", _get_color(score), font, "ls", stroke_width=2, stroke_fill="black")
    return image


@torch.no_grad()
def draw_explanation(detector: TextDetector, pixels: np.ndarray, device: torch.device) -> Image.Image:
    """Return four views of ``pixels (H,W,3)``: candidates, graph, probabilities and lines."""
    trace = detector.trace(torch.tensor(pixels, device=device).permute(2, 0, 1)[None])
    field, probability, lines = trace.outcome
    is_kept = detector.overlaps(lines).rows.valid
    zoom = -(-_MIN_IMAGE_SIDE // max(pixels.shape[:2]))
    pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
    images = [
        _draw_candidates(pixels, zoom, trace.candidates, field.blocks),
        _draw_graph(pixels, zoom, field.graph, lines),
        _draw_probabilities(pixels, zoom, field.blocks, probability),
        _draw_lines(pixels, zoom, lines, is_kept),
    ]
    titles = [
        f"{int(trace.candidates.rows.valid.sum())} candidates; {int(field.blocks.rows.valid.sum())} selected (yellow)",
        "Graph; edges within a line are yellow",
        "Probability of text, from red to green",
        f"{int(is_kept.sum())} lines (green); suppressed (orange); rejected (red)",
    ]
    return make_image_grid(images, titles)
