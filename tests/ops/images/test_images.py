import itertools

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, Case, assert_same, check, check_rejects, sample

import tfthaw

ops = tf.raw_ops
FLAGS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")


def resized(images, size):
    resizes = (ops.ResizeBilinear, ops.ResizeNearestNeighbor, ops.ResizeBicubic)
    return [
        *(resize(images=images, size=size, **flags) for resize in resizes for flags in FLAGS),
        *(ops.ResizeArea(images=images, size=size, **flags) for flags in FLAGS[:2]),
    ]


@pytest.mark.parametrize("size", [(1, 1), (3, 17), (6, 7), (12, 21), (6, 2)])
@pytest.mark.parametrize("channels", [3, 8])
def test_resize(size, channels):
    images = sample("float32", 2, 6, 7, channels)
    check(lambda x: resized(x, size), images, export=size == (3, 17))
    check(resized, images, np.int32(size), shapes=["dynamic"], export=size == (3, 17))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float16", "float64"])
def test_resize_dtypes(dtype):
    check(resized, sample(dtype, 1, 4, 5, 2), np.int32([7, 3]), shapes=SHAPES[1:])


def test_resize_of_no_images_or_one_pixel():
    check(lambda x: resized(x, [3, 4]), sample("float32", 0, 2, 3, 5))
    check(lambda x: resized(x, [3, 4]), sample("float32", 1, 1, 1, 1))


def test_nearest_picks_tensorflows_pixel_for_every_pair_of_sizes():
    def build(images, size):
        return [ops.ResizeNearestNeighbor(images=images, size=size, **flags) for flags in FLAGS]

    case = Case(build, [sample("float32", 1, 1, 1, 1), np.int32([1, 1])], "dynamic")
    function = case.compile()
    with tf.compat.v1.Session(graph=case.graph) as session:
        for old, new in itertools.product(range(1, 50), range(1, 100, 2)):
            images = np.arange(old * old, dtype=np.float32).reshape(1, old, old, 1)
            feeds = dict(zip(case.feeds, (images, np.int32([new, new + 1])), strict=True))
            for got, want in zip(function(feeds).values(), session.run(case.outputs, feeds), strict=True):
                assert np.array_equal(got, want), (old, new)


def test_resize_rejections():
    for resize in (ops.ResizeBilinear, ops.ResizeNearestNeighbor, ops.ResizeArea):
        for shape, size in [((1, 2, 2, 1), [0, 2]), ((1, 2, 2, 1), [2, -1]), ((1, 0, 2, 1), [2, 2])]:
            check_rejects(
                lambda x, s, f=resize: f(images=x, size=s), sample("float32", *shape), np.int32(size)
            )


def test_fused_resize():
    def build(x, filters):
        return ops.FusedResizeAndPadConv2D(
            input=x,
            size=[7, 5],
            paddings=[[0, 0], [1, 2], [1, 0], [0, 0]],
            filter=filters,
            mode="REFLECT",
            strides=[1, 1, 1, 1],
            padding="VALID",
        )

    check(build, sample("float32", 1, 4, 4, 2), sample("float32", 2, 2, 2, 3))


@pytest.mark.parametrize(("scale", "shift"), [([0.4, 1.7], [0, 0]), ([2, 0.25], [1.5, -0.7])])
def test_scale_and_translate(scale, shift):
    def build(images, scale, shift):
        return [
            ops.ScaleAndTranslate(
                images=images, size=[5, 8], scale=scale, translation=shift, kernel_type=kind, antialias=smooth
            )
            for kind in FILTERS
            for smooth in (False, True)
        ]

    check(build, sample("float32", 2, 11, 9, 2), np.float32(scale), np.float32(shift), shapes=["dynamic"])


def test_antialiased_resize_exports():
    check(lambda x: tf.image.resize(x, [4, 5], antialias=True), sample("uint8", 1, 13, 9, 3), export=True)


def crops(images, boxes, indices, size):
    return [
        tf.image.crop_and_resize(images, boxes, indices, size, way, -3.5) for way in ("bilinear", "nearest")
    ]


@pytest.mark.parametrize(("dtype", "size"), [("float32", [4, 5]), ("uint8", [1, 3]), ("float64", [9, 1])])
def test_crop_and_resize(dtype, size):
    boxes = np.float32(
        [[0, 0, 1, 1], [1, 0.9, 0.1, 0], [-0.3, 0.2, 0.5, 1.4], [0.5, 0.5, 0.5, 0.5], [0, 0, 9e9, 1]]
    )
    images = sample(dtype, 2, 7, 6, 3)
    check(lambda *inputs: crops(*inputs, size), images, boxes, np.int32([0, 1, 1, 0, 1]), export=True)
    check(crops, images, boxes, np.int32([0, 1, 1, 0, 1]), np.int32(size), shapes=["dynamic"])
    check(lambda *inputs: crops(*inputs, size), images, boxes[:0], np.int32([]))


@pytest.mark.parametrize("slopes", [[0.25, -2, 1], [0, 0.5, 0.5], [3, 0.5, -1], [np.inf, 1, 1]])
def test_prelu_as_detectors_spell_it(slopes):
    x = np.float32([np.nan, np.inf, -np.inf, 0, -2, 3])[:, None].repeat(3, 1)
    check(lambda x: tf.compat.v1.where(x > 0, x, x * np.float32(slopes)), x, export=True)


def test_crop_rejections():
    images, size = sample("float32", 2, 7, 6, 3), np.int32([2, 2])
    for index in (-1, 2):
        check_rejects(crops, images, np.float32([[0, 0, 1, 1]]), np.int32([index]), size, match="box index")
    check_rejects(crops, images, np.float32([[0, np.nan, 1, 1]]), np.int32([0]), size, match="not finite")


@pytest.mark.parametrize(("dtype", "count"), [("float32", 2), ("float32", 1), ("uint8", 2)])
def test_projective_transform(dtype, count):
    def build(images, transforms):
        common = {"images": images, "transforms": transforms, "output_shape": [9, 8]}
        return [
            ops.ImageProjectiveTransformV2(**common, interpolation="BILINEAR"),
            *(
                ops.ImageProjectiveTransformV3(**common, fill_value=7.0, interpolation=way, fill_mode=mode)
                for way in ("NEAREST", "BILINEAR")
                for mode in ("REFLECT", "WRAP", "CONSTANT", "NEAREST")
            ),
        ]

    transforms = np.float32([[2.5, -1.25, -6.5, 0.75, 3, -11, 0, 0], [1, 0.5, 0, 0, 1, -2, -0.25, 0]])
    check(build, sample(dtype, 2, 5, 6, 2), transforms[:count], shapes=["dynamic"], export=count == 1)


def test_glimpses():
    def build(images, offsets):
        return [
            extract(
                input=images,
                size=size,
                offsets=offsets,
                centered=c,
                normalized=n,
                uniform_noise=False,
                noise="zero",
            )
            for extract in (ops.ExtractGlimpse, ops.ExtractGlimpseV2)
            for c, n in itertools.product((False, True), repeat=2)
            for size in ([3, 4], [9, 2])
        ]

    check(build, sample("float32", 4, 7, 8, 2), np.float32([[0, 0], [0.4, -0.7], [3, 5], [-20, 1]]))


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_glimpse_noise_stays_within_the_images_range(noise):
    images = sample("float32", 1, 4, 4, 1)
    case = Case(lambda x: tf.image.extract_glimpse(x, [9, 9], [[0.0, 0.0]], noise=noise), [images], "static")
    (glimpse,) = case.tfthaw()
    assert images.min() <= glimpse.min() < glimpse.max() <= images.max()
    assert len(np.unique(glimpse)) > 40


def test_colour():
    def build(x):
        return [
            ops.RGBToHSV(images=x),
            ops.HSVToRGB(images=x),
            *(ops.AdjustHue(images=x, delta=delta) for delta in (0.0, 0.3, -0.9)),
            *(ops.AdjustSaturation(images=x, scale=scale) for scale in (0.0, 0.5, 3.0)),
            ops.AdjustContrastv2(images=x, contrast_factor=1.7),
        ]

    for images in (sample("float32", 2, 4, 5, 3), np.float32(sample("uint8", 9, 9, 3) % 3) / 2):
        check(build, images, shapes=SHAPES, export=True)
    check(build, sample("float32", 0, 2, 2, 3))
    check(lambda x: [ops.RGBToHSV(images=x), ops.HSVToRGB(images=x)], sample("float64", 7, 3))
    check_rejects(lambda x: ops.RGBToHSV(images=x), sample("float32", 2, 4))


def test_old_contrast():
    def build(x):
        limits = tf.constant(-1.0, name="low"), tf.constant(2.0, name="high")
        return ops.AdjustContrastv2(images=x, contrast_factor=2.0), *limits

    def rename(node):
        if node.op == "AdjustContrastv2":
            node.op = "AdjustContrast"
            node.input.extend(["low", "high"])

    case = Case(build, [sample("float32", 2, 3, 4, 2)], "static")
    want = np.clip(*case.tensorflow())
    assert_same(case.as_written_by(1, rename).tfthaw()[0], want)


@pytest.mark.parametrize("depth", [1, 3, 4])
def test_outlines(depth):
    def build(images, boxes, colours):
        return [
            ops.DrawBoundingBoxes(images=images, boxes=boxes),
            *(ops.DrawBoundingBoxesV2(images=images, boxes=boxes, colors=c) for c in (colours, colours[:0])),
        ]

    boxes = sample("float32", 2, 12, 4) / 8 + np.float32([0.3, 0.3, 0.7, 0.7])
    check(build, sample("float32", 2, 15, 17, depth), boxes, sample("float32", 3, 4), export=depth == 3)


def boxes_on_a_grid(*shape, seed=0):
    """Whole coordinates make overlaps that equal the thresholds. Some boxes are flipped or flat."""
    return np.random.default_rng(seed).integers(0, 5, (*shape, 4)).astype(np.float32)


@pytest.mark.parametrize(
    ("dtype", "count"), [("float32", 60), ("float16", 60), ("float32", 0), ("float32", 1)]
)
@pytest.mark.parametrize("limit", [0, 1 / 3, 0.5])
def test_suppression(dtype, count, limit):
    def build(boxes, scores, most, limit):
        given = {"boxes": boxes, "scores": scores, "max_output_size": most, "iou_threshold": limit}
        least = {"score_threshold": tf.constant(-2, dtype)}
        results = [ops.NonMaxSuppressionV2(**given), ops.NonMaxSuppressionV3(**given, **least)]
        for pads in (False, True):
            results += ops.NonMaxSuppressionV4(**given, **least, pad_to_max_output_size=pads)
            zero = tf.constant(0, dtype)
            results += ops.NonMaxSuppressionV5(
                **given, **least, soft_nms_sigma=zero, pad_to_max_output_size=pads
            )
        if dtype == "float32":
            results.append(ops.NonMaxSuppression(**{**given, "iou_threshold": 0.25}))
        return results

    boxes, scores = boxes_on_a_grid(count).astype(dtype), sample("int32", count).astype(dtype)
    scores[5:8] = [np.nan, np.inf, -np.inf][: len(scores[5:8])]
    check(build, boxes, scores, np.int32(40), np.array(limit, dtype), shapes=["dynamic"], export=limit == 0.5)


@pytest.mark.parametrize(("least", "sigma"), [(0.1, 0.5), (-np.inf, 0.2), (-1.0, 0)])
def test_soft_suppression(least, sigma):
    def build(boxes, scores, sigma):
        return tf.image.non_max_suppression_with_scores(boxes, scores, 35, 0.4, least, sigma)

    check(build, sample("float32", 40, 4), sample("float32", 40), np.float32(sigma), export=True)


def test_suppression_by_overlaps():
    def build(overlaps, scores):
        return tf.image.non_max_suppression_overlaps(overlaps, scores, 9, 6.0, -5.0)

    check(build, *(sample("int32", *shape).astype("float32") for shape in ((30, 30), (30,))), export=True)


@pytest.mark.parametrize(("sets", "count"), [(1, 25), (3, 25), (1, 2)])
def test_combined_suppression(sets, count):
    def build(boxes, scores):
        return [
            tf.image.combined_non_max_suppression(boxes, scores, 4, total, 0.3, least, pads, clips)
            for total, least, pads, clips in [
                (7, 0.0, False, True),
                (20, 1.5, True, False),
                (15, 99.0, False, False),
            ]
        ]

    check(build, sample("float32", 3, count, sets, 4), sample("float32", 3, count, 3), export=True)


@pytest.mark.parametrize("side", [0.02, 0.3, 5], ids=["apart", "touching", "heaped"])
@pytest.mark.parametrize("sets", [1, 4])
def test_combined_suppression_among_many_boxes(side, sets):
    """The best scores give enough picks only where the boxes lie apart."""

    def build(boxes, scores):
        limits = [(50, 10, -np.inf), (2, 7, 0.1), (50, 20, 0.99), (3, 13, 0.0)]
        return [tf.image.combined_non_max_suppression(boxes, scores, *n, 0.2, least) for *n, least in limits]

    rng = np.random.default_rng(0)
    corners, scores = rng.random((2, 400, sets, 2), "float32"), rng.random((2, 400, 4), "float32")
    boxes = np.concatenate([corners, corners + side], -1)
    check(build, boxes, scores, export=True)
    scores[1] /= 2
    scores[0, 0, 0] = np.nan
    check(build, boxes, scores, shapes=["dynamic"])


@pytest.mark.parametrize(("images", "count"), [(0, 5), (2, 0)])
def test_combined_suppression_of_nothing(images, count):
    boxes, scores = sample("float32", images, count, 1, 4), sample("float32", images, count, 3)
    check(lambda *x: tf.image.combined_non_max_suppression(*x, 4, 6), boxes, scores, export=True)


def test_a_pick_that_is_not_finite_is_an_error():
    boxes = np.float32([[0, 0, 1, 1], [0, 0, np.nan, 1]])
    case = Case(tf.image.non_max_suppression, [boxes, np.float32([2, 1]), np.int32(2)], "static")
    with pytest.raises(tfthaw.ExecutionError, match="not finite"):
        case.tfthaw()


def test_suppression_rejections():
    boxes, scores = boxes_on_a_grid(3), sample("float32", 3)
    check_rejects(tf.image.non_max_suppression, boxes, scores[:2], np.int32(2))
    check_rejects(tf.image.non_max_suppression, boxes, scores, np.int32(-1))
    check_rejects(tf.image.non_max_suppression, boxes, scores, np.int32(2), np.float32(1.5))
