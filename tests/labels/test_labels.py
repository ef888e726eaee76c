import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from textcrf_torch.labels import LabelError, read_labels
from textcrf_torch.labels.yolo import _is_pose_set

QUAD = [[20, 10], [60, 10], [60, 30], [20, 30]]
ROW = "20,10,60,10,60,30,20,30,"
TEXT = 'é, 1,000 "字"'
XML = """<?xml version="1.0"?>
<tagset><image><imageName>images/a b.png</imageName><resolution x="100" y="50"/><taggedRectangles>
<taggedRectangle x="20" y="10" width="40" height="20"><tag>{}</tag></taggedRectangle>
</taggedRectangles></image></tagset>"""


def make_coco(**changes):
    annotation = {"image_id": 7, "bbox": [20, 10, 40, 20], "text": TEXT} | changes
    return json.dumps({"images": [{"id": 7, "file_name": "a b.png"}], "annotations": [annotation]})


def make_jsonl(**changes):
    return json.dumps({"source": "images/a b.png", "lines": [{"quad": QUAD, "text": TEXT}]} | changes)


def make_labelme(**changes):
    shape = {"label": TEXT, "points": [[60, 30], [20, 10]], "shape_type": "rectangle"} | changes
    return json.dumps({"shapes": [shape], "imagePath": "..\\a b.png", "imageWidth": 100, "imageHeight": 50})


# The same box in every format: its name, file, content and transcription.
SAMPLES = [
    ("icdar2015", "gt/gt_a b.txt", ROW + TEXT, TEXT),
    ("icdar2015", "gt/gt_a b.txt", ROW + "10,200,300", "10,200,300"),
    ("icdar2015", "gt/gt_a b.txt", ROW + '"é, 1,000 ""字"""', TEXT),
    ("icdar2015", "images/a b.TXT", ROW + "a\u2028b", "a\u2028b"),
    ("icdar2013", "gt/gt_a b.txt", '20, 10, 60, 30, "é, 1,000 \\"字\\""', TEXT),
    ("icdar2013", "gt/gt_a b.txt", '20 10 60 30 "1,2,3,4,5"', "1,2,3,4,5"),
    ("total_text", "gt/a b.png.txt", "20,10,40,12,60,10,60,30,20,30,1,000,000", "1,000,000"),
    (
        "total_text",
        "gt/poly_gt_a b.txt",
        "x: [[20 60 60 20]], y: [[10 10 30 30]], ornt: [u'h'], transcriptions: [u'a,b']",
        "a,b",
    ),
    (
        "total_text",
        "gt/gt_a b.txt",
        "x: [[20 60\n 60 20]], y: [[10 10 30\n  30]], ornt: [u'h'], transcriptions: [u'a']",
        "a",
    ),
    ("icdar2013", "gt/gt_a b.txt", '20,10,60,30," ""Caf\u0065\u0301"""', "Caf\u00e9"),
    ("coco", "coco.json", make_coco(iscrowd="0", text=f" {TEXT} "), TEXT),
    ("mlt", "gt/gt_a b.txt", ROW + "Latin," + TEXT, TEXT),
    ("rctw", "images/a b.txt", ROW + '0,"a,b"', "a,b"),
    ("labelme", "images/a b.json", make_labelme(), TEXT),
    ("labelme", "json/x.json", make_labelme(label="text", shape_type="polygon", points=QUAD), ""),
    ("labelme", "images/a b.json", make_labelme(label="sign", description=TEXT), TEXT),
    ("yolo", "labels/a b.txt", "0 0.4 0.4 0.4 0.4 0.93", ""),
    ("yolo", "labels/a b.txt", "0 .2 .2 .6 .2 .6 .6 .2 .6 .93", ""),
    ("yolo", "labels/a b.txt", "0 .4 .4 .4 .4 .2 .2 2 .6 .2 2 .6 .6 1 0 0 0", ""),
    ("yolo", "labels/a b.txt", "0 .4 .4 .4 .4 .2 .2 1 .6 .2 1 .6 .6 1 .2 .6 1", ""),
    ("yolo", "labels/a b.txt", "0 .4 .4 .4 .4 .2 .2 .6 .2 .6 .6 .2 .6", ""),
    ("coco", "coco.json", make_coco(text=None, attributes={"text": TEXT, "rotation": 0.0}, segmentation=[]), TEXT),
    ("td500", "images/a b.gt", "0 0 20 10 40 20 0.0", ""),
    ("yolo", "labels/a b.txt", "0 0.4 0.4 0.4 0.4", ""),
    ("yolo", "labels/a b.txt", "0 .2 .2 .6 .2 .6 .6 .2 .6", ""),
    ("icdar2003", "words.xml", XML.format(TEXT), TEXT),
    ("coco", "annotations/instances.json", make_coco(), TEXT),
    ("coco", "coco.JSON", make_coco(bbox=[0, 0, 1, 1], segmentation=[[20, 10, 60, 10, 60, 30, 20, 30]]), TEXT),
    (
        "paddleocr",
        "images/Label.txt",
        "images\\a b.png\t" + json.dumps([{"transcription": TEXT, "points": QUAD}]),
        TEXT,
    ),
    ("jsonl", "labels.jsonl", make_jsonl(), TEXT),
]


def write_files(root, files, images=("images/a b.png",)):
    for name in [*files, *images]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    for name in images:
        Image.new("L", (100, 50)).save(root / name)
    return root


@pytest.mark.parametrize(("format", "name", "content", "text"), SAMPLES)
@pytest.mark.parametrize("windows", [False, True])
def test_every_format_reads_as_the_same_box(tmp_path, format, name, content, text, windows):
    image = "images/a b.PNG" if windows else "images/a b.png"
    content = "\ufeff" + f"{content}\n\n \n".replace("\n", "\r\n") if windows else content
    write_files(tmp_path, {name: content, "README.txt": "About", "gt/._gt_a b.txt": b"\xff"}, [image])
    for arguments in [(tmp_path,), (tmp_path, format), *([(tmp_path / name,)] if not windows else [])]:
        (labeled,) = read_labels(*arguments)
        assert labeled.image.samefile(tmp_path / image)
        assert (labeled.texts, labeled.ignore.tolist(), labeled.quads.dtype) == ([text], [False], np.float32)
        np.testing.assert_allclose(labeled.quads, [QUAD], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gt/gt_a b.txt", ROW + "### "),
        ("gt/a b.png.txt", ROW + "#"),
        ("gt/gt_a b.txt", ROW + "Latin,###"),
        ("gt/gt_a b.txt", ROW + "Thai,###"),
        ("gt/gt_a b.txt", ROW + '1,"a"'),
        ("images/a b.json", make_labelme(label="###")),
        ("images/a b.gt", "0 1 20 10 40 20 0"),
        ("coco.json", make_coco(iscrowd=1, segmentation={"counts": "0"})),
        ("Label.txt", "a b.png\t" + json.dumps([{"points": QUAD, "difficult": True}])),
        ("labels.jsonl", make_jsonl(lines=[{"quad": QUAD, "ignore": True}])),
    ],
)
def test_ignored_regions(tmp_path, name, content):
    assert read_labels(write_files(tmp_path, {name: content}))[0].ignore.tolist() == [True]


@pytest.mark.parametrize(
    ("name", "content"), [("gt/gt_a b.txt", ""), ("Label.txt", "a b.png\t[]"), ("labels.jsonl", make_jsonl(lines=[]))]
)
def test_a_frame_with_no_text(tmp_path, name, content):
    (labeled,) = read_labels(write_files(tmp_path, {name: content}))
    assert (labeled.quads.shape, labeled.ignore.shape, labeled.ignore.dtype, labeled.texts) == (
        (0, 4, 2),
        (0,),
        bool,
        [],
    )


@pytest.mark.parametrize(("row", "counts"), [("0 .4 .4 .4 .4", [1, 0]), (ROW, [1])])
def test_only_yolo_takes_an_image_without_a_label_file_as_empty(tmp_path, row, counts):
    write_files(tmp_path, {"labels/train/a.txt": row}, ["images/train/a.png", "images/train/b.png", "images/val/a.png"])
    assert [len(labeled.quads) for labeled in read_labels(tmp_path / "labels/train")] == counts


def test_polygons_become_their_minimum_rectangle_clockwise(tmp_path):
    polygons = np.random.default_rng(0).integers(1, 50, (30, 7, 2))
    rows = "\n".join(",".join(map(str, points.flat)) + ",word" for points in polygons)
    (labeled,) = read_labels(write_files(tmp_path, {"gt/a b.png.txt": rows}))
    for quad, points in zip(labeled.quads, polygons.astype(np.float32), strict=True):
        assert cv2.contourArea(quad, oriented=True) == pytest.approx(np.prod(cv2.minAreaRect(points)[1]), rel=1e-4)
        assert all(cv2.pointPolygonTest(quad, point.tolist(), True) > -1e-3 for point in points)
        assert quad[1, 0] - quad[0, 0] >= abs(quad[1, 1] - quad[0, 1]) - 1e-3


@pytest.mark.parametrize("row", ["20,10,20,30,60,30,60,10,", "20,10,60,10,20,30,60,30,"])
def test_reversed_and_crossed_quads_are_put_in_order(tmp_path, row):
    np.testing.assert_allclose(read_labels(write_files(tmp_path, {"gt/gt_a b.txt": row}))[0].quads, [QUAD], atol=1e-4)


def test_td500_rotates_about_the_center(tmp_path):
    (labeled,) = read_labels(write_files(tmp_path, {"images/a b.gt": "0 0 20 10 40 20 0.3"}))
    expected = cv2.boxPoints(((40, 20), (40, 20), np.degrees(0.3)))
    np.testing.assert_allclose(sorted(labeled.quads[0].tolist()), sorted(expected.tolist()), atol=1e-4)


def test_cvat_rotation_is_applied_about_the_center(tmp_path):
    (labeled,) = read_labels(write_files(tmp_path, {"coco.json": make_coco(attributes={"rotation": 25.0})}))
    expected = cv2.boxPoints(((40, 20), (40, 20), 25))
    np.testing.assert_allclose(sorted(labeled.quads[0].tolist()), sorted(expected.tolist()), atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "/home/me/label-studio/media/upload/3/a b.png",
        "../../media/upload/3/0a1b2c3d-a b.png",
        "/data/local-files/?d=photos/a%20b.png",
        "C:\\Users\\me\\A B.PNG",
        "old_name/a b.png",
    ],
)
def test_paths_from_another_machine_resolve(tmp_path, name):
    files = {"result.json": make_coco().replace('"a b.png"', json.dumps(name)), "images/Label.txt": f"{name}\t[]"}
    write_files(tmp_path, files)
    for file in files:
        assert read_labels(tmp_path / file)[0].image == tmp_path / "images/a b.png"


@pytest.mark.parametrize(
    "config",
    [
        "path: /another/machine\ntrain: images/train\nval: [images/val]\nnames: {0: text}",
        "train: ../images/train\nval: ../images/val",
        "path: .\ntrain: train.txt\nval: images/val",
    ],
)
def test_data_yaml_selects_one_split(tmp_path, config):
    files = {
        "data.yaml": config,
        "train.txt": "data/images/train/a.png\n./images/train/b.png",
        "labels/train/a.txt": "0 .4 .4 .4 .4",
        "labels/val/a.txt": "0 .5 .5 1 1",
    }
    write_files(tmp_path, files, ["images/train/a.png", "images/train/b.png", "images/val/a.png"])
    first, second = read_labels(tmp_path / "data.yaml")
    np.testing.assert_allclose(first.quads, [QUAD], atol=1e-4)
    assert second.image.name == "b.png" and not len(second.quads)
    assert read_labels(tmp_path / "data.yaml", split="val")[0].quads[0, 2].tolist() == [100, 50]
    with pytest.raises(LabelError, match="no split 'test'"):
        read_labels(tmp_path / "data.yaml", split="test")


def test_yolo_polygons_and_poses_are_distinguished():
    random = np.random.default_rng(0)
    for _ in range(500):
        size = random.uniform([0.05, 0.01], [0.8, 0.15])
        center = random.uniform(size / 2, 1 - size / 2)
        corners = cv2.boxPoints((center, size, random.normal(0, 10)))[np.roll(range(4), random.integers(4))]
        low, high = corners.min(0), corners.max(0)
        assert not _is_pose_set([corners.ravel()])
        assert not _is_pose_set([np.append(corners, random.random())])
        assert _is_pose_set([np.concatenate([(low + high) / 2, high - low, corners.ravel()])])


def save_oriented_image(path, orientation, box):
    """Save a 100x50 image with a white `box`, and return the bounds of that box as Pillow displays it."""
    image, exif = Image.new("L", (100, 50)), Image.Exif()
    image.paste(255, box)
    exif[274] = orientation
    image.save(path, exif=exif)
    with Image.open(path) as saved:
        return list(ImageOps.exif_transpose(saved).getbbox())


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("box", [(10, 5, 20, 45), (60, 5, 95, 15)])
def test_icdar_labels_refer_to_stored_pixels(tmp_path, orientation, box):
    expected = save_oriented_image(tmp_path / "a.png", orientation, box)
    (tmp_path / "gt_a.txt").write_text(",".join(map(str, box)))
    assert read_labels(tmp_path)[0].quads[0, [0, 2]].ravel().tolist() == expected


def test_exif_coordinates_follow_the_evidence_or_are_refused(tmp_path):
    expected = save_oriented_image(tmp_path / "a b.png", 6, (20, 10, 60, 30))
    document = json.loads(make_coco())
    document["images"][0] |= {"width": 100, "height": 50}
    write_files(tmp_path, {"coco.json": json.dumps(document), "gt_a b.txt": "5,70,45,80"}, [])
    assert read_labels(tmp_path, "coco")[0].quads[0, [0, 2]].ravel().tolist() == expected
    assert read_labels(tmp_path, "icdar2013")[0].quads[0, 0].tolist() == [5, 70]
    write_files(tmp_path, {"gt_a b.txt": "5,10,45,20"}, [])
    with pytest.raises(LabelError, match="EXIF rotation"):
        read_labels(tmp_path, "icdar2013")
    assert read_labels(tmp_path, "icdar2013", coordinates="displayed")[0].quads[0, 0].tolist() == [5, 10]
    assert read_labels(tmp_path, "icdar2013", coordinates="stored")[0].quads[0, 0].tolist() == [30, 5]


def test_labels_are_in_the_pixels_of_the_displayed_image(tmp_path):
    write_files(tmp_path, {"a.txt": "0 .5 .5 1 1", "b.jsonl": make_jsonl(source="a.jpg", width=100, height=200)}, [])
    exif = Image.Exif()
    exif[274] = 6
    Image.new("L", (100, 50)).save(tmp_path / "a.jpg", exif=exif)
    assert read_labels(tmp_path, "yolo")[0].quads[0, 2].tolist() == [50, 100]
    np.testing.assert_allclose(read_labels(tmp_path, "jsonl")[0].quads[0] * 2, QUAD)


@pytest.mark.parametrize(
    ("content", "message", "count"), [("1,1,1,1,9,9,9,9,a", "no area", 0), ("200,1,220,9", "outside", 1)]
)
def test_suspect_labels_warn(tmp_path, content, message, count):
    with pytest.warns(UserWarning, match=f"line 1: .*{message}"):
        assert len(read_labels(write_files(tmp_path, {"gt/gt_a b.txt": content}))[0].quads) == count


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"gt/gt_a b.txt": f"{ROW}a\n\n20,10,60,10,60,30,20,word"}, r"gt_a b.txt, line 3: expected x1"),
        ({"gt/gt_a b.txt": "20,10,60,10,60,30,20,word"}, "line 1: expected"),
        ({"gt/gt_a b.txt": f"{ROW}a\n{ROW}é".encode("latin-1")}, "line 2: not UTF-8"),
        ({"gt/gt_a b.txt": "1e999" + ROW[2:]}, "line 1: .*finite"),
        ({"gt/gt_a b.txt": '20, 10, 5, 5, "a"'}, "line 1: .*negative"),
        ({"gt/gt_a b.txt": ROW + "10,20,15,15,word"}, "total_text or icdar2015"),
        ({"gt/a b.png.txt": ROW + "15,word"}, "line 1: .*odd number"),
        ({"labels/a b.txt": "0 40 20 40 20"}, "line 1: YOLO"),
        ({"labels/a b.txt": "0 .4 .4 .4 .4 30"}, "line 1: .*confidence"),
        ({"words.xml": XML.replace('width="40"', "")}, "line 3, rectangle 1: 'width' is missing"),
        ({"words.xml": XML.format("<")}, "line 3: bad XML"),
        ({"coco.json": make_coco(image_id=8)}, r"annotations\[0\]: no image has the id 8"),
        ({"coco.json": make_coco()[:-1]}, "coco.json: .*line 1"),
        ({"Label.txt": "a b.png\t[]\nb.png\t[{"}, "line 2: bad JSON"),
        ({"Label.txt": "a b.png\t[]\na b.png\t[]"}, "line 2: .*twice"),
        ({"x.jsonl": make_jsonl(source="gone.png")}, "line 1: the image 'gone.png'"),
        ({"x.jsonl": make_jsonl(frame=0)}, "line 1: .*video"),
        ({"x.jsonl": make_jsonl(width=50, height=100)}, "line 1: .*EXIF"),
        ({"gt/gt_gone.txt": ""}, "gt_gone.txt: no image"),
        ({"gt/gt_a b.txt": "", "images/a b.jpg": ""}, "could belong to"),
        ({"gt/gt_a b.txt": "", "x.jsonl": make_jsonl()}, "several sets"),
        ({"train/gt_a b.txt": "", "test/gt_b.txt": "", "test/b.png": ""}, "several splits"),
        ({"x.jsonl": make_jsonl(width=float("inf"), height=50)}, "line 1: .*finite image size"),
        ({"a b.json": make_labelme(shape_type="point")}, r"shapes\[0\]: a LabelMe point"),
        ({"Label.txt": "train/b.png\t[]", "test/b.png": ""}, "line 1: the image 'train/b.png'"),
        ({}, "holds no labels"),
    ],
)
def test_errors_name_the_location_and_cause(tmp_path, files, message):
    with pytest.raises(LabelError, match=message):
        read_labels(write_files(tmp_path, files))


def test_spreadsheet_padding_and_decomposed_file_names(tmp_path):
    write_files(tmp_path, {"gt_e\u0301.txt": f"{ROW}Hello,,\n{ROW}a,b,\n{ROW}###,,"}, ["\u00e9.png"])
    assert read_labels(tmp_path)[0].texts == ["Hello", "a,b", "###"]


def test_reading_labels_does_not_import_torch():
    code = "import sys, textcrf_torch.labels; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
