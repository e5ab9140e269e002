"""What an edit, an average or a conversion did."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Report:
    """`changes` has a line for each change. `notes` say what the target does not hold as the source did."""

    target: str
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The size of the tensors in bytes, where the job can change it.
    size_before: int | None = None
    size_after: int | None = None
    is_written: bool = True
