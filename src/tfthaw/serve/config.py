"""Which models to serve, from flags and config files, and where their versions lie."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from tfthaw.errors import FormatError, InputError, NotFoundError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.proto import serving
from tfthaw.proto.methods import MessageMethods
from tfthaw.serve.options import Options
from tfthaw.wording import listed

M = TypeVar("M", bound=MessageMethods)

MAX_VERSION = 2**63 - 1
_VERSION = re.compile(r"[0-9]{1,19}")
_MODEL_FILES = {"saved_model.pb", "saved_model.pbtxt", "tfhub_module.pb", "export.meta"}


@dataclass(frozen=True)
class Source:
    """A model's name, its place, and which of its versions to serve."""

    name: str
    path: Path
    is_base_path: bool = True  # False if `path` is itself the only version
    latest: int | None = 1  # None for all
    specific: frozenset[int] | None = None
    labels: Mapping[str, int] = field(default_factory=dict)

    def versions(self) -> dict[int, Path]:
        """Those that the policy allows, the newest first."""
        if not self.is_base_path:
            return {_version(self.path.name) or 1: self.path}
        names = storage.list_names(self.path)
        found = {number: self.path / name for name in names if (number := _version(name)) is not None}
        if not found and _MODEL_FILES.intersection(names):
            raise InputError(
                f"{self.path} is a model, not a folder of numbered versions. "
                f"Move it to {self.path / '1'}, or run: tfthaw serve {self.path}"
            )
        if not names and storage.is_local(self.path) and not self.path.is_dir():
            raise NotFoundError(f"Could not find base path {self.path} for servable {self.name}.")
        allowed = found.keys() if self.specific is None else found.keys() & self.specific
        return {number: found[number] for number in sorted(allowed, reverse=True)}


def _version(name: str) -> int | None:
    return int(name) if _VERSION.fullmatch(name) and int(name) <= MAX_VERSION else None


def read_config(kind: type[M], file: storage.PathLike) -> M:
    """A config file in protobuf's text format."""
    path = storage.as_path(file)
    data = storage.read_file(path)
    try:
        return kind.from_text(data.decode("utf-8-sig"))
    except (FormatError, UnicodeDecodeError) as error:
        raise FormatError(f"Invalid protobuf file: '{path}'. {error}") from None


def sources_of_options(options: Options) -> list[Source]:
    if options.model_config_file:
        return sources_of_config(read_config(serving.ModelServerConfig, options.model_config_file))
    path = _full_path(options.model or options.model_base_path or "")
    is_base_path = True
    if options.model:
        names = [] if storage.is_file(path) else storage.list_names(path)
        is_base_path = _MODEL_FILES.isdisjoint(names) and any(map(_VERSION.fullmatch, names))
    return [Source(options.model_name, path, is_base_path)]


def sources_of_config(config: serving.ModelServerConfig) -> list[Source]:
    if not config.HasField("model_config_list"):  # a file that is being rewritten is empty for a moment
        raise InputError("The config has no model_config_list.")
    sources = [_source(model) for model in config.model_config_list.config]
    names = [source.name for source in sources]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"Illegal to list model {listed(repeated)} multiple times in config list.")
    return sources


def _source(config: serving.ModelConfig) -> Source:
    if not (config.name and config.base_path):
        raise InputError("Each model in the config needs a name and a base_path.")
    if config.model_platform not in ("", "tensorflow") or config.model_type == serving.OTHER:
        raise UnsupportedError(f"Model {config.name} requests unsupported platform {config.model_platform}.")
    if config.logging_config.sampling_config.sampling_rate:
        raise UnsupportedError(f"Model {config.name} has a logging_config, and tfthaw logs no requests.")
    policy = config.model_version_policy
    choice = policy.WhichOneof("policy_choice")
    return Source(
        config.name,
        _full_path(config.base_path),
        latest=None if choice in ("all", "specific") else max(policy.latest.num_versions, 1),
        specific=frozenset(policy.specific.versions) if choice == "specific" else None,
        labels=dict(config.version_labels),
    )


def _full_path(path: storage.PathLike) -> Path:
    found = storage.as_path(path)
    return found.absolute() if storage.is_local(found) else found
