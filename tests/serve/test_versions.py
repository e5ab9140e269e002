import gc
import logging
import shutil
import threading
import weakref

import pytest
from support.serving import client, eventually, write_adder

import tfthaw
from tfthaw.proto import serving

ZERO = {"instances": [0]}


def added(call, path=":predict"):
    status, reply = call(path, ZERO)
    return reply["predictions"][0] if status == 200 else status


def states(call, path=""):
    versions = call(path)[1]["model_version_status"]
    return {int(v["version"]): (v["state"], v["status"]["error_code"]) for v in versions}


def write_config(path, base, **models):
    entries = [
        f'config {{ name: "{n}" base_path: "{base}" model_platform: "tensorflow" {t} }}'
        for n, t in models.items()
    ]
    path.write_text(f"# models\nmodel_config_list: {{ {', '.join(entries)} }}")
    return path


@pytest.fixture
def base(tmp_path):
    for number in (1, 2, 3):
        write_adder(tmp_path / "base" / str(number), number)
    (tmp_path / "base" / "temp-4").mkdir()
    return tmp_path / "base"


def test_new_versions_come_and_go_and_no_request_fails(base):
    with client(model_base_path=base) as call:
        first = weakref.ref(call.service.repository.find("default"))
        write_adder(base / "10", 10)
        loading = threading.Thread(target=call.poll)
        loading.start()
        answers = {added(call)}
        while loading.is_alive():
            answers.add(added(call))
        assert answers <= {3, 10}
        assert added(call) == 10
        assert states(call) == {10: ("AVAILABLE", "OK"), 3: ("END", "OK")}
        assert eventually(lambda: gc.collect() is not None and first() is None)
        shutil.rmtree(base / "10")
        call.poll()
        assert added(call) == 3
        shutil.rmtree(base)
        call.poll()
        assert added(call) == 3


@pytest.mark.parametrize(
    "cut", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_half_copied_version_leaves_the_old_one_serving(base, cut, is_missing, caplog):
    with client(model_base_path=base) as call:
        file = write_adder(base / "4", 4, weights=64) / cut
        whole = file.read_bytes()
        file.unlink() if is_missing else file.write_bytes(whole[: len(whole) // 2])
        with caplog.at_level(logging.ERROR):
            call.poll()
            call.poll()
        assert caplog.text.count("Failed to load default version 4") == 1
        assert (added(call), added(call, "/versions/4:predict")) == (3, 404)
        assert states(call)[4][0] == "END"
        assert states(call)[4][1] != "OK"
        assert base.parent.name not in call.text
        file.write_bytes(whole)
        call.poll()
        assert added(call) == 4


def test_a_vocabulary_that_was_half_copied_is_read_again(tmp_path):
    import tensorflow as tf

    (words := tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1), -1
    )
    lookup = tf.function(lambda s: module.table.lookup(s), input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, str(tmp_path / "base/1"), lookup)
    (copy := tmp_path / "base/1/assets/words.txt").write_text("a\n")
    with client(model_base_path=tmp_path / "base") as call:
        copy.write_text("a\nb\n")
        call.poll()
        assert call(":predict", {"instances": ["b"]})[1] == {"predictions": [1]}


def test_it_waits_for_the_first_version_and_is_not_ready(tmp_path):
    with client(model_base_path=tmp_path) as call:
        assert (call("/healthz")[0], call("/readyz")[0], added(call)) == (200, 503, 404)
        write_adder(tmp_path / "1", 1)
        call.poll()
        assert (call("/readyz")[0], added(call)) == (200, 1)


def test_an_older_version_stands_in_at_the_start(base):
    (base / "3/saved_model.pb").write_bytes(b"\xff")
    with client(base) as call:
        assert added(call) == 2


def test_policies_and_labels(base, tmp_path):
    config = write_config(
        tmp_path / "models.config",
        base,
        default="",
        two="model_version_policy { latest { num_versions: 2 } }",
        every="model_version_policy: { all: {} }",
        some="model_version_policy { specific { versions: 1 versions: 2 } } "
        'version_labels { key: "old" value: 1 }',
    )
    with client(model_config_file=config) as call:
        served = {
            name: list(states(call, f"/v1/models/{name}")) for name in ("default", "two", "every", "some")
        }
        assert served == {"default": [3], "two": [3, 2], "every": [3, 2, 1], "some": [2, 1]}
        assert [added(call, f"/v1/models/some{to}:predict") for to in ("", "/labels/old", "/versions/3")] == [
            2,
            1,
            404,
        ]
        assert list(states(call, "/v1/models/some/labels/old")) == [1]


def test_the_config_is_read_again_and_a_bad_one_changes_nothing(base, tmp_path, caplog):
    def policy(version, label):
        return (
            f"model_version_policy {{ specific {{ versions: {version} }} }} "
            + f'version_labels {{ key: "a" value: {label} }}'
        )

    config = write_config(tmp_path / "models.config", base, default=policy(1, 1), other="")
    with client(model_config_file=config, model_config_file_poll_wait_seconds=0.02) as call:
        for text, complaint in (
            ("model_config_list {", "Invalid protobuf file"),
            ("", "no model_config_list"),
        ):
            config.write_text(text)
            eventually(lambda complaint=complaint: complaint in caplog.text)
        write_config(config, base, default=policy(2, 3))
        eventually(lambda: "Request to assign label to version 3" in caplog.text)
        assert (added(call, "/labels/a:predict"), added(call, "/v1/models/other:predict")) == (1, 3)
        write_config(config, base, default=policy(2, 2))
        eventually(lambda: added(call, "/labels/a:predict") == 2)
        assert added(call, "/v1/models/other:predict") == 404


def test_a_label_may_precede_its_version_on_request(base, tmp_path):
    config = write_config(tmp_path / "c", base, default='version_labels { key: "next" value: 4 }')
    with pytest.raises(tfthaw.TfthawError, match="not currently available"), client(model_config_file=config):
        pass
    with client(model_config_file=config, allow_version_labels_for_unavailable_models=True) as call:
        write_adder(base / "4", 4)
        call.poll()
        assert added(call, "/labels/next:predict") == 4


def test_warm_up_records_run_and_can_fail_a_version(base, caplog):
    import tensorflow as tf

    def write_records(version, key):
        (folder := base / version / "assets.extra").mkdir()
        request = {
            "inputs": {key: {"dtype": "DT_FLOAT", "float_val": [1], "tensor_shape": {"dim": [{"size": 1}]}}}
        }
        with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
            writer.write(serving.PredictionLog(predict_log={"request": request}).SerializeToString())

    write_records("2", "x")
    write_records("3", "wrong")
    with caplog.at_level(logging.INFO), client(model_base_path=base) as call:
        assert added(call) == 2
        assert states(call)[3] == ("END", "INVALID_ARGUMENT")
    assert "with 1 warm-up record" in caplog.text
    with client(model_base_path=base, enable_model_warmup=False) as call:
        assert added(call) == 3


def test_a_remote_base_path(base, tmp_path):
    import fsspec

    remote, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/models"
    remote.put(str(base / "1"), f"{url}/1", recursive=True)
    with client(model_base_path=url) as call:
        assert added(call) == 1
        remote.put(str(base / "2"), f"{url}/2", recursive=True)
        call.poll()
        assert added(call) == 2
