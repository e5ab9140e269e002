import pytest
from support.serving import client


@pytest.fixture(scope="session")
def half_plus_two(tmp_path_factory):
    """A base path with version 123 of a model like the one that TensorFlow Serving is tested on."""
    import tensorflow as tf

    v1, base = tf.compat.v1, tmp_path_factory.mktemp("half_plus_two")
    with v1.Graph().as_default(), v1.Session() as session:
        examples = v1.placeholder(tf.string, name="tf_example")
        features = {
            "x": tf.io.FixedLenFeature([1], tf.float32),
            "c": tf.io.FixedLenFeature([1], tf.float32, 2.0),
        }
        parsed = tf.io.parse_example(examples, features)
        x = tf.identity(parsed["x"], name="x")
        x.set_shape([None, 1])
        half = v1.Variable(0.5)
        y = tf.add(half * x, 2.0, name="y")
        with_c = half * x + parsed["c"]
        labels = tf.tile([["low", "high"]], [tf.shape(x)[0], 1])

        def signature(method, inputs, outputs):
            infos = [
                {k: v1.saved_model.build_tensor_info(t) for k, t in side.items()}
                for side in (inputs, outputs)
            ]
            return v1.saved_model.build_signature_def(*infos, f"tensorflow/serving/{method}")

        signatures = {
            "serving_default": signature("predict", {"x": x}, {"y": y}),
            "regress_x_to_y": signature("regress", {"inputs": examples}, {"outputs": y}),
            "regress_with_c": signature("regress", {"inputs": examples}, {"outputs": with_c}),
            "regress_floats": signature("regress", {"inputs": x}, {"outputs": y}),
            "regress_wide": signature("regress", {"inputs": examples}, {"outputs": tf.concat([y, y], 1)}),
            "classify_x_to_y": signature("classify", {"inputs": examples}, {"scores": y}),
            "classify_named": signature(
                "classify", {"inputs": examples}, {"classes": labels, "scores": tf.concat([x, y], 1)}
            ),
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(base / "00000123"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return base


ECHOED = [
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "int8",
    "uint8",
    "int32",
    "int64",
    "uint64",
    "bool",
    "string",
]


@pytest.fixture(scope="session")
def assorted(tmp_path_factory):
    """A TF2 SavedModel with a signature for each kind of input, output and behaviour."""
    import tensorflow as tf

    module = tf.Module()
    module.count = tf.Variable(0)
    module.table = tf.Variable([10.0, 20.0, 30.0])

    def spin(n, text=False):
        def step(i, x):
            return i + 1, tf.strings.to_number(tf.as_string(x)) if text else tf.sin(x)

        return {"x": tf.while_loop(lambda i, _: i < n, step, (tf.constant(0, tf.int64), 1.0))[1]}

    def traced(function, **specs):
        named = {
            k: tf.TensorSpec(*spec, name=k) if isinstance(spec, tuple) else spec for k, spec in specs.items()
        }
        return tf.function(function, autograph=False).get_concrete_function(**named)

    def pair(a, b):
        return {"sum": a + tf.cast(b, tf.float32), "b": b}

    def with_default(x, scale=tf.constant(3.0)):  # noqa: B008
        return {"y": x * scale}

    floats = ([None], tf.float32)
    signatures = {
        name: traced(lambda x: {"y": x}, x=(None, tf.as_dtype(name))) for name in [*ECHOED, "complex64"]
    }
    signatures |= {
        "serving_default": traced(lambda x: {"y": x @ tf.ones([2, 3])}, x=([None, 2], tf.float32)),
        "pair": traced(pair, a=([None, None], tf.float32), b=([None, None], tf.int32)),
        "text": traced(lambda s: {"s_bytes": s, "length": tf.strings.length(s)}, s=([None], tf.string)),
        "total": traced(lambda x: {"total": tf.reduce_sum(x)}, x=floats),
        "lookup": traced(
            lambda i: {"value": tf.gather(module.table, i), "next": i + 1}, i=([None], tf.int32)
        ),
        "rows": traced(lambda x: {"rows": tf.fill(tf.shape(x), tf.shape(x)[0]), "x": x}, x=floats),
        "add": traced(lambda n: {"count": module.count.assign_add(n)}, n=([], tf.int32)),
        "read": traced(lambda: {"count": module.count.read_value()}),
        "spin": traced(spin, n=([], tf.int64)),
        "spin_on_host": traced(lambda n: spin(n, text=True), n=([], tf.int64)),
        "range": traced(lambda n: {"y": tf.range(n)}, n=([], tf.int32)),
        "python": traced(
            lambda x: {
                "y": tf.raw_ops.PyFuncStateless(input=[x], token="t", Tout=[tf.float32])[0],
                "x": x + 1,
            },
            x=floats,
        ),
        "with_default": tf.function(with_default, input_signature=[tf.TensorSpec([None]), tf.TensorSpec([])]),
        "ragged": traced(lambda s: {"words": tf.strings.split(s)}, s=([None], tf.string)),
    }
    folder = tmp_path_factory.mktemp("assorted") / "1"
    tf.saved_model.save(module, str(folder), signatures)
    return folder


@pytest.fixture(scope="module")
def halves(half_plus_two):
    with client(model_base_path=half_plus_two) as call:
        yield call


@pytest.fixture(scope="module")
def mixed(assorted):
    with client(assorted, allow_state=True) as call:
        yield call
