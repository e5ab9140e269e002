from support.cli import tfthaw
from support.tiny_models import write_saved_model


def test_a_sound_model(tmp_path):
    result = tfthaw("verify", write_saved_model(tmp_path))
    assert (result.exit_code, result.stdout) == (0, f"{tmp_path}: OK (2 stored tensors, 5 nodes, 1 asset)\n")


def test_each_problem_has_a_line(tmp_path):
    write_saved_model(tmp_path)
    (tmp_path / "assets" / "words.txt").unlink()
    (tmp_path / "variables" / "variables.data-00000-of-00001").unlink()
    result = tfthaw("verify", tmp_path)
    heading, shard, asset = result.stderr.splitlines()
    assert (result.exit_code, result.stdout, heading) == (1, "", f"tfthaw: {tmp_path} has 2 problems:")
    assert "data-00000-of-00001 is missing" in shard
    assert "'words.txt' is missing" in asset
