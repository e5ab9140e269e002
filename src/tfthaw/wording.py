"""How messages and reports spell counts, lists and types."""

from collections.abc import Collection, Iterable
from itertools import islice

MAX_LISTED = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Collection[object], most: int = MAX_LISTED) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, islice(items, most))) + more


def quoted(names: Collection[str], most: int = MAX_LISTED) -> str:
    return listed([repr(name) for name in names], most)


def describe_type(dtype: object, shape: Iterable[int | None] | None, kind: str = "dense") -> str:
    sizes = "..." if shape is None else ", ".join(["?" if size is None else str(size) for size in shape])
    return f"{'' if kind == 'dense' else f'{kind} '}{dtype or 'unknown'}[{sizes}]"
