"""Many random and odd texts, beside tensorflow-text itself."""

import random

import numpy as np
import pytest
from support.oracle import assert_same
from support.text_cases import CASES, Comparison, odd_text

pytestmark = pytest.mark.slow


def compare(name, batches):
    comparison = Comparison(name)
    function = comparison.case.compile()
    for inputs in batches(comparison.draw):
        wanted = comparison.run(inputs)
        for position, pair in enumerate(zip(function(comparison.case.feeds).values(), wanted, strict=True)):
            assert_same(*pair, label=f"output {position}")


@pytest.mark.parametrize("name", CASES)
def test_random_inputs(name):
    def batches(draw):
        """None is tiny, since some of the library's kernels crash on a batch without tokens."""
        dice = random.Random(1)
        for count in [20] * 5 + [2000]:
            inputs = draw(dice, count)
            yield inputs
        if len(inputs) == 1:  # ASCII has shortcuts of its own
            yield [np.array([text for text in inputs[0] if text.isascii()] + [b"a b"], object)]

    compare(name, batches)


@pytest.mark.parametrize(
    ("name", "around"),
    [
        ("case_fold", "{}"),
        ("normalize NFC", "a{}\u0323"),
        ("normalize NFKD", "\u0301{}\u0316"),
        ("bert lower", "a{}a"),
        ("fast_normalizer lower", "{}"),
        ("fast_wordpiece text", "a{}a"),
        ("scripts dropped", "a{}1"),
        ("sentences", "a{0}{0}a!{0})"),
    ],
)
def test_every_assigned_plane(name, around):
    codes = [
        *range(1, 0xD800),
        *range(0xE000, 0x20100),
        *range(0x2A600, 0x32400, 7),
        *range(0xE0000, 0xE0200),
    ]
    texts = np.array([around.format(chr(code)).encode() for code in codes], object)
    compare(name, lambda _: [[texts]])


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("fast_sentencepiece")])
def test_long_texts_whose_totals_round_coarsely(name):
    dice = random.Random(2)
    texts = [b" ".join(odd_text(dice) for _ in range(count)) for count in (10, 100, 300, 1000, 3000)]
    compare(name, lambda _: [[np.array(texts, object)]])
