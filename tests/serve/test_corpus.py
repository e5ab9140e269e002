"""The corpus gives the same values through both protocols as through `compile`."""

import asyncio
from base64 import b64decode, b64encode
from contextlib import ExitStack

import numpy as np
import pytest
from support.corpus_models import cases
from support.serving import client

import tfthaw
from tfthaw.formats.strings import object_array
from tfthaw.formats.tensors import from_array, to_array
from tfthaw.proto import serving
from tfthaw.serve import inference
from tfthaw.serve.service import Ticket


def stored(archive, key):
    if key in archive:
        return archive[key]
    data, ends = archive[f"{key}.bytes"].tobytes(), np.cumsum(archive[f"{key}.lengths"]).tolist()
    pieces = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return object_array(pieces).reshape(archive[f"{key}.shape"])


def as_json(value):
    if isinstance(value, list):
        return list(map(as_json, value))
    return {"b64": b64encode(value).decode()} if isinstance(value, bytes) else value


def from_json(value):
    if isinstance(value, list):
        return list(map(from_json, value))
    return (
        b64decode(value["b64"])
        if isinstance(value, dict)
        else value.encode()
        if isinstance(value, str)
        else value
    )


def by_rest(call, signature, feeds, expected):
    inputs = {key: as_json(array.tolist()) for key, array in feeds.items()}
    status, reply = call(":predict", {"signature_name": signature, "inputs": inputs})
    assert status == 200, reply
    outputs = dict.fromkeys(expected, reply["outputs"]) if len(expected) == 1 else reply["outputs"]
    arrays = {key: np.array(from_json(value), expected[key].dtype) for key, value in outputs.items()}
    return {key: array if array.size else array.reshape(expected[key].shape) for key, array in arrays.items()}


def by_messages(call, signature, feeds, _):
    inputs = {key: from_array(array) for key, array in feeds.items()}
    request = serving.PredictRequest(model_spec={"signature_name": signature}, inputs=inputs)
    job = inference.predict(call.service.repository.find("default"), request)
    response = asyncio.run(call.service.execute(Ticket("GRPC"), lambda: job, True))
    return {key: to_array(tensor) for key, tensor in response.outputs.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("path", "case"), cases("real", "saved_model", "graph", "meta_graph"))
@pytest.mark.parametrize("send", [by_rest, by_messages])
def test_values_are_those_of_compile(path, case, send):
    servers, models = {}, {}
    with ExitStack() as stack:
        for run in case["runs"]:
            with np.load(path.parents[len(case["path"].split("/")) - 1] / run["data"]) as archive:
                feeds = {name: stored(archive, f"in{i}") for i, name in enumerate(run["inputs"])}
            tensors = {} if run["signature"] else {"inputs": run["inputs"], "outputs": run["outputs"]}
            if (key := str((run["tags"], tensors))) not in servers:
                models[key] = tfthaw.load(path, run["tags"])
                flags = {"saved_model_tags": run["tags"], "allow_state": True, **tensors}
                servers[key] = stack.enter_context(client(path, **flags))
            expected = models[key].compile(run["signature"], **tensors, threads=1)(feeds)
            outputs = send(servers[key], run["signature"] or "", feeds, expected)
            assert outputs.keys() == expected.keys()
            for name, array in expected.items():
                if (
                    array.dtype.kind == "f" and "RandomUniform" in case["ops"]
                ):  # they cancel, but for rounding
                    np.testing.assert_allclose(outputs[name], array, atol=1e-5, strict=True)
                else:
                    np.testing.assert_array_equal(outputs[name], array, strict=True)
