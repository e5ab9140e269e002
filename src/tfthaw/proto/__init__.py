"""TensorFlow's protobuf messages under TensorFlow's names, each with a builder.

>>> from tfthaw.proto import VariableDef
>>> VariableDef.new_builder().set_variable_name("w:0").build().variable_name
'w:0'
"""

from tfthaw.proto.messages import *  # noqa: F403
from tfthaw.proto.pool import POOL as POOL
