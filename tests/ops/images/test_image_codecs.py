import io
import itertools
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support.oracle import Case, assert_same, check, check_refuses, check_rejects

import tfthaw

ops = tf.raw_ops


def picture(height=37, width=50, channels=3, seed=0):
    noise = np.random.default_rng(seed).integers(0, 120, (height, width, channels))
    return (noise + np.arange(width)[:, None] * 2).astype(np.uint8)


def saved(image, kind, mode=None, **options):
    image = Image.fromarray(image)
    image.convert(mode or image.mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def string(data):
    return np.array(data, object)


def check_all(build, files):
    """Each file gives TensorFlow's pixels, or fails as it does there."""
    case = Case(build, [string(b"")], "static")
    function, compared = case.compile(), 0
    with tf.compat.v1.Session(graph=case.graph) as session:
        for label, data in files.items():
            feeds = {"input0:0": string(data)}
            try:
                wanted = session.run(case.outputs, feeds)
            except tf.errors.OpError:
                wanted = None
            if wanted is None:
                with pytest.raises(tfthaw.ExecutionError):
                    pytest.fail(f"{label} gave {function(feeds)}")
                continue
            for position, (got, want) in enumerate(zip(function(feeds).values(), wanted, strict=True)):
                assert_same(got, want, 0, f"{label}, output {position}")
            compared += 1
    assert compared


JPEGS = {
    **{f"subsampling {s}": saved(picture(), "JPEG", subsampling=s) for s in range(3)},
    "progressive": saved(picture(48, 64), "JPEG", progressive=True, quality=100),
    "grey": saved(picture(), "JPEG", "L"),
    "cmyk": saved(picture(), "JPEG", "CMYK"),
    "rgb": saved(picture(), "JPEG", keep_rgb=True),
    "trailing bytes": saved(picture(), "JPEG") + b"\xff\xda more",
    "stray bytes": saved(picture(), "JPEG").replace(b"\xff\xdb", b"ab\xff\xdb", 1),
    "cut short": saved(picture(), "JPEG")[:900],
    "corrupt": saved(picture(), "JPEG")[:900] + b"\xff\xd9",
    "no end": saved(picture(), "JPEG")[:-2],
    "header only": saved(picture(), "JPEG")[:100],
}


@pytest.mark.parametrize("channels", [0, 1, 3])
def test_jpeg(channels):
    def build(data):
        return [
            ops.DecodeJpeg(
                contents=data, channels=channels, ratio=ratio, fancy_upscaling=fancy, dct_method=dct
            )
            for ratio, fancy, dct in itertools.product((1, 2, 4, 8), (True, False), ("", "INTEGER_ACCURATE"))
        ]

    check_all(build, JPEGS)


def test_jpeg_shape():
    check_all(tf.io.extract_jpeg_shape, JPEGS)


def test_jpeg_windows():
    def build(data):
        spans = itertools.product((0, 3, 16, 18), (6, 7, 29, 32))
        results = [tf.io.decode_and_crop_jpeg(data, [left // 2, left, 20, width]) for left, width in spans]
        return [*results, tf.io.decode_and_crop_jpeg(data, [1, 16, 36, 10])]

    check_all(build, JPEGS)
    check(
        lambda data: tf.io.decode_and_crop_jpeg(data, [1, 8, 9, 10], ratio=2), string(JPEGS["subsampling 2"])
    )
    check_rejects(
        lambda data: tf.io.decode_and_crop_jpeg(data, [0, 0, 99, 9]), string(JPEGS["grey"]), match="window"
    )


def png_file(samples, depth, kind, interlaced=False, size=None, **extra):
    def line(row):
        bits = (row.reshape(-1, 1) >> np.arange(depth)[::-1]) & 1
        return b"\0" + np.packbits(bits.astype(np.uint8)).tobytes()

    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    parts = [samples[a::b, c::d] for a, b, c, d in passes] if interlaced else [samples]
    chunks = {
        "IHDR": struct.pack(">IIBBBBB", *(size or samples.shape[1::-1]), depth, kind, 0, 0, interlaced),
        **extra,
        "IDAT": zlib.compress(b"".join(line(row) for part in parts for row in part)),
        "IEND": b"",
    }
    bodies = [name.encode() + body for name, body in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(b) - 4).to_bytes(4) + b + zlib.crc32(b).to_bytes(4) for b in bodies
    )


def pngs():
    rng, files = np.random.default_rng(0), {}
    layouts = {
        0: (1, [1, 2, 4, 8, 16]),
        2: (3, [8, 16]),
        3: (1, [1, 2, 4, 8]),
        4: (2, [8, 16]),
        6: (4, [8, 16]),
    }
    for kind, (channels, depths) in layouts.items():
        for depth in depths:
            samples = rng.integers(0, 2**depth, (19, 21, channels))
            samples[1] = samples[1, :, :1]
            extra = {"PLTE": rng.bytes(3 * 2**depth)} if kind == 3 else {}
            clear = b"\x07\x80" if kind == 3 else samples[0, 0].astype(">u2").tobytes()
            label = f"type {kind}, {depth} bits"
            files[label] = png_file(samples, depth, kind, **extra)
            files[f"{label}, interlaced"] = png_file(samples, depth, kind, True, **extra)
            if kind < 4:
                files[f"{label}, transparent"] = png_file(samples, depth, kind, **extra, tRNS=clear)
            if depth == 8:
                files[f"{label}, sRGB"] = png_file(samples, depth, kind, sRGB=b"\0", **extra)
                files[f"{label}, gamma"] = png_file(samples, depth, kind, gAMA=(55000).to_bytes(4), **extra)
    whole = files["type 2, 8 bits"]
    primaries = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
    files["primaries"] = png_file(picture(), 8, 2, gAMA=(45455).to_bytes(4), cHRM=primaries)
    files["few rows"] = png_file(picture(), 8, 2, size=(50, 40))
    return {**files, "cut short": whole[:-20], "damaged": whole[:60] + b"?" + whole[61:]}


@pytest.mark.parametrize("channels", [0, 1, 3, 4])
def test_png(channels):
    def build(data):
        return [
            ops.DecodeImage(contents=data, channels=channels, dtype=t) for t in ("uint8", "uint16", "float32")
        ]

    check_all(build, pngs())


def animation(kind, mode, **options):
    first = picture(20, 24, 4)
    second, third = first.copy(), picture(20, 24, 4, seed=1)
    second[5:9, 3:11] = 200
    third[..., 3] = np.where(third[..., 3] > 70, 255, 0)
    frames = [Image.fromarray(frame).convert(mode) for frame in (second, third)]
    return saved(first, kind, mode, save_all=True, append_images=frames, **options)


def other_files():
    bottom_up = saved(picture(5, 7), "BMP")
    return {
        "jpeg": JPEGS["subsampling 2"],
        "png": saved(picture(), "PNG"),
        "gif": saved(picture(), "GIF", interlace=False),
        "interlaced gif": saved(picture(), "GIF", "P", interlace=True, transparency=46),
        "animated gif": animation("GIF", "RGB"),
        "disposing gif": animation("GIF", "RGBA", disposal=2),
        "cut gif": saved(picture(), "GIF")[:-40],
        **{f"{mode} bmp": saved(picture(5, 7, 4), "BMP", mode) for mode in ("L", "RGB", "RGBA", "1")},
        "top-down bmp": bottom_up[:22] + struct.pack("<i", -5) + bottom_up[26:],
        "cut bmp": bottom_up[:-1],
        "webp": saved(picture(), "WEBP"),
        "lossless webp": saved(picture(channels=4), "WEBP", lossless=True),
        "webp with alpha": saved(picture(channels=4), "WEBP"),
        "animated webp": animation("WEBP", "RGBA"),
        "cut webp": saved(picture(), "WEBP")[:-40],
        "text": b"not an image",
        "empty": b"",
    }


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        *((name, {}) for name in ("DecodeJpeg", "DecodePng", "DecodeGif", "DecodeBmp", "DecodeWebP")),
        *(("DecodeImage", {"channels": channels}) for channels in (0, 1, 3, 4)),
        ("DecodeImage", {"expand_animations": False}),
        *(("DecodeImage", {"dtype": dtype}) for dtype in ("uint16", "float32")),
    ],
)
def test_each_op_with_each_format(name, attrs):
    files = other_files()
    if name not in ("DecodeImage", "DecodeGif"):
        files = {label: data for label, data in files.items() if ("webp" in label) == (name == "DecodeWebP")}
    if "dtype" in attrs:
        del files["top-down bmp"]  # TensorFlow crashes
    check_all(lambda data: getattr(ops, name)(contents=data, **attrs), files)


def test_small_files_that_claim_huge_images():
    jpeg, gif, webp = JPEGS["grey"], saved(picture(), "GIF"), animation("WEBP", "RGBA")
    frame, image = jpeg.index(b"\xff\xc0") + 5, gif.index(b",\0\0\0\0") + 5
    for data in (
        png_file(picture(), 8, 2, size=(20000, 20000)),
        jpeg[:frame] + b"\x4e\x20" * 2 + jpeg[frame + 4 :],
        gif[:image] + b"\x20\x4e" * 2 + gif[image + 4 :],
        webp[:24] + b"\x20\x4e\0" * 2 + webp[30:],
    ):
        with pytest.raises(tfthaw.ExecutionError, match="claims"):
            Case(tf.io.decode_image, [string(data)], "static").tfthaw()


def test_what_cannot_be_matched_is_refused():
    check_refuses(tf.io.decode_jpeg, string(saved(picture(), "WEBP")), match="rank")
    deep = png_file(picture().astype(int), 16, 2, sRGB=b"\0")
    check_refuses(lambda data: tf.io.decode_png(data, 1), string(deep), match="gamma")
    check_refuses(
        lambda data: tf.io.decode_jpeg(data, acceptable_fraction=0.1), string(JPEGS["cut short"]), match="cut"
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_encode_jpeg(channels):
    def build(image, quality):
        return [
            tf.io.encode_jpeg(image),
            tf.io.encode_jpeg(image, quality=0, chroma_downsampling=False, density_unit="cm", x_density=7),
            tf.io.encode_jpeg(image, optimize_size=True, xmp_metadata="<x/>"),
            tf.io.encode_jpeg(image, progressive=True),
            ops.EncodeJpegVariableQuality(images=image, quality=quality),
        ]

    check(build, picture(channels=channels), np.int32(60))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 2), (9, 1, 3), (12, 10, 4), (90, 70, 3)])
def test_encode_png(shape):
    def build(image):
        deep = tf.cast(image, "uint16") * 200
        return [
            tf.io.encode_png(image),
            tf.io.encode_png(deep, 9),
            tf.io.encode_png(tf.stack([image, ~image]), 1),
        ]

    check(build, picture(*shape))
