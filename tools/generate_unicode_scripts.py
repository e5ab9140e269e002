"""Records the ICU script number of every code point, for the UnicodeScript op. Needs TensorFlow."""

import numpy as np
import tensorflow as tf

from tfthaw.ops.strings.unicode import LAST_CODE_POINT, SCRIPTS_FILE

# The first and last stand for all numbers that are no code point.
codes = np.array([-(2**31), *range(LAST_CODE_POINT + 2)], np.int32)
scripts = tf.strings.unicode_script(codes).numpy()
starts_range = np.diff(scripts, prepend=scripts[0] - 1) != 0
np.save(SCRIPTS_FILE, np.stack([codes[starts_range], scripts[starts_range]]))
