"""The update steps of the common optimizers, for signatures that train."""

from tfthaw.graph.variables import Variable
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import sqrt
from tfthaw.ops.common.indices import require_shape
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.registry import op
from tfthaw.ops.state.variables import LOCKING, read, write


def _both(name: str) -> tuple[str, str]:
    return f"Apply{name}", f"ResourceApply{name}"


def _begin(context: Context, handles: list[Value], gradient: Value, *scalars: Value) -> list[Value]:
    """The values of the variable and its slots, and then the gradient, all checked to be of one shape."""
    for scalar in scalars:
        require_rank(scalar, "hyperparameter", 0)
    for handle in handles:
        context.scope.note_use(resolve(handle, Variable), writes=True)
    weights, *others = (read(handle, context) for handle in handles)
    return [weights, *(require_shape(other, "update", ox.shape_of(weights)) for other in (*others, gradient))]


def _finish(context: Context, handles: list[Value], *values: Value) -> Value | None:
    results = [write(handle, value, context) for handle, value in zip(handles, values, strict=True)]
    return results[0]


@op(*_both("GradientDescent"), ignore=LOCKING)
def gradient_descent(variable: Value, rate: Value, gradient: Value, *, context: Context) -> Value | None:
    weights, gradient = _begin(context, [variable], gradient, rate)
    return _finish(context, [variable], weights - gradient * rate)


@op(*_both("Momentum"), "ResourceApplyKerasMomentum", ignore=LOCKING)
def momentum(
    variable: Value,
    slot: Value,
    rate: Value,
    gradient: Value,
    decay: Value,
    *,
    use_nesterov: bool,
    context: Context,
) -> Value | None:
    weights, velocity, gradient = _begin(context, [variable, slot], gradient, rate, decay)
    is_keras = "Keras" in context.op  # which keeps the learning rate inside the velocity
    push = gradient * -rate if is_keras else gradient
    velocity = velocity * decay + push
    step = push + velocity * decay if use_nesterov else velocity
    return _finish(context, [variable, slot], weights + step if is_keras else weights - step * rate, velocity)


@op(*_both("Adam"), ignore=LOCKING)
def adam(
    variable: Value,
    first_slot: Value,
    second_slot: Value,
    beta1_power: Value,
    beta2_power: Value,
    rate: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
    gradient: Value,
    *,
    use_nesterov: bool,
    context: Context,
) -> Value | None:
    handles, scalars = (
        [variable, first_slot, second_slot],
        (beta1_power, beta2_power, rate, beta1, beta2, epsilon),
    )
    weights, mean, square, gradient = _begin(context, handles, gradient, *scalars)
    mean = mean + (gradient - mean) * (1 - beta1)
    square = square + (gradient * gradient - square) * (1 - beta2)
    direction = gradient * (1 - beta1) + beta1 * mean if use_nesterov else mean
    step = direction * (rate * sqrt(1 - beta2_power) / (1 - beta1_power)) / (sqrt(square) + epsilon)
    return _finish(context, handles, weights - step, mean, square)


@op(*_both("Adagrad"), *_both("AdagradV2"), ignore=LOCKING)
def adagrad(
    variable: Value, slot: Value, rate: Value, *rest: Value, update_slots: bool, context: Context
) -> Value | None:
    *epsilon, gradient = rest  # the first version has no epsilon
    weights, total, gradient = _begin(context, [variable, slot], gradient, rate, *epsilon)
    if update_slots:
        total = total + gradient * gradient
    step = gradient * rate / sum(epsilon, sqrt(total))
    return _finish(context, [variable, slot], weights - step, total)


@op(*_both("RMSProp"), ignore=LOCKING)
def rms_prop(
    variable: Value,
    square_slot: Value,
    velocity_slot: Value,
    rate: Value,
    rho: Value,
    decay: Value,
    epsilon: Value,
    gradient: Value,
    *,
    context: Context,
) -> Value | None:
    handles = [variable, square_slot, velocity_slot]
    weights, square, velocity, gradient = _begin(context, handles, gradient, rate, rho, decay, epsilon)
    square = square + (gradient * gradient - square) * (1 - rho)
    velocity = velocity * decay + gradient * rate / sqrt(square + epsilon)
    return _finish(context, handles, weights - velocity, square, velocity)
