"""The versions that are served, kept in step with their folders.

Requests take no lock: they read a model's `Versions`, which are replaced whole and never changed.
"""

import gc
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfthaw.errors import TfthawError
from tfthaw.proto import serving
from tfthaw.serve.allocator import return_freed_memory
from tfthaw.serve.config import Source
from tfthaw.serve.options import Options
from tfthaw.serve.servable import Servable
from tfthaw.serve.status import StatusError, internal_error, invalid, log, public_error
from tfthaw.serve.warmup import warm_up

MAX_ENDED_VERSIONS = 16  # of a model, in its status
_State = serving.ModelVersionStatus


@dataclass(frozen=True)
class Versions:
    source: Source
    available: Mapping[int, Servable] = field(default_factory=dict)  # the newest first
    failed: Mapping[int, StatusError] = field(default_factory=dict)
    ended: tuple[int, ...] = ()


class Repository:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.models: Mapping[str, Versions] = {}
        self._loading: tuple[str, int] | None = None
        self._changing = threading.Lock()
        self._complaints: dict[str, str] = {}  # the last one about each model's folder
        self._has_garbage = False

    @property
    def is_ready(self) -> bool:
        return all(versions.available for versions in self.models.values())

    def find(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        if not name:
            raise invalid("ModelSpec has no name specified.")
        if label is not None:
            version = self._labelled(name, label)
        if (versions := self.models.get(name)) is not None:
            for number, servable in versions.available.items():
                if version is None or version == number:
                    return servable
        wanted = f"Latest({name})" if version is None else f"Specific({name}, {version})"
        raise StatusError(serving.NOT_FOUND, f"Servable not found for request: {wanted}")

    def _labelled(self, name: str, label: str) -> int:
        versions = self.models.get(name)
        if versions is None or label not in versions.source.labels:
            raise invalid(f"Unrecognized servable version label: {label}")
        return versions.source.labels[label]

    def status(
        self, name: str, version: int | None = None, label: str | None = None
    ) -> serving.GetModelStatusResponse:
        if label is not None:
            version = self._labelled(name, label)
        states: dict[int, tuple[int, StatusError | None]] = {}
        if (loading := self._loading) and loading[0] == name:
            states[loading[1]] = (_State.LOADING, None)
        if (versions := self.models.get(name)) is not None:
            states = dict.fromkeys(versions.ended, (_State.END, None)) | states
            states |= {number: (_State.END, error) for number, error in versions.failed.items()}
            states |= dict.fromkeys(versions.available, (_State.AVAILABLE, None))
        if version is not None and version not in states:
            raise StatusError(serving.NOT_FOUND, f"Could not find version {version} of model {name}")
        if not states:
            raise StatusError(serving.NOT_FOUND, f"Could not find any versions of model {name}")
        response = serving.GetModelStatusResponse()
        for number in sorted(states, reverse=True) if version is None else [version]:
            state, error = states[number]
            status = {"error_code": error.code, "error_message": error.message} if error else {}
            response.model_version_status.add(version=number, state=state, status=status)
        return response

    def configure(self, sources: Iterable[Source], *, must_load: bool) -> None:
        """Serve these models and no others. If this raises, nothing has changed.

        With `must_load`, it is an error if all of a model's versions fail.
        """
        with self._changing:
            updated = {}
            for source in sources:
                before = self.models.get(source.name) or Versions(source)
                updated[source.name] = after = self._updated(before, source, source.versions(), must_load)
                self._check_labels(self.models.get(source.name), after)
            self._publish(updated)

    def _check_labels(self, before: Versions | None, after: Versions) -> None:
        earlier = before.source.labels if before else {}
        may_be_early = self._options.allow_version_labels_for_unavailable_models
        for label, version in after.source.labels.items():
            if version not in after.available and not (
                may_be_early and earlier.get(label, version) == version
            ):
                raise StatusError(
                    serving.FAILED_PRECONDITION,
                    f"Request to assign label to version {version} of model {after.source.name}, "
                    "which is not currently available for inference",
                )

    def poll(self) -> None:
        for name in list(self.models):
            with self._changing:
                self._poll_model(name)
        if self._has_garbage:  # by now, the requests that used an old version have usually ended
            self._has_garbage = False
            gc.collect()
            return_freed_memory()

    def _poll_model(self, name: str) -> None:
        if (before := self.models.get(name)) is None or not before.source.is_base_path:
            return
        try:
            paths = before.source.versions()
        except TfthawError as error:
            self._complain(name, str(error))
        else:
            self._publish({**self.models, name: self._updated(before, before.source, paths)})

    def _complain(self, name: str, complaint: str) -> None:
        if complaint and self._complaints.get(name) != complaint:
            log.warning("%s", complaint)
        self._complaints[name] = complaint

    def _updated(
        self, before: Versions, source: Source, paths: Mapping[int, Path], must_load: bool = False
    ) -> Versions:
        """An older version stands in for one that fails. If none loads, those that are serving stay."""
        self._complain(
            source.name, "" if paths else f"No versions of {source.name} found under {source.path}."
        )
        available: dict[int, Servable] = {}
        failed: dict[int, StatusError] = {}
        for number, path in paths.items():
            if len(available) == source.latest:
                break
            if (current := before.available.get(number)) is not None:
                available[number] = current
                if current.path == path and not current.was_incomplete():
                    continue
            try:
                available[number] = self._load(source.name, number, path)
            except Exception as error:
                if must_load and not available and len(failed) + 1 == len(paths):
                    raise
                failed[number] = self._failure(before, number, path, error)
            finally:
                self._loading = None
        available = available or dict(before.available)
        ended = [number for number in (*before.ended, *before.available) if number not in available]
        return Versions(source, available, failed, tuple(ended[-MAX_ENDED_VERSIONS:]))

    def _failure(self, before: Versions, number: int, path: Path, error: Exception) -> StatusError:
        """What the status says. It has no traceback, whose frames would keep the weights in memory."""
        name, is_bug = before.source.name, not isinstance(error, TfthawError | MemoryError)
        shown = internal_error() if is_bug else public_error(error, [path], f"{name}/{number}")
        if number not in before.failed or before.failed[number].message != shown.message:
            log.error("Failed to load %s version %d: %s", name, number, str(error), exc_info=is_bug)
        self._has_garbage = True
        return StatusError(shown.code, shown.message)

    def _load(self, name: str, number: int, path: Path) -> Servable:
        self._loading, start = (name, number), time.monotonic()
        servable = Servable(name, number, path, self._options)
        records = warm_up(servable) if self._options.enable_model_warmup else 0
        warmed = f", with {records} warm-up records" * bool(records)
        log.info("Loaded %s from %s in %.2f s%s", str(servable), path, time.monotonic() - start, warmed)
        return servable

    def _publish(self, models: Mapping[str, Versions]) -> None:
        kept = {servable for versions in models.values() for servable in versions.available.values()}
        before, self.models = self.models, models
        for versions in before.values():
            for servable in set(versions.available.values()) - kept:
                log.info("Unloaded %s", str(servable))
                self._has_garbage = True
