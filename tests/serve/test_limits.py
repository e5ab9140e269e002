import asyncio
import gzip
import threading
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.serving import PATIENCE, client, write_adder

import tfthaw
from tfthaw.serve import endpoint, json_text, service
from tfthaw.serve.inference import Call

FOR_EVER = 2**60


def request(signature, **body):
    return ":predict", {"signature_name": signature, **body}


@pytest.fixture
def adder(tmp_path):
    return write_adder(tmp_path / "model", 1)


def test_size(adder):
    with client(adder, max_request_bytes=1000) as call:
        body = b'{"instances": [1]}'.ljust(1000)
        assert call(":predict", body)[0] == 200
        assert call(":predict", body + b" ") == (413, {"error": "The request is larger than 1,000 bytes."})
        assert call(":predict", b"", {"Content-Length": "1001"})[0] == 413
        assert call(":predict", gzip.compress(body * 100), {"Content-Encoding": "gzip"})[0] == 413


def test_values_that_need_an_object_each(adder, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_OBJECTS", 100)
    with client(adder) as call:
        assert call(":predict", {"instances": [1] * 200})[0] == 200
        for values in ([[]] * 200, [float("nan")] * 200):
            assert "more than 100 values" in call(":predict", {"instances": values})[1]["error"]


@pytest.mark.parametrize("signature", ["spin", "spin_on_host"])
def test_a_call_past_its_time_is_stopped_and_frees_its_thread(mixed, monkeypatch, signature):
    assert mixed(*request(signature, inputs=1))[0] == 200
    with monkeypatch.context() as patch:
        patch.setattr(mixed.app._rest._deadlines, "seconds", 0.2)
        replies = mixed.together([request(signature, inputs=FOR_EVER)] * 64)
    assert {status for status, _ in replies} == {504}
    assert mixed(*request(signature, inputs=1))[0] == 200


def test_a_full_queue_refuses_at_once_and_probes_still_answer(assorted):
    with client(assorted, max_queued_requests=2, rest_api_timeout_in_ms=300) as call:
        replies = call.together([*[request("spin", inputs=FOR_EVER)] * 4, ("/healthz",), ("",)])
        assert [status for status, _ in replies] == [504, 504, 503, 503, 200, 200]
        assert "allow_state=True" in call(*request("add", inputs=1))[1]["error"]


def test_requests_with_wrong_shapes_do_not_take_the_threads_of_others(assorted, monkeypatch):
    good_is_answered = threading.Event()

    def compile_slowly(*_):
        assert good_is_answered.wait(PATIENCE)
        raise tfthaw.ExecutionError("No.")

    async def both(call):
        wrong = [asyncio.create_task(call.send(":predict", {"inputs": [1]})) for _ in range(64)]
        await asyncio.sleep(0.05)
        good = await call.send(*request("spin", inputs=1))
        good_is_answered.set()
        return good[0], {status for status, _ in await asyncio.gather(*wrong)}

    with client(assorted) as call:
        monkeypatch.setattr(endpoint, "Function", compile_slowly)
        assert asyncio.run(both(call)) == (200, {400})


def test_only_calls_whose_cost_follows_their_shapes_may_skip_the_threads(assorted):
    model = tfthaw.load(assorted)
    quick = {
        name: endpoint.Endpoint(model.compile(name), id).may_be_quick
        for name in ("serving_default", "spin", "range")
    }
    assert quick == {"serving_default": True, "spin": False, "range": False}


def test_a_long_call_is_not_taken_for_quick_because_another_thread_made_it(assorted):
    slow = endpoint.Endpoint(tfthaw.load(assorted).compile(), id)
    feeds, slow.function = slow.sample_feeds(), lambda _: time.sleep(0.01)
    slow.run(feeds)
    assert not slow.is_quick(feeds)


def test_slow_clients_are_dropped_and_hold_only_so_much(adder, monkeypatch):
    monkeypatch.setattr(service, "MIN_HELD_BYTES", 2**20)

    def stalling():
        pieces = [{"type": "http.request", "body": bytes(2**18), "more_body": True}]

        async def receive():
            return pieces.pop() if pieces else await asyncio.Future()

        return ":predict", receive

    with client(adder, max_request_bytes=2**18, rest_api_timeout_in_ms=1500) as call:
        replies = call.together([*(stalling() for _ in range(6)), (":predict", {"instances": [1]})])
        assert [status for status, _ in replies] == [504] * 3 + [503] * 3 + [200]
        assert "tfthaw_held_bytes{} 0" in call("/monitoring/prometheus/metrics")[1]


def test_our_bugs_reach_the_log_and_not_the_client(adder, monkeypatch, caplog):
    with client(adder) as call:
        monkeypatch.setattr(Call, "run", lambda _: open("/secret/place"))  # noqa: SIM115
        assert call(":predict", {"instances": [1, 2]}) == (
            500,
            {"error": "Internal error. The server's log has the details."},
        )
    assert "/secret/place" in caplog.text


def test_metrics(adder, tmp_path):
    (config := tmp_path / "monitoring").write_text('prometheus_config { enable: true, path: "/m" }')
    with client(adder, monitoring_config_file=config) as call:
        call.together(
            [(":predict", {"instances": [1]})] * 2 + [(":predict", "{"), ('/v1/models/a"b:predict', "{}")]
        )
        families = text_string_to_metric_families(call("/m")[1])
        samples = {
            (s.name.removesuffix("_total"), *s.labels.values()): s.value for f in families for s in f.samples
        }
    assert samples[":tensorflow:serving:request_count", "default", "OK"] == 2
    assert samples[":tensorflow:serving:request_count", "default", "INVALID_ARGUMENT"] == 1
    assert samples[":tensorflow:serving:request_count", "", "NOT_FOUND"] == 1
    assert samples[":tensorflow:serving:request_latency_bucket", "default", "Predict", "REST", "+Inf"] == 2
    assert samples["tfthaw_version_available", "default", "1"] == 1


@pytest.fixture(scope="module")
def batched(assorted, tmp_path_factory):
    (file := tmp_path_factory.mktemp("batching") / "parameters").write_text(
        "max_batch_size { value: 4 } batch_timeout_micros { value: 20000 } "
        "max_enqueued_batches { value: 3 }\n"
        "num_batch_threads { value: 2 } allowed_batch_sizes: 2 allowed_batch_sizes: 4 "
        "pad_variable_length_inputs: true"
    )
    with client(assorted, enable_batching=True, batching_parameters_file=file) as call:
        loop = asyncio.new_event_loop()  # the batcher's semaphore stays with its first loop

        async def at_once(requests):
            return await asyncio.gather(*(call.send(*request) for request in requests))

        yield lambda requests: loop.run_until_complete(at_once(requests))
        loop.close()


def test_requests_are_joined_up_to_the_size_of_a_batch(batched):
    replies = batched([request("rows", inputs=[n] * size) for n, size in enumerate([1, 3, 2, 1, 5])])
    assert [reply["outputs"]["rows"] for _, reply in replies] == [[4], [4] * 3, [3] * 2, [3], [5] * 5]
    assert [reply["outputs"]["x"][0] for _, reply in replies] == [0, 1, 2, 3, 4]


def test_a_batch_gives_each_request_what_it_would_get_alone(batched, mixed):
    requests = [request("lookup", instances=[i]) for i in (0, 7, 2)]
    requests += [request("pair", inputs={"a": [[1] * n], "b": [[2] * n]}) for n in (1, 2, 1)]
    requests += [request("total", inputs=[n, n]) for n in (1, 2)]
    requests += [request("with_default", inputs={"x": [n]}) for n in (1, 2)]
    assert batched(requests) == mixed.together(requests)


def test_the_queue_of_batches_is_bounded(batched):
    assert [status for status, _ in batched([request("rows", inputs=[1] * 4)] * 5)] == [200] * 3 + [503] * 2
