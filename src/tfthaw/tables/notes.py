"""What a job did that its results do not show. Users get it as warnings, which the commands print."""

import warnings

from tfthaw.media.decoding import warn_of_cut_sounds
from tfthaw.tables.chunks import RowError, Scored
from tfthaw.tables.names import listed
from tfthaw.tables.sources import TableWarning
from tfthaw.wording import counted


class Notes:
    """Takes the chunks' results in order."""

    def __init__(self) -> None:
        self.lacking: dict[str, frozenset[str]] = {}  # features, by file; JSON may bring up a column late
        self._questions: dict[str, RowError] = {}  # by file
        self._unreadable: list[str] = []
        self._cut: list[str] = []
        self._skipped = self._escaped = 0

    def add(self, result: Scored) -> None:
        origin = result.origin
        if result.question:
            self._questions.setdefault(origin, result.question)
        if origin in self._questions and self._questions[origin].row < result.last_row:
            raise self._questions[origin]
        self.lacking[origin] = result.defaulted & self.lacking.get(origin, result.defaulted)
        self._skipped += result.skipped
        self._escaped += result.escaped
        self._unreadable += result.unreadable
        self._cut += result.cut

    def warn(self, escaped_names: int = 0) -> None:
        defaulted, escaped = set[str]().union(*self.lacking.values()), self._escaped + escaped_names
        lacking = listed(sorted(defaulted))
        notes = {
            f"No column was found for {lacking}, so the model's defaults were used.": defaulted,
            f"Skipped {counted(self._skipped, 'empty row')}.": self._skipped,
            f"Put ' before {counted(escaped, 'cell')} that a spreadsheet would run as a formula. To keep "
            "such text as it is, add --no-escape-formulas.": escaped,
        }
        for note in (*filter(notes.get, notes), *(f"{why} It is left out." for why in self._unreadable)):
            warnings.warn(note, TableWarning, stacklevel=1)
        warn_of_cut_sounds(self._cut)
