"""Ops that read records: tf.Example and CSV."""

from typing import NamedTuple

from tfthaw.dtypes import Array


class StandIn(NamedTuple):
    """Fed in place of serialized examples: a tensor of their shape, whose every element is the columns."""

    tensor: Array
