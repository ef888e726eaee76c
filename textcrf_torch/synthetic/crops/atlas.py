"""Every glyph of every font, rasterized once and stored as columns, so that a batch of lines is one gather."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from fontTools.ttLib import TTCollection, TTFont
from PIL import Image, ImageFont
from torch import Tensor

from textcrf_torch.synthetic.crops.corpus import TextSource

EM = 40  # Pixels.
ROW_COUNT = 60
BASELINE = 45

_MIN_COVERAGE = 0.97  # Of a source's text; other characters come from a fallback font.
_VERTICAL_FACE_INTERVAL = 5  # One face in so many is also stored with rotated glyphs.
_EXCLUDED = re.compile(
    r"(dings|dingbat|emoji|math|keyboard|initials|D050000L|symbols|nastaliq|hair|thin|marlett|"
    r"(extra|ultra) ?light|CJK (HK|KR)|Mono CJK|YetHangul|Eco\b|outline|inverted|"
    r"^symbol,|balker|wargames|unifur|flatline|progenisis|MS Sans)",
    re.IGNORECASE,
)
_COMMON = re.compile(
    r"Liberation|Roboto|Open Sans|DejaVu|Nimbus|Carlito|Lato|Inter|Heros|Tahoma|Noto Sans( CJK|,)|WenQuanYi|"
    r"Nanum(Barun)?Gothic|Montserrat|Oswald|Source Sans|Franklin|Barlow"
)
_UNCOMMON = re.compile(r"italic|oblique|slanted|light|mono|script|brush|pen\b", re.IGNORECASE)
_SMALL_CAPITALS = re.compile(r"caps|\bSC\b(?<!CJK SC)|cinzel", re.IGNORECASE)


class GlyphMetrics(NamedTuple):
    """Integers, in pixels of the atlas. A glyph without ink has no columns."""

    first_column: Tensor
    width: Tensor
    bearing: Tensor  # From the pen position to the first column.
    advance: Tensor
    top: Tensor
    bottom: Tensor


class GlyphAtlas(NamedTuple):
    characters: str  # V characters, sorted.
    columns: Tensor  # (1+X,ROW_COUNT) uint8; column 0 is empty
    metrics: Tensor  # (G,6), see ``GlyphMetrics``
    glyph_index: Tensor  # (F,V) int32: each face's glyph for each character
    face_weights: Tensor  # (sources,F): the relative frequency of each face in each source


class _Face(NamedTuple):
    name: str
    is_vertical: bool
    supported_sources: list[int]
    characters: str
    metrics: np.ndarray
    columns: np.ndarray


def _rasterize_glyph(font: ImageFont.FreeTypeFont, character: str, is_vertical: bool) -> tuple[np.ndarray, list[int]]:
    """Return the glyph's columns ``(width,ROW_COUNT)``, and its ``GlyphMetrics`` from ``width`` on."""
    mask, (bearing, offset) = font.getmask2(character, "L", anchor="ls")
    advance, box = round(font.getlength(character)), mask.getbbox()
    if not box:
        return np.zeros((0, ROW_COUNT), np.uint8), [0, 0, advance, BASELINE - EM // 4, BASELINE - EM // 4]
    bitmap = np.asarray(Image.frombytes("L", mask.size, bytes(mask)).crop(box))
    bearing, top = bearing + box[0], BASELINE + offset + box[1]
    if is_vertical:
        bitmap = np.rot90(bitmap)
        advance = max(EM if advance >= 0.85 * EM else 0, bitmap.shape[1] + EM // 10)
        bearing, top = (advance - bitmap.shape[1]) // 2, (ROW_COUNT - len(bitmap)) // 2
    bitmap, top = bitmap[max(-top, 0) : max(ROW_COUNT - top, 0)], min(max(top, 0), ROW_COUNT)
    columns = np.zeros((bitmap.shape[1], ROW_COUNT), np.uint8)
    columns[:, top : top + len(bitmap)] = bitmap.T
    return columns, [len(columns), bearing, advance, top, top + len(bitmap)]


def _iter_faces(path: Path) -> Iterator[tuple[str, ImageFont.FreeTypeFont, set[str]]]:
    """Yield the name, the font and the characters of each usable face in a file."""
    with path.open("rb") as file:
        faces = TTCollection(file, lazy=True).fonts if path.suffix == ".ttc" else [TTFont(file, lazy=True)]
        for index, face in enumerate(faces):
            if "glyf" not in face and "CFF " not in face:
                continue
            font = ImageFont.truetype(path, EM, index, layout_engine=ImageFont.Layout.BASIC)
            name = "{}, {}".format(*font.getname())
            if not _EXCLUDED.search(name):
                characters = set(map(chr, face.getBestCmap() or ()))
                lowercase, uppercase = (font.getbbox(letter, anchor="ls")[1] for letter in "eE")
                # Capitals in place of small letters would teach the wrong case.
                if "e" in characters and (lowercase <= 0.93 * uppercase or _SMALL_CAPITALS.search(name)):
                    characters = {character for character in characters if not character.islower()}
                yield name, font, characters


def _rasterize_file(path: Path, sources: Sequence[tuple[Counter[str], bool]]) -> list[_Face]:
    """Rasterize the characters of those ``sources``, given as character counts and orientation, that a face covers."""
    faces = []
    for name, font, available in _iter_faces(path):
        for is_vertical in (False, True)[: 1 + (zlib.crc32(name.encode()) % _VERTICAL_FACE_INTERVAL == 0)]:
            supported = [
                index
                for index, (counts, is_source_vertical) in enumerate(sources)
                if is_source_vertical == is_vertical
                and sum(map(counts.__getitem__, counts.keys() & available)) >= _MIN_COVERAGE * counts.total()
            ]
            candidates = sorted(available & set().union(*(sources[index][0] for index in supported)))
            glyphs = {character: _rasterize_glyph(font, character, is_vertical) for character in candidates}
            glyphs = {character: glyph for character, glyph in glyphs.items() if len(glyph[0]) or character == " "}
            if glyphs:
                columns, metrics = zip(*glyphs.values(), strict=True)
                faces.append(
                    _Face(name, is_vertical, supported, "".join(glyphs), np.array(metrics), np.concatenate(columns))
                )
    return faces


def _compute_face_weights(names: Sequence[str]) -> Tensor:
    """Weight families equally, whatever their number of faces, but favor the common ones and bold styles."""
    families = [re.split(r"[ ,-]", name)[0] if "Noto" not in name else name[:10] for name in names]
    styles = [
        (0.25 if _UNCOMMON.search(name) else 1) * (1.4 if re.search("Bold|Black|Medium", name) else 1) for name in names
    ]
    totals: Counter[str] = Counter()
    for family, style in zip(families, styles, strict=True):
        totals[family] += style  # type: ignore[assignment]
    weights = [
        style / max(totals[family], 0.6) * (10 if "Sans CJK" in name else 6 if _COMMON.search(name) else 1)
        for name, family, style in zip(names, families, styles, strict=True)
    ]
    return torch.tensor(weights)


def index_characters(text: str, characters: str) -> Tensor:
    """Return the index in the sorted ``characters`` of each character of ``text``."""
    codes, table = (np.frombuffer(part.encode("utf-32-le"), np.uint32) for part in (text, characters))
    return torch.from_numpy(np.searchsorted(table, codes))


def build_atlas(fonts: Sequence[Path], sources: Sequence[TextSource], worker_count: int = 0) -> GlyphAtlas:
    """Rasterize the characters of ``sources`` in each of the ``fonts`` files, in ``worker_count`` processes."""
    counts = [(Counter(source.text), source.is_vertical) for source in sources]
    characters = "".join(sorted(set().union(*(count for count, _ in counts))))
    with ProcessPoolExecutor(worker_count) if worker_count else ThreadPoolExecutor(1) as pool:
        paths = sorted(fonts, key=lambda path: (-path.stat().st_size, path.name))
        files = pool.map(partial(_rasterize_file, sources=counts), paths)
        faces = list({(face.name, face.is_vertical): face for file in files for face in file}.values())
    if not faces:
        raise ValueError(f"None of the {len(fonts)} font files covers any of the training text.")
    metrics = torch.from_numpy(np.concatenate([face.metrics for face in faces]))
    metrics = torch.column_stack([metrics[:, 0].cumsum(0) - metrics[:, 0] + 1, metrics])
    glyph_index = torch.full((len(faces), len(characters)), -1, dtype=torch.int32)
    supported = torch.zeros(len(sources), len(faces), dtype=torch.bool)
    start = 0
    for index, face in enumerate(faces):
        glyphs = torch.arange(start, start := start + len(face.characters), dtype=torch.int32)
        glyph_index[index, index_characters(face.characters, characters)] = glyphs
        supported[face.supported_sources, index] = True
    # A missing glyph comes from the face of the same orientation that has it and is most common.
    is_vertical = torch.tensor([face.is_vertical for face in faces])
    priorities = (glyph_index >= 0) * _compute_face_weights([face.name for face in faces])[:, None]
    for orientation in (is_vertical, ~is_vertical):
        fallback = glyph_index.gather(0, (priorities * (1 + 1000 * orientation[:, None])).argmax(0, keepdim=True))
        glyph_index = glyph_index.where((glyph_index >= 0) | ~orientation[:, None], fallback)
    face_weights = torch.zeros(supported.shape)
    for weights, mask in zip(face_weights, supported, strict=True):
        weights[mask] = _compute_face_weights([faces[index].name for index in mask.nonzero()[:, 0].tolist()])
    columns = np.concatenate([np.zeros((1, ROW_COUNT), np.uint8), *(face.columns for face in faces)])
    return GlyphAtlas(characters, torch.from_numpy(columns), metrics, glyph_index, face_weights)
