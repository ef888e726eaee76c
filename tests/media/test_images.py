import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageSequence

from tests.media.clips import compute_mean_error, create_texture
from textcrf_torch.media.frames import read_frames
from textcrf_torch.media.image_encoding import write_pages
from textcrf_torch.media.images import read_image, read_image_size, read_pages
from textcrf_torch.media.limits import MediaError

TEXTURE = create_texture(1)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("suffix", [".jpg", ".jpe", ".png", ".tif", ".webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, TEXTURE[:, ::-1]), (3, TEXTURE[::-1, ::-1]), (5, TEXTURE.swapaxes(0, 1)), (6, np.rot90(TEXTURE))],
)
def test_exif_orientation_is_applied(tmp_path, suffix, orientation, stored):
    exif, path = Image.Exif(), tmp_path / f"ñ 图{suffix}"
    exif[0x112] = orientation
    Image.fromarray(stored).save(path, exif=exif)
    assert compute_mean_error(next(read_frames(path)).pixels, TEXTURE) < 9
    assert read_image_size(path) == (64, 48)


def test_16_bit_and_cmyk_images_keep_their_levels(tmp_path):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(ramp * 257).save(tmp_path / "gray16.png")
    Image.fromarray(TEXTURE).convert("CMYK").save(tmp_path / "cmyk.tif")
    assert (read_image(tmp_path / "gray16.png") == ramp[..., None]).all()
    assert compute_mean_error(read_image(tmp_path / "cmyk.tif"), TEXTURE) < 1


@pytest.mark.parametrize(
    ("bit_depth", "photometric", "data", "expected"),
    [
        (12, 1, bytes.fromhex("000fff800400"), [0, 255, 128, 64]),
        (16, 0, struct.pack("<4H", 0, 65535, 16448, 49087), [255, 0, 191, 64]),
    ],
)
def test_tiff_bit_depth_and_white_is_zero(tmp_path, bit_depth, photometric, data, expected):
    tags = {256: 4, 257: 1, 258: bit_depth, 259: 1, 262: photometric, 273: 8, 278: 1, 279: len(data)}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    (tmp_path / "a.tif").write_bytes(header + data + struct.pack("<H", len(tags)) + directory + bytes(4))
    assert read_image(tmp_path / "a.tif")[0, :, 0].tolist() == expected


@pytest.mark.parametrize("name", ["photo.heic", "misnamed.jpg"])
def test_all_tiles_of_a_heic_are_decoded(tmp_path, name):
    """`tiled.heic` is 128x128: a 2x2 grid of red, green, blue and white tiles."""
    (tmp_path / name).write_bytes(Path(__file__).with_name("tiled.heic").read_bytes())
    (frame,) = read_frames(tmp_path / name)
    expected = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]])
    assert compute_mean_error(frame.pixels, expected.repeat(64, 0).repeat(64, 1)) < 6
    assert read_image_size(tmp_path / name) == (128, 128)


def test_reduced_resolution_tiff_pages_are_skipped(tmp_path):
    first, *others = pages = [Image.fromarray(TEXTURE).reduce(factor) for factor in (4, 1, 2, 1)]
    for page in pages:
        page.encoderinfo = {"tiffinfo": {254: int(page.width < 64)}}
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert [frame.shape for frame in read_frames(tmp_path / "a.tif")] == [TEXTURE.shape] * 2
    assert (read_image(tmp_path / "a.tif") == TEXTURE).all()


@pytest.mark.parametrize("levels", [[0], [255], [128], [0, 255]])
def test_foreground_on_a_transparent_background_stays_visible(tmp_path, levels):
    rgba = np.full((8, 20, 4), levels[0], np.uint8)
    rgba[..., 3] = 0
    for index, level in enumerate(levels):
        rgba[2:6, 4 + 8 * index] = level, level, level, 255
    Image.fromarray(rgba).save(tmp_path / "logo.png")
    pixels = read_image(tmp_path / "logo.png").astype(int)
    assert all(abs(pixels[3, 4 + 8 * index, 0] - pixels[0, 0, 0]) > 120 for index in range(len(levels)))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_oversize_image_is_rejected_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "huge.png")
    data = bytearray((tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(MediaError, match="150 megapixels"):
        read_image(tmp_path / "huge.png")


def copy_with_black_corner(source, output):
    def paint_corner(page):
        pixels = page.pixels.copy()
        pixels[:8, :8] = 0
        return page, pixels

    write_pages(output, map(paint_corner, read_pages(source)))
    return Image.open(output)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_copy_keeps_profile_and_dpi_and_drops_exif(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x10E] = "account 4711"
    Image.fromarray(TEXTURE).save(tmp_path / f"a{suffix}", icc_profile=SRGB_PROFILE, dpi=(300, 150), exif=exif)
    with copy_with_black_corner(tmp_path / f"a{suffix}", tmp_path / f"b{suffix}") as copy:
        assert copy.info["icc_profile"] == SRGB_PROFILE
        assert copy.info["dpi"] == pytest.approx((300, 150), abs=0.1)
    assert b"account 4711" not in (tmp_path / f"b{suffix}").read_bytes()


@pytest.mark.parametrize("loop_options", [{}, {"loop": 0}, {"loop": 3}])
def test_copy_keeps_gif_loop_count_and_durations(tmp_path, loop_options):
    first, *others = (Image.fromarray(create_texture(seed)) for seed in range(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=[50, 200, 90], **loop_options)
    with copy_with_black_corner(tmp_path / "a.gif", tmp_path / "b.gif") as copy:
        assert copy.info.get("loop") == loop_options.get("loop")
        assert [page.info["duration"] for page in ImageSequence.Iterator(copy)] == [50, 200, 90]


@pytest.mark.parametrize("mode", ["1", "L", "CMYK"])
def test_tiff_pages_keep_their_mode_and_are_compressed(tmp_path, mode):
    page = Image.new(mode, (800, 600), (0, 0, 0, 40) if mode == "CMYK" else 255)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page] * 2)
    with copy_with_black_corner(tmp_path / "a.tif", tmp_path / "b.tif") as copy:
        assert (copy.mode, copy.n_frames) == (mode, 3)
        assert (np.array(copy)[8:] == np.array(page)[8:]).all()
        assert copy.convert("L").getpixel((0, 0)) == 0
    assert (tmp_path / "b.tif").stat().st_size < (tmp_path / "a.tif").stat().st_size / 20


def test_single_page_format_rejects_several_pages(tmp_path):
    Image.fromarray(TEXTURE).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(TEXTURE)])
    with pytest.raises(MediaError, match="several pages"):
        copy_with_black_corner(tmp_path / "a.tif", tmp_path / "b.jpg")
    assert not (tmp_path / "b.jpg").exists()
