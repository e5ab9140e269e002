"""docs/limits.md gives the values that the code has."""

import re
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]


def spellings(value):
    sizes = [
        f"{-(-value // 2**bits)} {unit}" for bits, unit in ((20, "MiB"), (30, "GiB")) if value >= 2**bits
    ]
    return [f"{value:,}", *sizes]


def test_each_limit_in_the_table_is_current():
    sources = {file: file.read_text() for file in (ROOT / "src").rglob("*.py")}
    rows = re.findall(r"^\|(.*)\| (`[A-Z_`, ]+) \|$", (ROOT / "docs/limits.md").read_text(), re.M)
    assert len(rows) > 20
    for text, names in rows:
        for name in re.findall(r"\w+", names):
            (file,) = [file for file, source in sources.items() if f"\n{name} = " in source]
            module = import_module(".".join(file.relative_to(ROOT / "src").with_suffix("").parts))
            stated = re.findall(r"\d+(?:,\d+)*(?: [MG]iB)?", text)
            assert set(spellings(getattr(module, name))) & set(stated), name
