"""The architectures of keras.applications, with random weights."""

import numpy as np
import pytest
from support.keras_models import GENERATIONS, compare_export, perturb, seeded_keras
from support.oracle import sample

# One of each family. The other members repeat the same blocks more often.
FAMILIES = (
    *(
        "ConvNeXtTiny",
        "DenseNet121",
        "EfficientNetB0",
        "EfficientNetV2B0",
        "InceptionResNetV2",
        "InceptionV3",
    ),
    *("MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50", "ResNet50V2", "VGG16"),
    *("Xception", "RegNetY002", "ResNetRS50"),
)
SIZE = 96


@pytest.mark.slow
@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_application(family, generation, tmp_path):
    keras = seeded_keras(generation)
    if not hasattr(keras.applications, family):
        pytest.skip(f"{generation} has no {family}")
    size = SIZE if family == "NASNetMobile" else None  # its layers depend on the size
    image = keras.Input((size, size, 3), name="image")
    body = getattr(keras.applications, family)(weights=None, include_top=False, input_tensor=image)
    model = keras.Model(image, body.output)
    perturb(model)
    # With statistics that fit the data, the image still matters after a hundred layers.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    # Inception would end in one pixel, and statistics of four numbers magnify rounding in TensorFlow too.
    side = 299 if family.startswith("Inception") else SIZE
    images = 128 + 30 * sample("float32", 4, side, side, 3)
    model(images, training=True)
    features = np.asarray(model(images))
    assert np.ptp(features, axis=0).max() > 1e-3 * np.abs(features).max()
    compare_export(model, tmp_path, [{"image": images[:2]}], tolerance=2e-3)
