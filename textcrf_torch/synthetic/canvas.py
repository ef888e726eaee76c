"""An image that records the labels of the lines drawn on it."""

from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageChops, ImageOps

from .fonts import has_glyph
from .glyphs import Color, TextStyle, compute_edge_margin, rasterize_edge, rasterize_glyphs

Box = tuple[float, float, float, float]  # Left, top, right, bottom.
Point = tuple[float, float]
IDENTITY = np.eye(3)

_MIN_HEIGHT = 4.5  # In pixels: the cap height of a 7 px font.
_MIN_CONTRAST = 11  # RGB distance between large glyphs and their surroundings; a 10 px line needs twice this.
_MIN_CONTRAST_TO_CLUTTER = 0.8  # The same, in standard deviations of the background.


class Sample(NamedTuple):
    """An image and its L lines. Coordinates are (x, y) in pixels from the image's top left corner."""

    image: np.ndarray  # (H, W, 3) uint8
    quads: np.ndarray  # (L, 4, 2) float32: tight around the glyphs, clockwise, the first edge along the line
    texts: list[str]
    ignore: np.ndarray  # (L,) bool: truncated by the image border, or illegible
    stroke: np.ndarray  # (H, W) bool: at least half covered by a glyph
    overlay: np.ndarray  # (H, W) bool: at least a tenth covered by a glyph, outline or shadow


class _Line(NamedTuple):
    text: str
    quad: np.ndarray
    window: tuple[slice, slice]
    glyphs: np.ndarray  # Coverage inside the window, 0 to 255.
    painted: np.ndarray  # The same with outline and shadow.


def get_corners(box: Box, homography: np.ndarray = IDENTITY) -> np.ndarray:
    """Return the (4, 2) corners of ``box``, clockwise from its top left, transformed by a (3, 3) homography."""
    left, top, right, bottom = box
    points = np.array([[left, top, 1], [right, top, 1], [right, bottom, 1], [left, bottom, 1]]) @ homography.T
    return points[:, :2] / points[:, 2:]


def build_homography(center: Point, degrees: float, shear: float = 0, tilt: Point = (0, 0)) -> np.ndarray:
    """Return the homography that applies ``tilt`` (per pixel), ``shear``, a clockwise rotation and a translation."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotation = np.array([[cos, -sin, center[0]], [sin, cos, center[1]], [0, 0, 1]])
    return rotation @ np.array([[1, shear, 0], [0, 1, 0], [*tilt, 1]])


def _warp_layer(layer: Image.Image, origin: Point, homography: np.ndarray) -> tuple[Image.Image, tuple[int, int]]:
    """Warp ``layer``, whose top left is at ``origin``; return the result and the position of its top left."""
    x, y = origin
    if homography is IDENTITY:
        return layer, (int(x), int(y))
    quad = get_corners((x, y, x + layer.width, y + layer.height), homography)
    low, high = np.floor(quad.min(0)).astype(int).tolist(), np.ceil(quad.max(0)).astype(int).tolist()
    inverse = build_homography((-x, -y), 0) @ np.linalg.inv(homography) @ build_homography(low, 0)
    size, coefficients = (high[0] - low[0], high[1] - low[1]), (inverse / inverse[2, 2]).ravel()[:8].tolist()
    return layer.transform(size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR), tuple(low)


def _scale_opacity(coverage: Image.Image, opacity: float) -> Image.Image:
    return Image.blend(Image.new("L", coverage.size), coverage, opacity)


def render_gradient(size: tuple[int, int], top: Color, bottom: Color) -> Image.Image:
    """Return an RGB image with a vertical gradient."""
    column = np.linspace(top, bottom, size[1]).astype(np.uint8)[:, None]
    return Image.fromarray(column).resize(size, Image.Resampling.NEAREST)


def _is_legible(line: _Line, image: np.ndarray) -> bool:
    height = float(np.linalg.norm(line.quad[3] - line.quad[0]))
    if height < _MIN_HEIGHT or line.glyphs.max() < 128:
        return False
    step = 1 + min(line.glyphs.shape) // 40
    pixels, glyphs = image[line.window][::step, ::step], line.glyphs[::step, ::step]
    foreground, background = pixels[glyphs >= 0.6 * glyphs.max()], pixels[glyphs < 32].astype(np.float32)
    if not len(background):
        return False
    difference = foreground.mean(0) - background.mean(0)
    contrast = float(np.linalg.norm(difference))
    if contrast < _MIN_CONTRAST * (1 + 10 / height):
        return False
    has_edge = line.painted is not line.glyphs
    return has_edge or contrast > _MIN_CONTRAST_TO_CLUTTER * float((background @ difference).std()) / contrast


class Canvas:
    """An RGB image, painted in place, on which lines never overlap."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.min_font_size = 0.0  # Of the lines drawn so far; 0 before the first.
        self._lines: list[_Line] = []
        self._line_polygons: list[shapely.Polygon] = []

    def is_free(self, quad: np.ndarray) -> bool:
        """Return whether a (4, 2) ``quad`` intersects no line."""
        return not self._line_polygons or not shapely.intersects(shapely.polygons(quad), self._line_polygons).any()

    def get_mean_color(self, quad: np.ndarray) -> Color:
        """Return the mean color of a grid of points over a quad's bounding box."""
        low, high = quad.min(0).clip(0, np.subtract(self.image.size, 1)), quad.max(0).clip(1, self.image.size)
        grid = self.image.resize((12, 6), Image.Resampling.NEAREST, (*low, *np.maximum(high, low + 1)))
        return tuple(np.asarray(grid).mean((0, 1)).astype(int).tolist())

    def draw_line(
        self,
        text: str,
        style: TextStyle,
        position: Point,
        anchor: Point = (0, 0),
        homography: np.ndarray = IDENTITY,
        max_length: float = 0,
    ) -> Box | None:
        """Draw a line; return its box before ``homography``, or ``None`` if it is blank, off the image or overlapping.

        Args:
            anchor: the point of the glyphs' bounding box that lies at ``position``, as fractions of its size.
            max_length: in pixels; if non-zero, a longer line loses characters from its end.
        """
        glyphs = rasterize_glyphs(text, style)
        while glyphs and 0 < max_length < (length := glyphs.size[style.vertical]):
            text = text[: int(len(text) * max_length / length * 0.97)].rstrip()
            glyphs = rasterize_glyphs(text, style)
        if glyphs is None:
            return None
        x, y = round(position[0] - anchor[0] * glyphs.width), round(position[1] - anchor[1] * glyphs.height)
        box = x, y, x + glyphs.width, y + glyphs.height
        quad = get_corners(box, homography)
        shape = shapely.polygons(quad)
        if not self.is_free(quad) or not shape.intersection(shapely.box(0, 0, *self.image.size)).area:
            return None
        self._line_polygons.append(shape)
        self.min_font_size = min(self.min_font_size or style.size, style.size)

        margin = compute_edge_margin(style)
        padded, origin = ImageOps.expand(glyphs, margin), (x - margin, y - margin)
        glyphs, (left, top) = _warp_layer(padded, origin, homography)
        edge = None
        if style.outline or style.shadow or style.shadow_blur:
            edge = _warp_layer(rasterize_edge(padded, style), origin, homography)[0]
            self.image.paste(style.edge_color, (left, top), _scale_opacity(edge, style.opacity))
        fill = render_gradient(glyphs.size, style.color, style.bottom_color) if style.bottom_color else style.color
        self.image.paste(fill, (left, top), _scale_opacity(glyphs, style.opacity))

        x0, y0 = max(left, 0), max(top, 0)
        x1, y1 = min(left + glyphs.width, self.image.width), min(top + glyphs.height, self.image.height)
        visible_box = x0 - left, y0 - top, x1 - left, y1 - top
        coverage = np.asarray(glyphs.crop(visible_box))
        painted = np.asarray(ImageChops.lighter(glyphs, edge).crop(visible_box)) if edge else coverage
        quad = np.roll(quad, -1, 0) if style.vertical else quad
        self._lines.append(_Line(text, quad, np.s_[y0:y1, x0:x1], coverage, painted))
        return box

    def to_sample(self) -> Sample:
        """Return the current image with its labels."""
        image = np.array(self.image)
        stroke, overlay = np.zeros((2, *image.shape[:2]), bool)
        for line in self._lines:
            stroke[line.window] |= line.glyphs >= 128
            overlay[line.window] |= line.painted >= 26
        quads = np.array([line.quad for line in self._lines], np.float32).reshape(-1, 4, 2)
        truncated = ((quads < 0) | (quads > self.image.size)).any((1, 2))
        legible = np.array([_is_legible(line, image) for line in self._lines], bool)
        return Sample(image, quads, [line.text for line in self._lines], truncated | ~legible, stroke, overlay)


def draw_text(
    image: np.ndarray, text: str, center: Point, style: TextStyle | None = None, degrees: float = 0
) -> Sample:
    """Draw one line on a copy of ``image``, and return it with its labels.

    Args:
        image: ``(H,W,3)`` uint8.
        text: a single line.
        center: the (x, y) of the center of the glyphs' bounding box, in pixels.
        style: by default, white 24 px text in Pillow's bundled font.
        degrees: the clockwise rotation.
    """
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
        raise ValueError(f"Expected an (H,W,3) uint8 image; got shape {image.shape} and dtype {image.dtype}.")
    if "\n" in text:
        raise ValueError(f"Expected one line of text; got {text!r}.")
    style = style or TextStyle()
    if missing := "".join(c for c in text if c.isalnum() and not has_glyph(style.font, c)):
        raise ValueError(f"The font {style.font or 'bundled with Pillow'} has no glyph for {missing!r}.")
    canvas = Canvas(Image.fromarray(image))
    position, homography = ((0.0, 0.0), build_homography(center, degrees)) if degrees else (center, IDENTITY)
    canvas.draw_line(text, style, position, (0.5, 0.5), homography)
    return canvas.to_sample()
