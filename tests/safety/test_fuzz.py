"""Each fuzz target on a few hundred seeded mutations, without atheris."""

import random

import pytest

from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_gives_a_result_or_a_tfthaw_error(tmp_path, name):
    target, dice = TARGETS[name], random.Random(0)
    seeds = target.seeds(tmp_path)
    assert all(target.accepts(seed, tmp_path) for seed in seeds)
    count = 200 if target.is_structured else 600
    accepted = [target.accepts(target.mutate(dice.choice(seeds), dice), tmp_path) for _ in range(count)]
    assert not all(accepted)
