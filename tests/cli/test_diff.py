import json

import numpy as np
import pytest
from support.cli import tfthaw
from support.tiny_models import write_checkpoint


@pytest.fixture
def pair(tmp_path):
    a = {"b": np.zeros(2), "nan": np.zeros(1), "old": np.zeros(1), "w": np.zeros(2)}
    b = {"b": np.zeros(3), "nan": np.full(1, np.nan), "w": np.array([0, 0.25])}
    return write_checkpoint(tmp_path / "a", a), write_checkpoint(tmp_path / "b", b)


def test_exit_status_is_that_of_diff(pair, tmp_path):
    same = tfthaw("diff", pair[0], pair[0])
    assert (same.exit_code, same.output) == (0, "")
    assert tfthaw("diff", *pair).exit_code == 1
    assert tfthaw("diff", pair[0], tmp_path / "typo").exit_code == 2
    (tmp_path / "b.data-00000-of-00001").write_bytes(b"")
    assert tfthaw("diff", *pair).exit_code == 2


def test_text(pair):
    assert tfthaw("diff", *pair).stdout.splitlines() == [
        "Tensors: 1 reshaped, 2 changed, 1 removed",
        "  ~ b    float64[2] -> float64[3]",
        "  ~ nan  float64[1], 1 of 1 differ, largest difference nan",
        "  - old  float64[1]",
        "  ~ w    float64[2], 1 of 2 differ, largest difference 0.25",
    ]


def test_json_is_strict(pair):
    changes = json.loads(tfthaw("diff", *pair, "--json").stdout, parse_constant=pytest.fail)
    assert [change["largest_difference"] for change in changes] == [None, "nan", None, 0.25]
