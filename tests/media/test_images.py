"""Images as inputs of `run` and `predict`. `tf.io.decode_image` and `tf.image.resize` are the oracle."""

import csv
import os

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support.cli import tfthaw as command
from support.saved import save

import tfthaw
from tfthaw.media import images

NOISE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
SMOOTH = np.asarray(Image.fromarray(NOISE[:2, :3]).resize((48, 32), Image.BILINEAR))


def write(path, pixels=NOISE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def turned_by(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def seen(model, path, pixels="0..255"):
    """What the model gets, which must be the same for both commands."""
    result = tfthaw.run(model, path, pixels=pixels)
    table = tfthaw.predict(model, path, pixels=pixels)
    assert table["file"].to_pylist() == result["file"].tolist()
    np.testing.assert_array_equal(np.ravel(table["y"].to_pylist()), result["y"].ravel())
    return result["y"]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp"])
@pytest.mark.parametrize("size", [(12, 20), (7, 9), (31, 25)])
def test_an_image_is_decoded_and_resized_as_tensorflow_does(echo, tmp_path, name, size):
    path = write(tmp_path / name)
    want = tf.image.resize(tf.io.decode_image(path.read_bytes(), 3), size) / 127.5 - 1
    np.testing.assert_allclose(seen(echo([None, *size, 3]), path, "-1..1")[0], want, atol=1e-5)


@given(*[st.integers(1, 40)] * 4)
def test_resizing_at_any_sizes(height, width, new_height, new_width):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    want = tf.image.resize(pixels, (new_height, new_width))
    np.testing.assert_allclose(images._resized(pixels, new_height, new_width), want, atol=1e-3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_every_orientation_is_turned_upright(echo, tmp_path, suffix):
    model = echo([None, None, None, 3])
    for orientation in range(1, 9):
        path = write(
            tmp_path / f"a.{suffix}", SMOOTH, exif=turned_by(orientation), quality=100, subsampling=0
        )
        np.testing.assert_allclose(seen(model, path)[0], ImageOps.exif_transpose(Image.open(path)), atol=8)


def test_other_colour_modes_give_the_same_picture(echo, tmp_path):
    colour, grey = echo([1, 32, 48, 3]), echo([None, 32, 48])
    picture = Image.fromarray(SMOOTH)
    for name, mode in [
        ("cmyk.jpg", "CMYK"),
        ("alpha.png", "RGBA"),
        ("png.jpeg", "RGB"),
        ("no_suffix", "RGB"),
    ]:
        options = {"format": "JPEG", "quality": 100} if mode == "CMYK" else {"format": "PNG"}
        np.testing.assert_allclose(
            seen(colour, write(tmp_path / name, picture.convert(mode), **options))[0], SMOOTH, atol=6
        )
    palette = picture.quantize()
    np.testing.assert_array_equal(seen(colour, write(tmp_path / "a.gif", palette))[0], palette.convert("RGB"))
    levels = np.asarray(picture.convert("L"))
    for name, stored in [
        ("grey.png", levels),
        ("deep.png", levels.astype(np.uint16) * 257),
        ("la.png", picture.convert("LA")),
    ]:
        np.testing.assert_allclose(seen(grey, write(tmp_path / name, stored))[0], levels, atol=1e-4)
        np.testing.assert_allclose(seen(colour, tmp_path / name)[0], np.dstack([levels] * 3), atol=1e-4)
    np.testing.assert_array_equal(seen(grey, tmp_path / "alpha.png")[0], levels)


@pytest.mark.parametrize(
    ("shape", "want"),
    [
        ([None, 3, 12, 20], NOISE.transpose(2, 0, 1)[None]),
        ([None, None, 3], NOISE),
        ([12, 20, 3], NOISE),
        (None, NOISE[None]),
        ([None, 720], NOISE.reshape(1, -1)),
    ],
)
def test_each_layout(echo, tmp_path, shape, want):
    np.testing.assert_array_equal(seen(echo(shape, "uint8"), write(tmp_path / "a.png"), None), want)


@pytest.mark.parametrize(
    ("shape", "size", "want"),
    [
        (None, "5,7", [1, 5, 7, 3]),
        ([None] * 4, "?,?,1", [1, 12, 20, 1]),
        ([None, 35], "5x7", [1, 35]),
        ([None, 105], "5,7", [1, 105]),
    ],
)
def test_a_size_fills_in_what_the_input_leaves_open(echo, tmp_path, shape, size, want):
    model, path = echo(shape).save(tmp_path / "m"), write(tmp_path / "a.png")
    assert f"y: float32 {want}" in command("run", model, path, "--pixels", "0..1", "--size", size).stdout
    assert (
        command(
            "predict", model, path, "--pixels", "0..1", "--size", size, "-o", tmp_path / "o.csv"
        ).exit_code
        == 0
    )
    assert "does not fit" in command("run", model, path, "--pixels", "0..1", "--size", "5,8,2").stderr


@pytest.mark.parametrize("mode", ["torch", "caffe"])
def test_imagenets_statistics(echo, tmp_path, mode):
    import keras

    want = keras.applications.imagenet_utils.preprocess_input(NOISE.astype(np.float32), mode=mode)
    np.testing.assert_allclose(
        seen(echo([None, 12, 20, 3]), write(tmp_path / "a.png"), mode)[0], want, atol=1e-4
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "pixels", "message"),
    [
        ([None, 4, 4, 3], "float32", None, "Give --pixels"),
        ([None, 4, 4, 3], "int8", None, "Give --pixels"),
        ([None, 4, 4, 3], "float32", "0-1", "not a range"),
        ([None, 4, 4, 3], "uint8", "-1..1", "does not fit"),
        ([None, 4, 4, 1], "float32", "caffe", "three colours"),
        ([None], "float32", "0..1", "cannot hold an image"),
        ([None, 784], "float32", "0..1", "20 by 12 pixels"),
    ],
)
def test_nothing_is_guessed(echo, tmp_path, shape, dtype, pixels, message):
    for job in (tfthaw.run, tfthaw.predict):
        with pytest.raises(tfthaw.TfthawError, match=message):
            job(echo(shape, dtype), write(tmp_path / "a.png"), pixels=pixels)


@pytest.fixture
def brightness(tmp_path):
    """Scores red, green and blue."""
    graph = tfthaw.GraphBuilder()
    graph.signature({"scores": graph.input("image", "float32", [None, 4, 4, 3]).op("Mean", [1, 2])})
    return graph.build().save(tmp_path / "model")


def test_a_folder_as_people_keep_it(brightness, tmp_path):
    folder, odd = tmp_path / "[2020] pics", os.fsdecode(b"caf\xe9.png")
    names = ['=1+1, "b".PNG', "_DSC1.png", "_old/x=1.png", odd, "sub/ü.png"]
    for number, name in enumerate(names):
        write(
            folder / name, np.full((4 << number, 8, 3), np.roll([255, 64, 0], number), np.uint8), format="PNG"
        )
    for name in ("Thumbs.db", "._DSC1.png", ".DS_Store", "labels.csv"):
        (folder / name).write_text("a,b\n1,2\n")
    (folder / "labels.txt").write_bytes(b"\xef\xbb\xbfred\r\ngr\xc3\xbcn \r\nblue\r\n\r\n")
    options = ["--pixels", "0..255", "--top", "2", "--labels", folder / "labels.txt"]
    for _ in range(2):  # the second time, the output lies among the images
        result = command("predict", brightness, folder, *options, "-fo", folder / "tags.csv")
        assert "'Thumbs.db', 'labels.csv', 'labels.txt'" in result.stderr
        with (folder / "tags.csv").open(encoding="utf-8", newline="") as file:
            assert list(csv.reader(file)) == [
                ["file", "label_1", "score_1", "label_2", "score_2"],
                ["'" + names[0], "red", "255", "grün", "64"],
                ["_DSC1.png", "grün", "255", "blue", "64"],
                ["_old/x=1.png", "blue", "255", "red", "64"],
                ["caf\\xe9.png", "red", "255", "grün", "64"],
                ["sub/ü.png", "grün", "255", "blue", "64"],
            ]
    lines = command("run", brightness, folder / "_DSC1.png", folder / "sub", *options).stdout.splitlines()
    assert [line.split() for line in lines[1:]] == [
        [n, "grün", "255", "blue", "64"] for n in ("_DSC1.png", "sub/ü.png")
    ]


def test_many_images_of_several_sizes_keep_their_order(echo, tmp_path):
    for number in range(200):
        write(tmp_path / f"{number:03}.png", np.full((1 + number % 3, 1, 3), number, np.uint8))
    table = tfthaw.predict(echo([None, None, None, 3], "uint8"), str(tmp_path / "*.png"))
    assert [(row["file"], len(row["y"]), row["y"][0][0][0]) for row in table.to_pylist()] == [
        (f"{number:03}.png", 1 + number % 3, number) for number in range(200)
    ]


@pytest.mark.parametrize("damage", ["empty", "cut", "text"])
def test_a_file_that_cannot_be_read_is_named(brightness, tmp_path, damage):
    whole = write(tmp_path / "in" / "a.jpg", SMOOTH).read_bytes()
    (tmp_path / "in" / "b.jpg").write_bytes({"empty": b"", "cut": whole[:-90], "text": b"<html>"}[damage])
    arguments = brightness, tmp_path / "in", "--pixels", "0..1", "-o", tmp_path / "out.json"
    for name in ("run", "predict"):
        result = command(name, *arguments)
        assert result.exit_code == 1
        assert "b.jpg cannot be read" in result.stderr
        assert not (tmp_path / "out.json").exists()
    result = command("predict", *arguments, "--skip-unreadable")
    assert "wrote 1 row" in result.stdout
    assert "b.jpg cannot be read" in result.stderr


def test_a_chart_beside_a_table_is_no_input(echo, tmp_path):
    write(tmp_path / "chart.png")
    (tmp_path / "rows.csv").write_text('x\n"[1, 2]"\n')
    with pytest.warns(UserWarning, match="chart.png is not a table"):
        assert tfthaw.predict(echo([None, 2]), tmp_path)["y"].to_pylist() == [[1, 2]]


@pytest.mark.parametrize("form", ["plain", "base64", "example"])
def test_a_model_that_decodes_gets_an_upright_file(tmp_path, form):
    def shape(strings):
        if form == "example":
            strings = tf.io.parse_example(strings, {"image/encoded": tf.io.FixedLenFeature([], tf.string)})[
                "image/encoded"
            ]
        data = tf.io.decode_base64(strings[0]) if form == "base64" else strings[0]
        return {"y": tf.shape(tf.io.decode_jpeg(data))[None]}

    model = save(tmp_path / "m", serving_default=(shape, tf.TensorSpec([1], tf.string, "x")))
    path = write(tmp_path / "a.jpg", exif=turned_by(6))
    assert tfthaw.predict(model, path).to_pylist() == [{"file": "a.jpg", "y": [20, 12, 3]}]
    if form != "example":
        assert tfthaw.run(model, path)["y"].tolist() == [[20, 12, 3]]


def test_an_image_beside_another_input(tmp_path):
    graph = tfthaw.GraphBuilder()
    graph.signature({"y": graph.input("x", "float32", [None, 12, 20, 3]) * graph.input("k", "float32", [])})
    sources = [f"x={write(tmp_path / name)}" for name in ("a.png", "b.png")]
    got = tfthaw.run(graph.build(), [*sources, "k=2"], pixels="0..255")
    np.testing.assert_array_equal(got["y"], [NOISE * 2.0] * 2)
    with pytest.raises(tfthaw.InputError, match="one input, but the model has 'k', 'x'"):
        tfthaw.predict(graph.build(), tmp_path, pixels="0..1")
