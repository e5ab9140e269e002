"""Web servers that fail, refuse, or want a password or a signature."""

import pickle
import time
import traceback
from base64 import b64encode

import numpy as np
import pytest
from support import cli
from support.servers import web_server
from support.tiny_models import WEIGHTS, write_saved_model
from upath import UPath

import tfthaw
from tfthaw.errors import without_secrets
from tfthaw.formats import urls

QUERY = "X-Amz-Credential=a%2Fb%2Bc&acl=/*~x=1&X-Amz-Signature=sesame%3D"
BOTH = pytest.mark.parametrize("load", [tfthaw.load, tfthaw.load_checkpoint])


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(urls, "RETRY_DELAYS", (0, 0, 0))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for version in (1, 2):
        write_saved_model(root / f"m/{version}", weights={key: w * version for key, w in WEIGHTS.items()})
    for name in ("w.safetensors", "w.npz", "run/ckpt"):
        tfthaw.convert(root / "m/2", root / name)
    (root / "rows.jsonl").write_text('{"in": [1, 2]}\n')
    return root


def all_that_shows(error):
    chain = [error]
    for link in chain:
        chain += filter(None, [link.__cause__, link.__context__])
    return repr(chain) + "".join(traceback.format_exception(None, error, None))


@BOTH
@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
@pytest.mark.parametrize("failing", ["/m/2", "/m/2/", "/m/2/saved_model.pb"])
def test_a_failure_never_leads_to_an_older_version(root, load, status, failing):
    def answer(request):
        return (status,) if request.path.startswith(failing) else None

    with (
        web_server(root, [], lists=True, answer=answer) as url,
        pytest.raises(tfthaw.InputError, match=f"{url}/m/2.* {status}"),
    ):
        load(f"{url}/m")


@BOTH
def test_a_refusal_is_not_called_absence(root, load):
    with (
        web_server(root, [], answer=lambda request: (403,)) as url,
        pytest.raises(tfthaw.InputError, match="403"),
    ):
        load(f"{url}/m/2")
    with pytest.raises(tfthaw.InputError, match="cannot be reached"):  # the server has stopped
        load(f"{url}/m/2")


def test_a_busy_server_is_asked_again(root):
    count = 0

    def answer(request):
        nonlocal count
        count += 1
        return [None, (503,), (429,)][count % 3]

    with web_server(root, [], lists=True, answer=answer) as url:
        assert tfthaw.load(f"{url}/m").variables["b"].value.tolist() == [2, 2, 2]
        assert tfthaw.predict(root / "m", f"{url}/rows.jsonl")["out"].to_pylist() == [[1, 2]]


def test_a_part_that_breaks_off_or_is_delayed_is_fetched_again(root, monkeypatch):
    monkeypatch.setattr(urls, "MAX_RETRY_AFTER", 0.05)
    replies, times = [(206, ("Content-Length", "12")), (429, ("Retry-After", "60"))], []

    def answer(request):
        if "Range" in request.headers and ".data-" in request.path:
            times.append(time.monotonic())
            return replies.pop(0) if replies else None
        return None

    with web_server(root, [], answer=answer) as url:
        assert tfthaw.load_checkpoint(f"{url}/run/ckpt")["b"].tolist() == [2, 2, 2]
    assert len(times) == 3 and times[2] - times[1] > 0.04


def guard(request):
    allowed = request.headers["Authorization"] == f"Basic {b64encode(b'me:sesame/@').decode()}"
    return None if allowed and request.path.partition("?")[2] == QUERY else (403,)


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "run/ckpt.index", "run/ckpt", "m/2", "m"])
@pytest.mark.parametrize("form", [str, UPath])
def test_signed_urls_open_and_show_no_secret(root, name, form):
    with web_server(root, [], lists=name == "m", answer=guard) as url:
        checkpoint = tfthaw.load_checkpoint(form(f"{url.replace('//', '//me:sesame%2F%40@')}/{name}?{QUERY}"))
        assert pickle.loads(pickle.dumps(checkpoint))["b"].tolist() == [2, 2, 2]
        assert "sesame" not in f"{checkpoint!r} {checkpoint.prefix!r} {checkpoint.files}"


def test_a_signature_for_one_file_is_enough(root):
    def answer(request):
        return None if (request.command, request.path) == ("GET", f"/w.npz?{QUERY}") else (403,)

    with web_server(root, [], answer=answer) as url:
        assert sorted(tfthaw.load_checkpoint(f"{url}/w.npz?{QUERY}")) == ["b", "w"]


@pytest.mark.parametrize("name", ["m/2", "none"])
def test_no_command_shows_a_secret(root, tmp_path, name):
    with web_server(root, [], answer=guard) as url:
        model, rows = (f"{url.replace('//', '//me:sesame%2F%40@')}/{n}?{QUERY}" for n in (name, "rows.jsonl"))
        for words in (
            ["show", model, "--json"],
            ["verify", model],
            ["diff", model, model],
            ["run", model, "--input", "[[1, 2]]"],
            ["convert", model, tmp_path / "m.onnx"],
            ["edit", model, tmp_path / "edited", "--asset", f"a={rows}"],
            ["average", model, model, "--output", tmp_path / "mean"],
            ["predict", model, rows, "--output", tmp_path / "out.jsonl"],
        ):
            result = cli.tfthaw(*words)
            assert (result.exit_code == 0) == (name != "none"), result.output
            assert "sesame" not in result.output


@BOTH
@pytest.mark.parametrize("status", [404, 403, 503, 302])
def test_no_error_or_cause_holds_a_secret(root, load, status):
    with (
        web_server(root, [], answer=lambda request: (status, ("Location", "/x?key=sesame"))) as url,
        pytest.raises(tfthaw.TfthawError) as caught,
    ):
        load(f"{url.replace('//', '//me:sesame@')}/m?{QUERY}")
    assert "sesame" not in all_that_shows(caught.value)


@pytest.mark.parametrize("url", ["nothing://me:sesame@h/m?sig=sesame", "memory://me:sesame/x@bucket/m"])
def test_nor_does_one_about_another_kind_of_url(url):
    with pytest.raises(tfthaw.TfthawError) as caught:
        tfthaw.load(url)
    assert "sesame" not in all_that_shows(caught.value)


def test_a_redirect_takes_no_secret_to_another_host(root):
    seen = []
    with web_server(root, [], answer=lambda r: seen.append((r.path, r.headers["Authorization"]))) as other:

        def redirect(request):
            return 302, ("Location", other + request.path.partition("?")[0])

        with web_server(root, [], answer=redirect) as url:
            checkpoint = tfthaw.load_checkpoint(f"{url.replace('//', '//me:sesame@')}/w.npz?{QUERY}")
            assert np.array_equal(checkpoint["w"], WEIGHTS["w"] * 2)
    assert seen and all("?" not in path and password is None for path, password in seen)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("At https://me:a@b@h/m?sig=1. Next", "At https://h/m. Next"),
        ("'https://me:a/b#c@h:80/m'", "'https://h:80/m'"),
        ("http://h:80/a@b", "http://h:80/a@b"),
        ("s3://b/m-?????-of-00002", "s3://b/m-?????-of-00002"),
    ],
)
def test_only_secrets_are_left_out(text, shown):
    assert without_secrets(text) == shown
