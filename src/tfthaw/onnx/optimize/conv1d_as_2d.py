"""Keeps sequences as images of one row between convolutions.

TensorFlow wraps each one-dimensional convolution in an Unsqueeze and a Squeeze. The Squeeze is moved on until
it meets the next Unsqueeze, so that biases and activations join the convolution and transposes cancel.
"""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import constant_ints, expect, made_by
from tfthaw.onnx.optimize.layout import ELEMENTWISE, REDUCTIONS

_ROW_AXIS = ([1], [-3])  # of [batch, 1, steps, channels]
_COLUMN_AXIS = ([2], [-2])


def _image(value: Value | None) -> Value | None:
    """The value before its axis of one row was dropped, if it just was."""
    node = made_by(value, "Squeeze")
    if node is None or len(node.inputs) < 2 or constant_ints(node.inputs[1]) not in _ROW_AXIS:
        return None
    image = next(node.operands())
    return image if image.shape is not None and image.rank == 4 and image.dims[1] == 1 else None


def sink_squeeze(node: Node) -> Value | None:
    if node.op_type == "Squeeze" and not node.kernel:
        return _pooled_as_row(node)
    images = [_image(value) for value in node.inputs]
    if node.kernel or not any(image is not None for image in images):
        return None
    op_type, x, others = node.op_type, images[0], [*node.inputs[1:], None]
    if op_type in ELEMENTWISE or op_type == "Concat":
        return _on_all_inputs(node, images)
    expect(x is not None and op_type in ("Unsqueeze", "Pad", *REDUCTIONS))
    numbers = expect(constant_ints(others[0]))
    if op_type == "Unsqueeze" and numbers in _ROW_AXIS:
        return x
    if op_type == "Pad" and len(node.inputs) <= 3:
        pads = [numbers[0], 0, *numbers[1:4], 0, *numbers[4:]]
        return ox.squeeze(ox.emit("Pad", x, pads, *node.inputs[2:], **node.attrs), 1)
    if op_type in REDUCTIONS and numbers == [1]:
        result = ox.emit(op_type, x, [1, 2], **node.attrs)
        return ox.squeeze(result, 1) if node.attrs.get("keepdims", 1) else result
    return None


def _pooled_as_row(squeeze: Node) -> Value | None:
    """Keras pools a sequence as an image of one column."""
    to_last = expect(made_by(squeeze.inputs[0], "Transpose"))
    pool = expect(made_by(to_last.inputs[0], "MaxPool", "AveragePool"))
    to_first = expect(made_by(pool.inputs[0], "Transpose"))
    unsqueeze = expect(made_by(to_first.inputs[0], "Unsqueeze"))
    expect((to_first.attrs["perm"], to_last.attrs["perm"]) == ((0, 3, 1, 2), (0, 2, 3, 1)))
    expect(all(constant_ints([*node.inputs, None][1]) in _COLUMN_AXIS for node in (squeeze, unsqueeze)))
    expect(len(pool.outputs) == 1 and pool.outputs[0].dims[3] == 1)
    if (row := _image(unsqueeze.inputs[0])) is None:
        return None
    attrs = {  # each tuple has pairs of a height and a width
        name: [item[place ^ 1] for place in range(len(item))] if isinstance(item, tuple) else item
        for name, item in pool.attrs.items()
    }
    pooled = ox.emit(pool.op_type, ox.transpose(row, to_first.attrs["perm"]), **attrs)
    return ox.squeeze(ox.transpose(pooled, to_last.attrs["perm"]), 1)


def _on_all_inputs(node: Node, images: list[Value | None]) -> Value | None:
    (result,), inputs = node.outputs, []
    for value, image in zip(node.inputs, images, strict=True):
        if value is None or image is not None:
            inputs.append(image)
        elif value.is_constant and value.shape is not None and value.rank <= 3:
            inputs.append(ox.unsqueeze(value, 1) if value.rank == 3 else value)
        elif node.op_type == "Add" and value.shape is not None and value.shape == result.shape:  # a shortcut
            inputs.append(ox.unsqueeze(value, 1))
        else:
            return None
    expect(len(result.shape or ()) == 3)
    attrs = {"axis": (0, 2, 3)[node.attrs["axis"]]} if node.op_type == "Concat" else node.attrs
    return ox.squeeze(ox.emit(node.op_type, *inputs, **attrs), 1)
