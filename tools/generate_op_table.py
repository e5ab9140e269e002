"""Write the table at the end of docs/ops.md from the registry: python tools/generate_op_table.py"""

from collections import defaultdict
from pathlib import Path

from tfthaw.ops.registry import all_ops

PAGE = Path(__file__).parents[1] / "docs/ops.md"
HEADING = "## The ops\n"


def page() -> str:
    ops = {name: op for name, op in all_ops().items() if not name.startswith("tfthaw.")}
    families = defaultdict(list)
    for name in sorted(ops):
        families[ops[name].function.__module__.removeprefix("tfthaw.ops.")].append(name)
    rows = [
        f"| {family} | {', '.join(f'`{name}`' for name in names)} |"
        for family, names in sorted(families.items())
    ]
    table = [
        f"{len(ops)} op types, by the module of `tfthaw.ops` that holds them.",
        "",
        "| Module | Ops |",
        "|---|---|",
    ]
    return "\n".join([PAGE.read_text().partition(HEADING)[0] + HEADING, *table, *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(page())
