"""Every family of layers, against the Keras that saved it."""

from functools import lru_cache

import pytest
from support import keras_families as layers
from support import keras_functions as functions
from support import keras_preprocessing as preprocessing
from support.keras_sweeps import Sweep

SLOW, QUICK, THOROUGH = "slow", "quick in its first format", "quick in all forms"
# How each family is tested with Keras 3 and with tf_keras. Keras takes seconds to build the slow ones.
FAMILIES = {
    layers.core: (THOROUGH, THOROUGH),
    layers.parts_of_applications: (THOROUGH, THOROUGH),
    layers.activations: (QUICK, QUICK),
    layers.convolutions: (THOROUGH, SLOW),
    layers.dilated_transposed: (SLOW, SLOW),
    layers.locally_connected: (None, QUICK),
    layers.pooling_and_reshaping: (QUICK, SLOW),
    layers.channels_first: (SLOW, SLOW),
    layers.normalization: (QUICK, QUICK),
    layers.merging: (QUICK, QUICK),
    layers.masks: (QUICK, SLOW),
    layers.recurrent: (SLOW, SLOW),
    layers.masked_recurrent: (QUICK, SLOW),
    layers.stateful: (THOROUGH, SLOW),
    layers.convolutional_recurrent: (SLOW, SLOW),
    layers.attention: (QUICK, SLOW),
    layers.images: (QUICK, SLOW),
    layers.images_in_keras_3: (SLOW, None),
    layers.audio: (QUICK, None),
    layers.policies: (SLOW, SLOW),
    layers.nesting: (THOROUGH, SLOW),
    layers.sharing_between_models: (THOROUGH, THOROUGH),
    layers.in_training: (QUICK, QUICK),
    preprocessing.categories: (QUICK, QUICK),
    preprocessing.given_vocabularies: (QUICK, SLOW),
    preprocessing.adapted_vocabularies: (QUICK, SLOW),
    functions.keras_ops: (QUICK, None),
    functions.tensorflow_ops: (None, QUICK),
}
swept = lru_cache(Sweep)


def cases(*quick):
    marks = {pace: () if pace in quick else pytest.mark.slow for pace in (SLOW, QUICK, THOROUGH)}
    return pytest.mark.parametrize(
        ("generation", "family"),
        [
            pytest.param(generation, family, id=f"{generation}-{family.__name__}", marks=marks[pace])
            for family, paces in FAMILIES.items()
            for generation, pace in zip(("keras", "tf_keras"), paces, strict=True)
            if pace
        ],
    )


@cases(QUICK, THOROUGH)
def test_first_format(generation, family, tmp_path):
    sweep = swept(generation, family)
    sweep.compare(sweep.load(tmp_path, sweep.formats[0]).compile())


@cases(THOROUGH)
def test_other_formats_and_conversions(generation, family, tmp_path):
    sweep = swept(generation, family)
    for form in sweep.formats[1:]:
        sweep.compare(sweep.load(tmp_path, form).compile())
    model = sweep.load(tmp_path, sweep.formats[0])
    sweep.compare_saved_model(model, tmp_path)
    if sweep.can_export:
        sweep.compare_onnx(model, tmp_path)
