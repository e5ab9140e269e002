"""The one step that says what a path is."""

from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from tfthaw.errors import InputError, NotFoundError, StorageError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.paths.kinds import COMPANIONS, GRAPH, GRAPH_SUFFIXES, STATE, V1, is_flat
from tfthaw.formats.paths.listing import Stored
from tfthaw.formats.paths.weights import V1_SHARD, V2_FILE, WeightSearch
from tfthaw.wording import listed


class Contents:
    """The model and the weights that a path stands for. Each is looked for on first use, in one listing."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute() if storage.is_local(path) else path  # the working directory may change
        self._search = WeightSearch()

    @cached_property
    def weights(self) -> Stored:
        """Raises if there are none."""
        try:
            return self._search.find(self.path)
        except NotFoundError:
            self._search.report_refusal(self.path.parent)
            raise

    @cached_property
    def model(self) -> Stored | None:
        """None for weights without a graph, and for nothing. A file that tfthaw cannot open is refused."""
        if self._search.is_file(self.path):
            return self._from_file(self.path)
        return self._in_folder(self.path) or self._of_checkpoint(self.path)

    @property
    def is_folder(self) -> bool:
        return not self._search.is_file(self.path) and bool(self._search.names(self.path))

    @property
    def means_model(self) -> bool:
        """Whether the path means a whole model, and not just a checkpoint, which may be a model's."""
        path, is_file = self.path, self._search.is_file(self.path)
        if (is_file and path.suffix in GRAPH_SUFFIXES) or (prefix := self._prefix(path)) is None:
            return self.model is not None
        return path not in (prefix, prefix.parent) and not is_file and prefix.parent.name == "variables"

    def why_no_model(self) -> TfthawError:
        path = self.path
        if self._search.is_file(path) and (kind := self._search.kind(path)) not in (GRAPH, STATE, V1):
            return kind.refusal(path)
        if prefix := self._prefix(path):
            return InputError(
                f"{path} is a checkpoint: it holds values, but no graph, and there is no {prefix.name}.meta "
                "beside it. Open it with tfthaw.load_checkpoint or `tfthaw show`."
            )
        self._search.report_refusal(path.parent)
        if self.is_folder:
            return NotFoundError(f"{path} holds no saved_model.pb, graph or .meta file. Give one that does.")
        return NotFoundError(f"There is no model at {path}. Check the path.")

    def _from_file(self, file: Path) -> Stored | None:
        if file.name in COMPANIONS and (found := self._search.saved_model(file.parent)):
            return found
        if file.name == "checkpoint" or V2_FILE.fullmatch(file.name) or V1_SHARD.fullmatch(file.name):
            return self._of_checkpoint(file)
        kind = self._search.kind(file)
        if kind is STATE or kind.holds == "weights":
            return None if is_flat(file) else self._of_checkpoint(file)
        if kind.holds is None:
            raise kind.refusal(file)
        return Stored(kind.name, file)

    def _in_folder(self, folder: Path) -> Stored | None:
        search = self._search
        if found := search.saved_model(folder):
            return found
        for version in search.versions(folder):
            if (
                found := search.saved_model(version)
                or self._of_checkpoint(version)
                or next(map(self._from_file, search.keras_files(version)), None)
            ):
                return found
        if found := self._of_checkpoint(folder):
            return found
        children = [folder / name for name in search.names(folder)]
        files = [path for path in children if path.suffix in GRAPH_SUFFIXES and search.is_file(path)]
        if not files and storage.is_local(folder):
            files = [found.path for found in map(search.saved_model, children) if found]
        if len(files) > 1:
            raise InputError(f"{folder} holds {len(files)} models. Give one of them: {listed(files)}.")
        files = files or search.keras_files(folder)
        if not files and not self._prefix(folder):
            files = [path for path in children if path.suffix in (".tflite", ".cpb")]
        return self._from_file(files[0]) if files else None

    def _of_checkpoint(self, path: Path) -> Stored | None:
        prefix = self._prefix(path) or path
        for folder in (prefix.parent, prefix):
            if folder.name == "variables" and (found := self._search.saved_model(folder.parent)):
                return found
        meta = storage.with_ending(prefix, ".meta")
        return Stored(GRAPH.name, meta) if self._search.is_file(meta) else None

    def _prefix(self, path: Path) -> Path | None:
        try:
            return self._search.find(path).path
        except StorageError:
            raise
        except TfthawError:  # whoever opens the checkpoint is told why
            return None


Given: TypeAlias = "storage.PathLike | Contents"


def identify(path: Given) -> Contents:
    return path if isinstance(path, Contents) else Contents(storage.as_path(path))
