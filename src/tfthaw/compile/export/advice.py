"""What to add to a refused export. Each fix is tried before it is offered."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tfthaw.compile.export.shapes import ShapeOverrides
from tfthaw.errors import TfthawError, UnsupportedError

MAX_TRIALS = 8
LONG_FIX = 200  # characters; a longer one is offered only for want of another
_SIDES = ("inputs", "outputs")


@dataclass(frozen=True)
class Choice:
    """The options that can get an export past a refusal."""

    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    shapes: ShapeOverrides = field(default_factory=dict)
    state: bool = False
    features: bool = False


class Fix(NamedTuple):
    purpose: str  # as in "To …, add"
    changes: Mapping[str, Any]  # to a Choice


class Refusal(UnsupportedError):
    """`fixes` may help, the likeliest first."""

    fixes: Sequence[Fix] = ()

    def offering(self, *fixes: Fix) -> Refusal:
        self.fixes = fixes
        return self


def advice(
    refusal: Refusal, given: Choice, attempt: Callable[[Choice], object], short: Callable[[str], str]
) -> list[str]:
    """`attempt` raises what an export would, and `short` gives the shortest name of a tensor."""
    tried = [given]

    def working(fixes: Sequence[Fix], before: Choice) -> Iterator[tuple[list[str], Choice]]:
        for fix in fixes:
            names = {side: tuple(map(short, fix.changes[side])) for side in _SIDES if side in fix.changes}
            choice = replace(before, **{**fix.changes, **names})
            if choice in tried or len(tried) > MAX_TRIALS:
                continue
            tried.append(choice)
            try:
                attempt(choice)
                yield [fix.purpose], choice
            except Refusal as further:
                if found := next(working(further.fixes, choice), None):
                    yield [fix.purpose, *found[0]], found[1]
            except TfthawError:
                pass

    lines: dict[str, str] = {}
    for purposes, choice in working(refusal.fixes, given):
        purpose, options = (
            " and ".join(dict.fromkeys(filter(None, purposes))),
            shlex.join(_options(choice, given)),
        )
        if not lines or len(options) <= LONG_FIX:
            lines.setdefault(purpose, f"To {purpose}, add {options}")
    return list(lines.values())


def _options(choice: Choice, given: Choice) -> Iterator[str]:
    for flag in ("features", "state"):
        if getattr(choice, flag) and not getattr(given, flag):
            yield f"--{flag}"
    for side in _SIDES:
        if (names := getattr(choice, side)) != getattr(given, side):
            yield from (f"--{side}", ",".join(names))
    for name, sizes in choice.shapes.items():
        if sizes != given.shapes.get(name):
            yield from ("--shape", f"{name}={','.join(map(str, sizes))}")
