"""The examples in the docs run, in a folder that holds the demo model as `model`."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from support.cli import tfthaw

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/model", tmp_path / "model")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            continue
        for command in re.findall(r"^\$ tfthaw (.*)", text.replace("\\\n", " "), re.M):
            arguments = shlex.split(command, comments=True)
            result = tfthaw(*arguments)
            assert result.exit_code in ((0, 1) if arguments[0] in ("diff", "compare") else (0,)), (
                command,
                result.stderr,
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_table_of_ops_is_current():
    generator = runpy.run_path(str(ROOT / "tools/generate_op_table.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run tools/generate_op_table.py"
