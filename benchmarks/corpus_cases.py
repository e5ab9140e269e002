"""A corpus case, and the ways to run it: python benchmarks/corpus_cases.py LOADER CASE_FOLDER

As a command, it prints a line as soon as the first prediction is there.
"""

import json
import sys
from pathlib import Path

import numpy as np


class Case:
    """A folder with case.json, a model and recorded runs. The first run that has inputs stands for it."""

    def __init__(self, folder):
        facts = json.loads((folder / "case.json").read_text())
        run = next((run for run in facts["runs"] if run["inputs"]), facts["runs"][0])
        self.folder, self.kind, self.path = folder, facts["kind"], str(folder / facts["path"])
        self.signature, self.tags, self.outputs = run["signature"], run["tags"], run["outputs"]
        with np.load(folder / run["data"]) as archive:
            self.feeds = {name: stored_array(archive, f"in{i}") for i, name in enumerate(run["inputs"])}


def stored_array(archive, key):
    if key in archive:
        return archive[key]
    data, lengths = archive[f"{key}.bytes"].tobytes(), archive[f"{key}.lengths"]
    strings = [data[end - length : end] for end, length in zip(np.cumsum(lengths), lengths, strict=True)]
    return np.array(strings, object).reshape(archive[f"{key}.shape"])


def tfthaw(case):
    import tfthaw

    model = tfthaw.load(case.path, tags=case.tags)
    if case.signature:
        return model.compile(case.signature)
    return model.compile(inputs=list(case.feeds), outputs=case.outputs)


def tf2_loader(case):
    import tensorflow as tf

    model = tf.saved_model.load(case.path, tags=case.tags)
    function = model.signatures[case.signature]

    def predict(feeds, keep_alive=model):
        results = function(**{key: tf.constant(array) for key, array in feeds.items()})
        return {key: results[key].numpy() for key in case.outputs}

    return predict


def tf_session(case):
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())
    inputs, outputs = ({name: name for name in names} for names in (case.feeds, case.outputs))
    with session.graph.as_default():
        meta_graph = _load_into(session, case, tf.compat.v1)
    if case.signature:
        signature = meta_graph.signature_def[case.signature]
        inputs = {key: signature.inputs[key].name for key in inputs}
        outputs = {key: signature.outputs[key].name for key in outputs}
    tensor = session.graph.get_tensor_by_name
    inputs, fetches = {key: tensor(name) for key, name in inputs.items()}, [*map(tensor, outputs.values())]

    def predict(feeds):
        results = session.run(fetches, {inputs[key]: array for key, array in feeds.items()})
        return dict(zip(outputs, results, strict=True))

    return predict


def _load_into(session, case, tf1):
    from google.protobuf import text_format
    from tensorflow.python.saved_model.loader_impl import get_asset_tensors

    meta_graph, assets = None, {}
    if case.kind == "saved_model":
        meta_graph = tf1.saved_model.load(session, case.tags, case.path)
        assets = get_asset_tensors(case.path, meta_graph)
    elif case.kind == "meta_graph":
        if saver := tf1.train.import_meta_graph(case.path, clear_devices=True):
            prefix = case.path.removesuffix(".meta")
            saver.restore(session, prefix if Path(f"{prefix}.index").exists() else f"{prefix}-?????-of-?????")
    else:
        graph, data = tf1.GraphDef(), Path(case.path).read_bytes()
        text_format.Parse(data, graph) if case.path.endswith(".pbtxt") else graph.ParseFromString(data)
        tf1.import_graph_def(graph, name="")
    session.run(tf1.tables_initializer(), assets)
    return meta_graph


if __name__ == "__main__":
    chosen = Case(Path(sys.argv[2]))
    {f.__name__: f for f in (tfthaw, tf2_loader, tf_session)}[sys.argv[1]](chosen)(chosen.feeds)
    print("done", flush=True)
