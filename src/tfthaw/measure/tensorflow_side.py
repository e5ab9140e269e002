"""TensorFlow as a side of a comparison, in a process of another interpreter."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfthaw import dtypes
from tfthaw.compile.calling.function import Function
from tfthaw.compile.entry import tensor_names
from tfthaw.errors import ExecutionError, NotFoundError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.meta_graphs import tensor_name
from tfthaw.graph.bound_model import BoundModel
from tfthaw.inspect.hazards import find_hazards
from tfthaw.measure import tensorflow_script
from tfthaw.measure.calls import Arrays, signature_of

_REASON_LENGTH = 600
_HARMLESS = ("reads files", "runs an embedded program")  # vocabularies, and JAX


class TensorFlowSide:
    """It reads the model's own files, or else the copy that `save` writes."""

    def __init__(
        self,
        python: storage.PathLike,
        function: Function,
        save: Callable[[Path], Path] | None,
        weights: Path | None,
    ) -> None:
        found = shutil.which(os.path.expanduser(os.fspath(python)))
        if found is None:
            raise NotFoundError(
                f"{python} is not a program. Name the `python` of an environment that has TensorFlow."
            )
        self._python, self._function, self._save = os.path.abspath(found), function, save
        self._weights = weights  # that the user gave for a Keras file
        self.label, self.inputs = "TensorFlow", tensor_names(function.inputs)

    def run(self, feeds: Arrays) -> Arrays:
        with TemporaryDirectory(prefix="tfthaw-") as name:
            folder = Path(name)
            job = self._job(folder) | {"feeds": list(map(tensorflow_script.packed, feeds.values()))}
            (folder / "job.json").write_text(json.dumps(job))
            shutil.copy(tensorflow_script.__file__, folder / "run_in_tensorflow.py")
            # A GPU's default precision is lower, and what is compared is the model.
            environment = {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1", **os.environ}
            command = [self._python, "run_in_tensorflow.py"]
            done = subprocess.run(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
            )
            if not (folder / "reply.json").exists():
                last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise ExecutionError(
                    f"{self._python} ended with the status {done.returncode}, and no result. {last}"
                )
            reply = json.loads((folder / "reply.json").read_text())
        if "error" in reply:
            reason = " ".join(reply["error"].split())[:_REASON_LENGTH]
            path = self._function.origin.compiler.model.path
            raise ExecutionError(f"{self._python} cannot run {path} in TensorFlow. {reason}")
        self.label = f"TensorFlow {reply['version']}{', on a copy that tfthaw wrote' * bool(self._save)}"
        return {
            name: tensorflow_script.unpacked(item, lambda dtype: dtypes.from_name(dtype).numpy)
            for name, item in zip(tensor_names(self._function.outputs), reply["outputs"], strict=True)
        }

    def _job(self, folder: Path) -> dict[str, Any]:
        function = self._function
        request, model, signature = (
            function.origin.request,
            function.origin.compiler.model,
            signature_of(function),
        )
        if request.signature and not signature:
            raise UnsupportedError(
                f"{model.path}: TensorFlow is compared on signatures, not on saved functions."
            )
        tags, is_whole = (
            list(model.meta_graph.meta_info_def.tags),
            signature and not (request.inputs or request.outputs),
        )
        if self._save:
            is_one_file = model.file.kind in ("graph", "meta_graph")
            model = BoundModel(
                self._save(folder / (model.path.name if is_one_file else "model")), tags or None
            )
        _refuse_hazards(model, signature)
        job: dict[str, Any] = {
            "path": str(model.path),
            "assets": {tensor_name(asset.tensor): str(asset.path) for asset in model.assets if asset.path},
            "inputs": list(function.inputs),
            "outputs": list(function.outputs),
            "input_tensors": [tensor_name(name) for spec in function.inputs.values() for name in spec.names],
            "output_tensors": [
                tensor_name(name) for spec in function.outputs.values() for name in spec.names
            ],
        }
        if origin := model.file.origin:
            if not is_whole:
                raise UnsupportedError(
                    f"{model.path}: Keras runs only the whole model. Leave out --inputs and --outputs."
                )
            return job | {
                "loader": "keras",
                "path": str(
                    model.file.folder
                    if model.path.name == "config.json" and not self._weights
                    else model.path
                ),
                "checkpoint": self._weights and str(self._weights),
                "is_keras_3": origin.writer.startswith("Keras 3"),
            }
        if model.file.kind == "saved_model":
            is_dense = all(spec.kind == "dense" for spec in function.inputs.values())
            by_objects = is_whole and is_dense and model.meta_graph.HasField("object_graph_def")
            return job | {
                "loader": "objects" if by_objects else "session",
                "tags": list(model.meta_graph.meta_info_def.tags),
                "signature": signature,
            }
        (folder / "meta_graph.bin").write_bytes(model.meta_graph.SerializeToString())  # for a text file too
        return job | {
            "loader": "graph",
            "path": "meta_graph.bin",
            "checkpoint": _checkpoint_path(model),
            "variables": {node: item.keys[0] for node, item in model.variable_by_node.items() if item.keys},
            "init_ops": model.init_ops,
        }


def _checkpoint_path(model: BoundModel) -> str | None:
    if (checkpoint := model.checkpoint) is None or not model.variables:
        return None
    has_shards = checkpoint.version == 1 and checkpoint.prefix not in checkpoint.files
    return str(checkpoint.prefix) + "-?????-of-?????" * has_shards


def _refuse_hazards(model: BoundModel, signature: str | None) -> None:
    """TensorFlow would do what tfthaw leaves undone."""
    running = {"the init op", "the restore op", f"signature {signature}"}
    for hazard in find_hazards(model):
        if hazard["effect"] not in _HARMLESS and running.intersection(hazard["used_by"]):
            raise UnsupportedError(
                f"{model.path} is not given to TensorFlow, where its {hazard['op']} {hazard['effect']}. "
                "If you trust it, record TensorFlow's outputs in an .npz file, and compare with that."
            )
