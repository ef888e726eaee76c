"""Font discovery, glyph coverage, and font sampling that is balanced by family."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from random import Random

from PIL import ImageFont, features

from .strings import SCRIPTS, SHAPED_SCRIPTS

_SYSTEM_DIRECTORIES = ("/usr/share/fonts", "/usr/share/texmf/fonts/opentype", "/Library/Fonts", "C:/Windows/Fonts")
_EXCLUDED_NAMES = re.compile(
    r"symbol|dings|dingbat|emoji|math|keyboard|initials|D050000L|nastaliq|nushu|hair|thin|(extra|ultra) ?light"
    r"|weather|seggchan",
    re.I,
)
_SYMBOL_FILES = re.compile(r"Symbola|NotoColorEmoji\.|NotoSansSymbols2")
_COMMON_FAMILIES = re.compile(
    r"Liberation|Roboto|Open|DejaVu|Nimbus|Carlito|Lato|Inter|Free|Noto Sans( CJK|$)|WenQuanYi"
)
_UNCOMMON_STYLES = re.compile(r"italic|oblique|slanted|light|mono|caps|script|lobster|Z003", re.I)
# With the fonts of configs/fonts.txt, this leaves sans, serif and CJK families on both sides of the split.
_SPLIT_SALT = 1497


@lru_cache(maxsize=128)
def load_font(path: Path | None, size: int) -> ImageFont.FreeTypeFont:
    """Return the font with an em of ``size`` pixels. A ``path`` of ``None`` selects Pillow's bundled font."""
    if path is not None:
        return ImageFont.truetype(path, size)
    font = ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


@lru_cache(maxsize=1024)
def _load_probe_font(path: Path | None) -> tuple[ImageFont.FreeTypeFont, bytes]:
    """Return the font at a small size without shaping, and the bitmap of its missing-glyph placeholder."""
    font = ImageFont.truetype(path, 14, layout_engine=ImageFont.Layout.BASIC) if path else load_font(None, 14)
    return font, bytes(font.getmask("\U0010ffff"))


@cache
def has_glyph(path: Path | None, character: str) -> bool:
    """Return whether the font draws ``character`` as something other than its missing-glyph placeholder."""
    font, missing = _load_probe_font(path)
    drawn = bytes(font.getmask(character))
    return character == " " or (any(drawn) and drawn != missing)


@cache
def _list_scripts(path: Path) -> list[str]:
    letters = {name: "".join(script.onsets) for name, script in SCRIPTS.items()}
    return [name for name, text in letters.items() if all(has_glyph(path, c) for c in text[:: len(text) // 5])]


@cache
def _get_name(path: Path) -> str:
    family, style = _load_probe_font(path)[0].getname()
    return f"{family}, {style}"


def _get_family(path: Path) -> str:
    """Return the name that a typeface shares with its condensed, monospaced and display variants."""
    name = _get_name(path).split(",")[0]
    if name.startswith("Noto"):
        return name.replace(" Display", "").replace(" Mono", "")
    return re.split(r"[ -]|(?<=Nanum)|(?<=IPA)|(?<=DSEG)", name)[0]


def _is_usable(path: Path) -> bool:
    try:
        return not _EXCLUDED_NAMES.search(_get_name(path)) and bool(_list_scripts(path))
    except OSError:  # Bitmap-only and damaged fonts.
        return False


def _list_font_files() -> list[Path]:
    user_directory = Path(os.environ.get("XDG_DATA_HOME", "~/.local/share"), "fonts").expanduser()
    directories = *map(Path, _SYSTEM_DIRECTORIES), user_directory
    return sorted({path.resolve() for directory in directories for path in directory.rglob("*.[ot]t[fc]")})


def find_system_fonts(held_out: bool = False) -> list[Path]:
    """Return the installed text fonts for training or, with ``held_out``, the one family in eight for evaluation.

    The split depends only on the family name, so installing more fonts moves no family across it.
    """
    return [
        p
        for p in _list_font_files()
        if _is_usable(p) and (zlib.crc32(_get_family(p).encode(), _SPLIT_SALT) % 8 == 0) == held_out
    ]


def _get_style_weight(path: Path) -> float:
    """Return the sampling weight of a font within its family. Captions and signs are often bold."""
    name = _get_name(path)
    return (0.15 if _UNCOMMON_STYLES.search(name) else 1) * (1.5 if re.search("Bold|Black|Heavy", name) else 1)


class FontCatalog:
    """Samples scripts and fonts. The probability of a family does not depend on its number of files."""

    def __init__(self, fonts: Sequence[Path]) -> None:
        self._fonts: dict[str, tuple[Sequence[Path | None], list[float]]] = {"latin": ([None], [1.0])}
        self.symbol_fonts = [path for path in _list_font_files() if _SYMBOL_FILES.match(path.name)] if fonts else []
        for script in SCRIPTS:
            paths = [path for path in fonts if script in _list_scripts(path)]
            if not paths or (script in SHAPED_SCRIPTS and not features.check("raqm")):
                continue
            weights = {path: _get_style_weight(path) for path in paths}
            totals: dict[str, float] = defaultdict(float)
            for path, weight in weights.items():
                totals[_get_family(path)] += weight
            for path in paths:
                weights[path] *= (4 if _COMMON_FAMILIES.match(_get_family(path)) else 1) / max(
                    totals[_get_family(path)], 0.5
                )
            self._fonts[script] = paths, list(weights.values())

    def sample_script(self, rng: Random) -> str:
        """Return a script that at least one font supports."""
        return rng.choices(list(self._fonts), [SCRIPTS[name].weight for name in self._fonts])[0]

    def sample_font(self, rng: Random, script: str) -> Path | None:
        """Return a font that supports ``script``."""
        return rng.choices(*self._fonts[script])[0]
