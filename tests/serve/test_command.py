"""The real command, with TensorFlow Serving's own gRPC client."""

import datetime
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.cli import tfthaw
from support.serving import PATIENCE, Server, eventually, free_ports, write_adder
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_log_pb2,  # noqa: F401
    prediction_service_pb2_grpc,
    regression_pb2,
)

from tfthaw.proto import serving

Code = grpc.StatusCode
EXAMPLES = {
    "example_list": {"examples": [{"features": {"feature": {"x": {"float_list": {"value": [2.0]}}}}}]}
}


@pytest.fixture(scope="module")
def server(half_plus_two, assorted, tmp_path_factory):
    (config := tmp_path_factory.mktemp("config") / "models").write_text(
        f"""model_config_list {{
          config {{ name: "half" base_path: "{half_plus_two}" version_labels {{ key: "stable" value: 123 }} }}
          config {{ name: "mixed" base_path: "{assorted.parent}" model_platform: "tensorflow" }}
        }}"""
    )
    flags = ["--max_request_bytes=8000000", "--enable_batching=false", "--use_alts_credentials=false"]
    with Server(f"--model_config_file={config}", "--grpc_max_threads", 4, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as opened:
        yield opened


@pytest.fixture(scope="module")
def stub(channel):
    return prediction_service_pb2_grpc.PredictionServiceStub(channel)


def predict_request(model, signature="", outputs=(), **inputs):
    tensors = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
    spec = {"name": model, "signature_name": signature}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=tensors, output_filter=outputs)


def refusal(method, request, timeout=PATIENCE):
    with pytest.raises(grpc.RpcError) as caught:
        method(request, timeout)
    return caught.value.code(), caught.value.details()


def test_the_messages_are_as_in_tensorflow_serving():
    from google.protobuf import descriptor_pool

    files_only = {"BatchingParameters", "PrometheusConfig", "MonitoringConfig", "SSLConfig"}
    messages = [message for file in serving.FILES for message in file.message_types_by_name.values()]
    for message in messages:
        messages += message.nested_types
        if message.name not in files_only:
            theirs = descriptor_pool.Default().FindMessageTypeByName(message.full_name).fields_by_name
            for field in message.fields:
                facts = [(f.number, f.type, f.is_repeated, f.json_name) for f in (field, theirs[field.name])]
                assert facts[0] == facts[1], field.full_name


def test_predict(stub):
    request = predict_request("half", x=[2.0])
    request.model_spec.version_label = "stable"
    response = stub.Predict(request, PATIENCE)
    assert response.outputs["y"].float_val == [3.0]
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("half", 123, "serving_default")


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "int8", "uint64", "bool", "complex64", "string"]
)
def test_tensors_come_back_as_they_were_sent(stub, dtype):
    for shape in ((), (0, 2), (3, 5000)):
        numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 100
        value = np.char.encode(numbers.astype(str)) if dtype == "string" and numbers.size else numbers
        sent = tf.make_tensor_proto(value.astype(tf.as_dtype(dtype).as_numpy_dtype), dtype)
        request = predict_request("mixed", dtype)
        request.inputs["x"].CopyFrom(sent)
        received = stub.Predict(request, PATIENCE).outputs["y"]
        assert (received.dtype, received.tensor_content) == (sent.dtype, b"")
        np.testing.assert_array_equal(tf.make_ndarray(received), tf.make_ndarray(sent), strict=True)


def test_a_filter_leaves_out_the_outputs_that_would_fail(stub):
    for signature, key, feeds, value in (
        ("lookup", "next", {"i": [1]}, 2),
        ("lookup", "next", {"i": [7]}, 8),
        ("python", "x", {"x": [1.0]}, 2),
    ):
        outputs = stub.Predict(predict_request("mixed", signature, [key], **feeds), PATIENCE).outputs
        assert {k: tf.make_ndarray(tensor).tolist() for k, tensor in outputs.items()} == {key: [value]}


def test_errors_of_predict(stub):
    cut, vast = predict_request("half", x=[1.0, 2.0]), predict_request("half", x=[1.0])
    cut.inputs["x"].tensor_content = b"abc"
    vast.inputs["x"].tensor_shape.dim[0].size = 2**40
    for request, code, message in [
        (predict_pb2.PredictRequest(), Code.INVALID_ARGUMENT, "Missing ModelSpec"),
        (predict_request("no", x=[1.0]), Code.NOT_FOUND, "Latest(no)"),
        (predict_request("half", "no", x=[1.0]), Code.FAILED_PRECONDITION, 'key "no" not found'),
        (predict_request("half"), Code.INVALID_ARGUMENT, "Missing but required: {x}"),
        (
            predict_request("half", z=[1.0]),
            Code.INVALID_ARGUMENT,
            "input tensor alias not found in signature: z",
        ),
        (predict_request("half", x=[1]), Code.INVALID_ARGUMENT, "to be float but int32 is provided"),
        (predict_request("half", "", ["z"], x=[1.0]), Code.INVALID_ARGUMENT, "output tensor alias not found"),
        (
            predict_request("half", "", ["y", "y"], x=[1.0]),
            Code.INVALID_ARGUMENT,
            "duplicate output tensor alias",
        ),
        (predict_request("mixed", "python", x=[1.0]), Code.UNIMPLEMENTED, "PyFunc"),
        (cut, Code.INVALID_ARGUMENT, "tensor parsing error: x"),
        (vast, Code.RESOURCE_EXHAUSTED, "larger than"),
        (predict_request("half", x=np.arange(2**21 + 1, dtype="f4")), Code.RESOURCE_EXHAUSTED, "larger than"),
    ]:
        answered, details = refusal(stub.Predict, request)
        assert (answered, message in details) == (code, True), details


def test_classify_regress_and_both(stub):
    def spec(signature):
        return {"name": "half", "signature_name": signature}

    classify = classification_pb2.ClassificationRequest(model_spec=spec("classify_named"), input=EXAMPLES)
    (classes,) = stub.Classify(classify, PATIENCE).result.classifications
    assert [(item.label, item.score) for item in classes.classes] == [("low", 2), ("high", 3)]
    regress = regression_pb2.RegressionRequest(model_spec=spec("regress_x_to_y"), input=EXAMPLES)
    assert [item.value for item in stub.Regress(regress, PATIENCE).result.regressions] == [3]
    regress.ClearField("input")
    assert refusal(stub.Regress, regress) == (Code.INVALID_ARGUMENT, "Input is empty.")

    tasks = [
        {"model_spec": spec(f"{kind}_x_to_y"), "method_name": f"tensorflow/serving/{kind}"}
        for kind in ("regress", "classify")
    ]
    first, second = stub.MultiInference(
        inference_pb2.MultiInferenceRequest(tasks=tasks, input=EXAMPLES), PATIENCE
    ).results
    assert first.regression_result.regressions[0].value == 3
    assert second.classification_result.classifications[0].classes[0].score == 3
    assert second.model_spec.signature_name == "classify_x_to_y"
    twice = inference_pb2.MultiInferenceRequest(tasks=tasks * 2, input=EXAMPLES)
    assert "Duplicate evaluation" in refusal(stub.MultiInference, twice)[1]


def test_metadata_status_and_health(stub, channel):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "half"})
    assert refusal(stub.GetModelMetadata, request)[0] == Code.INVALID_ARGUMENT
    request.metadata_field.append("signature_def")
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request, PATIENCE).metadata["signature_def"].Unpack(signatures)
    assert signatures.signature_def["serving_default"].inputs["x"].name == "x:0"

    models = model_service_pb2_grpc.ModelServiceStub(channel)
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "half"})
    (status,) = models.GetModelStatus(request, PATIENCE).model_version_status
    assert (status.version, status.state) == (123, status.AVAILABLE)
    assert (
        refusal(models.HandleReloadConfigRequest, model_management_pb2.ReloadConfigRequest())[0]
        == Code.PERMISSION_DENIED
    )

    health, asked = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest
    assert health.Check(asked(), PATIENCE).status == health_pb2.HealthCheckResponse.SERVING
    assert next(health.Watch(asked(), PATIENCE)).status == health_pb2.HealthCheckResponse.SERVING
    assert refusal(health.Check, asked(service="no"))[0] == Code.NOT_FOUND


def test_a_deadline_stops_the_call(stub):
    endless = predict_request("mixed", "spin", n=np.int64(2**60))
    calls = [stub.Predict.future(endless, 0.3) for _ in range(64)]
    assert {call.exception().code() for call in calls} == {Code.DEADLINE_EXCEEDED}
    assert stub.Predict(predict_request("mixed", "spin", n=np.int64(0)), PATIENCE).outputs["x"].float_val == [
        1
    ]


def test_rest_over_a_socket(server):
    path = "/v1/models/mixed:predict"
    values = list(range(400_000))
    assert server.request(path, {"signature_name": "int32", "inputs": values}) == (200, {"outputs": values})
    connection = server.connect()
    for _ in range(2):  # in chunks, on one connection
        connection.request("POST", "/v1/models/half:predict?a=b", iter([b'{"instances"', b": [2]}"]))
        assert json.load(connection.getresponse()) == {"predictions": [3]}
    assert server.request(path, b"", {"Content-Length": "8000001"})[0] == 413
    assert server.request(path, bytes(9_000_000))[0] == 413
    assert server.request("/v1/models/h%61lf")[0] == 200


def test_what_it_prints(server):
    assert "--grpc_max_threads is ignored" in server.output
    assert "Loaded half version 123" in server.output
    line = r"REST Predict a\x1b\nb failed: NOT_FOUND"  # only so many failures a second are logged
    eventually(lambda: server.request("/v1/models/a%1B%0Ab:predict", "{}") and line in server.output)
    command = server.output.split("Try:\n")[1].splitlines()[0]
    assert json.loads(subprocess.check_output(command, shell=True)) == {"predictions": [[2.25]]}
    assert "Traceback" not in server.output


def test_clients_that_stall_are_dropped(assorted):
    with Server(assorted, "--rest_api_timeout_in_ms=1000") as server:
        stalled = [server.connect(), server.connect()]
        for connection, length in zip(stalled, ("100", "100000"), strict=True):
            connection.request("POST", "/v1/models/default:predict", b"{", {"Content-Length": length})
        assert [connection.getresponse().status for connection in stalled] == [504, 504]

        def is_not_read():
            deaf = server.connect()
            deaf.request(
                "POST", "/v1/models/default:predict", '{"signature_name": "range", "inputs": 2000000}'
            )
            stalled.append(response := deaf.getresponse())
            return response.status == 200

        eventually(is_not_read)
        eventually(lambda: "does not read the reply" in server.output)
        with pytest.raises((IncompleteRead, ConnectionError)):
            stalled[-1].read()


def test_sigterm_finishes_the_requests_in_flight(tmp_path):
    (parameters := tmp_path / "batching").write_text("batch_timeout_micros { value: 1000000 }")
    flags = ["--enable_batching", f"--batching_parameters_file={parameters}"]
    with Server(write_adder(tmp_path / "model", 1), *flags) as server, ThreadPoolExecutor() as pool:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(
            grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}")
        )
        uploading = server.connect()
        uploading.request("POST", "/v1/models/default:predict", b'{"instances"', {"Content-Length": "18"})
        waiting = pool.submit(stub.Predict, predict_request("default", x=[1.0]), PATIENCE)

        def has_arrived():
            connection = server.connect()
            connection.request("GET", "/monitoring/prometheus/metrics")
            return b"queued_requests{} 1" in connection.getresponse().read() or waiting.done()

        eventually(has_arrived)
        server.process.send_signal(signal.SIGTERM)
        assert waiting.result().outputs["y"].float_val == [2]
        uploading.send(b": [2]}")
        assert json.load(uploading.getresponse()) == {"predictions": [3]}
        assert server.process.wait(PATIENCE) == 0


def self_signed():
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    day = datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    return (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        certificate.sign(key, hashes.SHA256()).public_bytes(pem),
    )


def test_mutual_tls_and_reloading_the_config(tmp_path):
    key, certificate = self_signed()
    config = serving.SSLConfig(
        server_key=key, server_cert=certificate, custom_ca=certificate, client_verify=True
    )
    (tmp_path / "ssl").write_text(config.to_text())
    write_adder(tmp_path / "a/1", 1)
    write_adder(tmp_path / "b/1", 2)
    flags = [
        f"--ssl_config_file={tmp_path}/ssl",
        "--allow_reload_config",
        "--enable_serialization_as_tensor_content",
    ]
    with Server(f"--model_base_path={tmp_path}/a", *flags) as server:

        def connect(*identity):
            credentials = grpc.ssl_channel_credentials(certificate, *identity)
            options = [("grpc.ssl_target_name_override", "localhost")]
            return grpc.secure_channel(f"127.0.0.1:{server.grpc_port}", credentials, options)

        def config_for(base):
            models = [{"name": "b", "base_path": str(tmp_path / base)}]
            return model_management_pb2.ReloadConfigRequest(config={"model_config_list": {"config": models}})

        stranger = model_service_pb2_grpc.ModelServiceStub(connect())
        assert refusal(stranger.HandleReloadConfigRequest, config_for("b"))[0] == Code.UNAVAILABLE
        channel = connect(key, certificate)
        reload = model_service_pb2_grpc.ModelServiceStub(channel).HandleReloadConfigRequest
        code, details = refusal(reload, config_for("missing"))
        assert (code, tmp_path.name in details) == (Code.NOT_FOUND, False)
        assert reload(config_for("b"), PATIENCE).status.error_code == 0
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        assert (
            stub.Predict(predict_request("b", x=[1.0]), PATIENCE).outputs["y"].tensor_content
            == np.float32(3).tobytes()
        )
        assert server.request("/v1/models/default")[0] == 404


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "nothing to serve"),
        (["{}/model", "--prefer_tflite_model"], "does not support --prefer_tflite_model"),
        (["{}/model", "--platform_config_file=a"], "does not support --platform_config_file"),
        (["{}/model", "--enable_batching=maybe"], "neither true nor false"),
        (["{}/model", "--batching_parameters_file=a"], "needs --enable_batching"),
        (["{}/model", "--max_queued_requests=0"], "at least 1"),
        (["{}/model", "--saved_model_tags=serve,gpu"], "gpu"),
        (["{}/missing"], "There is no model at"),
        (["--model_base_path={}/missing"], "Could not find base path"),
        (["--model_base_path={}/model"], "not a folder of numbered versions"),
        (["--model_config_file={}/model/saved_model.pb"], "Invalid protobuf file"),
    ],
)
def test_a_start_that_cannot_work_says_why(tmp_path, flags, message):
    write_adder(tmp_path / "model", 1)
    result = tfthaw("serve", *(flag.format(tmp_path) for flag in flags), f"--port={free_ports(1)[0]}")
    assert result.exit_code in (1, 2)
    assert message in result.stderr


def test_a_port_that_is_taken(server):
    for flag, port in (("--port", server.grpc_port), ("--rest_api_port", server.rest_port)):
        assert "Cannot listen on 127.0.0.1" in tfthaw("serve", "model", flag, port).stderr
    with socket.create_server(("127.0.0.2", server.rest_port)):  # it has only its own address
        pass
