"""The versions of StableHLO's ops that tfthaw knows, with the names and types of their attributes.

Bytecode lists an op's attributes without names, in alphabetical order. An op that has none needs no row
for its first version.
"""

from typing import Any

import numpy as np

from tfthaw.errors import UnsupportedError
from tfthaw.formats.shapes import MAX_RANK
from tfthaw.formats.stablehlo.program import Foreign
from tfthaw.formats.wire import Damage

# A name's last character gives its type: "#" integer, "*" integers, "$" text, "?" truth, "%" float,
# "=" tensor, "@" dictionary, "&" list. An attribute without one is passed on unchecked.
_TYPES = {"#": int, "*": np.ndarray, "$": str, "?": bool, "%": float, "=": np.ndarray, "@": dict, "&": list}

_CONVOLUTION = (
    "batch_group_count# feature_group_count# input_batch_dimension# input_feature_dimension# "
    "input_spatial_dimensions* kernel_input_feature_dimension# kernel_output_feature_dimension# "
    "kernel_spatial_dimensions* lhs_dilation* output_batch_dimension# output_feature_dimension# "
    "output_spatial_dimensions* precision_config rhs_dilation* window_reversal* window_strides*"
)
_DOT = (
    "lhs_batching_dimensions* lhs_contracting_dimensions* precision_config rhs_batching_dimensions* "
    "rhs_contracting_dimensions*"
)
_DOT_ALGORITHM = (
    "accumulation_type allow_imprecise_accumulation lhs_component_count lhs_precision_type "
    "num_primitive_operations rhs_component_count rhs_precision_type"
)
_GATHER = "collapsed_slice_dims* index_vector_dim# indices_are_sorted? offset_dims* start_index_map*"
_GATHER_BATCHES = "operand_batching_dims* start_indices_batching_dims*"
_SCATTER = (
    "index_vector_dim# indices_are_sorted? inserted_window_dims* scatter_dims_to_operand_dims* "
    "unique_indices? update_window_dims*"
)
_CUSTOM_CALL = (
    "api_version backend_config call_target_name$ called_computations& has_side_effect? operand_layouts "
    "output_operand_aliases result_layouts"
)
_APPROXIMATED = (
    "cbrt cosine exponential exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tan tanh"
)
_ROWS = {
    " ".join(f"{name}_v2" for name in _APPROXIMATED.split()): "result_accuracy",
    "batch_norm_grad_v1 batch_norm_inference_v1 batch_norm_training_v1": "epsilon% feature_index#",
    "broadcast_v1": "broadcast_sizes*",
    "broadcast_in_dim_v1": "broadcast_dimensions*",
    "call_v1": "callee$",
    "cholesky_v1": "lower?",
    "compare_v1": "compare_type$ comparison_direction$",
    "composite_v1 composite_v2": "composite_attributes@ decomposition$ name$ version",
    "concatenate_v1 get_dimension_size_v1": "dimension#",
    "constant_v1": "value=",
    "convolution_v1 dynamic_conv_v1": f"{_CONVOLUTION} padding*",
    "custom_call_v1": _CUSTOM_CALL,
    "custom_call_v2": f"{_CUSTOM_CALL} result_tilings",
    "dot_v1": "precision_config",
    "dot_general_v1": _DOT,
    "dot_general_v2": f"{_DOT} {_DOT_ALGORITHM}",
    "dynamic_broadcast_in_dim_v1": (
        "broadcast_dimensions* known_expanding_dimensions known_nonexpanding_dimensions"
    ),
    "dynamic_conv_v2": _CONVOLUTION,
    "dynamic_gather_v1": _GATHER,
    "dynamic_gather_v2": f"{_GATHER} {_GATHER_BATCHES}",
    "dynamic_iota_v1 iota_v1": "iota_dimension#",
    "dynamic_slice_v1": "slice_sizes*",
    "fft_v1": "fft_length* fft_type$",
    "func_v1": "arg_attrs function_type res_attrs sym_name$ sym_visibility",
    "gather_v1": f"{_GATHER} slice_sizes*",
    "gather_v2": f"{_GATHER} {_GATHER_BATCHES} slice_sizes*",
    "get_tuple_element_v1": "index#",
    "map_v1 reduce_v1 reverse_v1": "dimensions*",
    "pad_v1": "edge_padding_high* edge_padding_low* interior_padding*",
    "reduce_precision_v1": "exponent_bits# mantissa_bits#",
    "reduce_window_v1": "base_dilations* padding* window_dilations* window_dimensions* window_strides*",
    "rng_bit_generator_v1": "rng_algorithm$",
    "scatter_v1": _SCATTER,
    "scatter_v2": f"{_SCATTER} input_batching_dims* scatter_indices_batching_dims*",
    "select_and_scatter_v1": "padding* window_dimensions* window_strides*",
    "slice_v1": "limit_indices* start_indices* strides*",
    "sort_v1": "dimension# is_stable?",
    "transpose_v1": "permutation*",
    "triangular_solve_v1": "left_side? lower? transpose_a$ unit_diagonal?",
}
ATTRIBUTES = {
    op: dict(sorted((name[:-1], name[-1]) if name[-1] in _TYPES else (name, "") for name in row.split()))
    for ops, row in _ROWS.items()
    for op in ops.split()
}


def checked_attributes(op: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """With axes, sizes and pairs of paddings as flat lists."""
    result = dict(attrs)
    for name, mark in ATTRIBUTES[op].items():
        found = attrs.get(name)
        if mark and isinstance(found, Foreign):
            raise UnsupportedError(f"the {name} of its {op} is of an unknown kind: {found.name}")
        if mark and not isinstance(found, _TYPES[mark]):
            raise Damage(f"its {op} lacks a proper {name}")
        if mark == "*":
            if attrs[name].size > 2 * MAX_RANK or attrs[name].dtype.kind not in "iub":
                raise Damage(f"the {name} of its {op} is no list of axes or sizes")
            result[name] = attrs[name].reshape(-1).tolist()
    return result
