"""From a path as people give it to the files of one checkpoint."""

import re
from pathlib import Path

from tfthaw.errors import FormatError, InputError, NotFoundError
from tfthaw.formats import storage
from tfthaw.formats.ckpt.bundle import index_path
from tfthaw.formats.paths.kinds import GRAPH, HUB_MARKER, SAVED_MODEL_FILES, STATE, V1, is_table
from tfthaw.formats.paths.listing import Listing, Stored
from tfthaw.wording import listed

V2_FILE = re.compile(r"(.*)\.(index|data-\d{5}-of-\d{5})", re.DOTALL)
V1_SHARD = re.compile(r"(.*)(?<!\.data)-(?:\d{5}|\?{5})-of-(\d{5}|\?{5})", re.DOTALL)
_MAX_SNIFFED_FILES = 100  # a V1 checkpoint can have any name, so only its last bytes tell


class WeightSearch(Listing):
    def find(self, path: Path) -> Stored:
        """The weights that a prefix, one of its files, a folder, a SavedModel or a .meta file stands for."""
        found = self._v2_at(path)
        if not found and (match := V2_FILE.fullmatch(path.name)):
            prefix = path.parent / match[1]
            found = self._v2_at(prefix) if match[1] else self._unnamed_in(prefix)
            if not found and self.is_file(path):
                raise _no_index(prefix)
        if not found and path.suffix == ".meta":
            found = self.at_prefix(path.parent / path.stem)
        if found := found or self._v1_at(path):
            return found
        if found := self._from_file(path) if self.is_file(path) else self._in_folder(path):
            return found
        raise self._nothing_at(path)

    def at_prefix(self, prefix: Path) -> Stored | None:
        """The checkpoint with exactly this prefix, if there is one."""
        return self._v2_at(prefix) or self._v1_at(prefix)

    def _v2_at(self, prefix: Path) -> Stored | None:
        return Stored("v2", prefix, [index_path(prefix)]) if self.is_file(index_path(prefix)) else None

    def _unnamed_in(self, folder: Path) -> Stored | None:
        """Given `folder/` as a prefix, TensorFlow writes `folder/.index`."""
        return Stored("v2", folder, [folder / ".index"]) if self.is_file(folder / ".index") else None

    def _v1_at(self, path: Path) -> Stored | None:
        match = V1_SHARD.fullmatch(path.name)
        if not match and self.is_file(path):
            return Stored(V1.name, path, [path]) if is_table(path) else None
        stem = match[1] if match else path.name
        if match and match[2].isdigit():
            counts = {match[2]}
        else:
            names = self.names(path.parent) if storage.is_local(path) or match else ()
            counts = {m[2] for m in map(V1_SHARD.fullmatch, names) if m and m[1] == stem and m[2].isdigit()}
        patterns = [path.parent / f"{stem}-?????-of-{count}" for count in sorted(counts)]
        if len(counts) != 1:
            return self._only(path, patterns) if counts else None
        (count,) = counts
        files = [path.parent / f"{stem}-{number:05}-of-{count}" for number in range(int(count))]
        missing = next((file for file in files if not self.is_file(file)), None)
        if files and not missing:
            return Stored(V1.name, path.parent / stem, files)
        if {file.name for file in files}.isdisjoint(self.names(path.parent)):
            return None
        raise NotFoundError(f"The shard {missing} is missing. Copy all {len(files)} files of the checkpoint.")

    def _from_file(self, file: Path) -> Stored:
        if file.name in (*SAVED_MODEL_FILES, HUB_MARKER):
            return self._of_saved_model(file.parent)
        kind = self.kind(file)
        if kind.holds in ("weights", "both"):
            return Stored(kind.name, file, [file])
        if kind is STATE or file.name == "checkpoint":
            return self._from_state(file)
        if file.suffix == ".meta":
            raise NotFoundError(
                f"{file} has no checkpoint beside it. It holds only the graph; the values are in "
                f"{index_path(file.parent / file.stem).name} and its .data files."
            )
        if kind is GRAPH and file.suffix in (".pb", ".pbtxt"):
            raise FormatError(
                f"{file} is not a TensorFlow checkpoint. A graph holds no variables' values: give the "
                "checkpoint that goes with it. `tfthaw show --only constants` lists a frozen graph's weights."
            )
        raise kind.refusal(file)

    def _of_saved_model(self, folder: Path) -> Stored:
        if found := self.at_prefix(prefix := folder / "variables" / "variables"):
            return found
        raise NotFoundError(
            f"The SavedModel {folder} has no checkpoint: {index_path(prefix)} is missing. "
            "If the model has variables, copy its variables folder too."
        )

    def _from_state(self, file: Path) -> Stored:
        from tfthaw.formats.ckpt.state import base_name, places, read_state

        named = read_state(file).model_checkpoint_path
        is_unnamed = base_name(named) in ("", ".")
        find = self._unnamed_in if is_unnamed else self.at_prefix
        for names in places(named, str(file.parent)):
            if (names or is_unnamed) and (found := find(file.parent.joinpath(*names))):
                return found
        others = self._prefixes(file.parent)
        advice = f"Give one that is: {listed(others)}." if others else "Copy it there, or give its own path."
        raise NotFoundError(f"{file} names the checkpoint {named!r}, which is not in that folder. {advice}")

    def _in_folder(self, folder: Path) -> Stored | None:
        if self.saved_model(folder) or self.is_file(folder / HUB_MARKER):
            return self._of_saved_model(folder)
        if self.is_file(state := folder / "checkpoint") and not is_table(state):
            return self._from_state(state)
        if found := self._unnamed_in(folder):
            return found
        if prefixes := self._prefixes(folder):
            return self._only(folder, prefixes)
        if "variables" in self.names(folder) and (found := self.at_prefix(folder / "variables/variables")):
            return found
        filled = (
            path
            for path in self.versions(folder)
            if self.saved_model(path) or self._prefixes(path) or self.keras_files(path)
        )
        return next(map(self._in_folder, filled), None) or next(
            map(self._from_file, self.keras_files(folder)[:1]), None
        )

    def keras_files(self, folder: Path) -> list[Path]:
        """The file that an unzipped .keras or a TensorFlow.js model starts from, or the only Keras file."""
        names = self.names(folder)
        if "config.json" in names and "model.weights.h5" in names:
            return [folder / "config.json"]
        found = [name for name in names if name.lower().endswith((".h5", ".hdf5", ".keras"))]
        found = found or [name for name in names if name == "model.json"]
        if len(found) > 1:
            paths = listed([folder / name for name in found])
            raise InputError(f"{folder} holds {len(found)} Keras files. Give one of them: {paths}.")
        return [folder / name for name in found if self.is_file(folder / name)]

    def _prefixes(self, folder: Path) -> list[Path]:
        names = self.names(folder)
        stems = {match[1] for name in names if (match := V2_FILE.fullmatch(name) or V1_SHARD.fullmatch(name))}
        if not stems and len(names) <= _MAX_SNIFFED_FILES:
            stems = {name for name in names if self.is_file(folder / name) and is_table(folder / name)}
        return [folder / stem for stem in sorted(stems)]

    def _only(self, path: Path, prefixes: list[Path]) -> Stored:
        if (count := len(prefixes)) > 1:
            raise InputError(f"{path} stands for {count} checkpoints. Give one of them: {listed(prefixes)}.")
        if found := self.at_prefix(prefixes[0]):
            return found
        raise _no_index(prefixes[0])

    def _nothing_at(self, path: Path) -> NotFoundError:
        if storage.is_local(path) and path.is_dir():
            return NotFoundError(f"The folder {path} holds no checkpoint. Give the one with the .index file.")
        nearby = self._prefixes(path.parent) if storage.is_local(path) else []
        advice = f"That folder has: {listed(nearby)}" if nearby else "Check the path"
        absent = NotFoundError(f"There is no checkpoint at {path}. {advice}.")
        return _no_index(path) if path in nearby else absent


def _no_index(prefix: Path) -> NotFoundError:
    return NotFoundError(f"{index_path(prefix)} is missing. The .data files cannot be read without it.")
