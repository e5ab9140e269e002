"""What to compute where the user has not said."""

from collections.abc import Mapping, Sequence

from tfthaw.errors import InputError, NotFoundError
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.signatures import DEFAULT_SIGNATURE
from tfthaw.wording import listed

Names = Sequence[str] | Mapping[str, str]  # of layers, keys or tensors; a mapping gives each a key

HUB_DEFAULT_SIGNATURE = "default"
NAMES_LISTED = 12


def spelled(names: Names | None) -> tuple[str, ...] | None:
    """As on the command line: each is NAME or KEY=NAME."""
    if isinstance(names, Mapping):
        return tuple(f"{key}={name}" for key, name in names.items())
    return None if names is None else (names,) if isinstance(names, str) else tuple(names)


def signature_name(model: BoundModel, wanted: str | None) -> str:
    """`wanted` if it exists, or else the default or only signature."""
    names = list(model.signatures)
    if wanted is None and names:
        defaults = (
            names
            if len(names) == 1
            else [n for n in (DEFAULT_SIGNATURE, HUB_DEFAULT_SIGNATURE) if n in names]
        )
        if not defaults:
            raise InputError(f"{model.path} has no default signature. Choose one of: {', '.join(names)}")
        return defaults[0]
    if wanted is None or wanted not in names:
        raise _no_signature(model, wanted)
    return wanted


def signatures_by_preference(model: BoundModel) -> list[str]:
    return sorted(model.signatures, key=lambda name: name not in (DEFAULT_SIGNATURE, HUB_DEFAULT_SIGNATURE))


def only_output(model: BoundModel) -> str:
    """For a model without signatures: the one tensor that its graph ends in."""
    outputs = likely_outputs(model)
    if len(outputs) != 1:
        raise _no_signature(model, None)
    return outputs[0]


def likeliest(
    model: BoundModel, signature: str | None, inputs: Names | None, outputs: Names | None
) -> tuple[str | None, Names | None, Names | None]:
    """The same, but where they leave a choice, what `show` lists first."""
    if signature is not None or outputs is not None:
        return signature, inputs, outputs
    from tfthaw.graph.naming.likely_ends import likely_endpoints
    from tfthaw.graph.saved_functions import saved_functions

    if model.signatures or model.meta_graph.HasField("object_graph_def"):
        functions = (
            ()
            if model.signatures
            else sorted(saved_functions(model.meta_graph), key=lambda name: name.count("."))
        )
        return next(iter(signatures_by_preference(model) or functions), None), inputs, None
    fed, fetched = ([item["tensor"] for item in side] for side in likely_endpoints(model))
    return None, fed if inputs is None else inputs, fetched or None


def likely_outputs(model: BoundModel) -> list[str]:
    from tfthaw.graph.naming.likely_ends import likely_endpoints

    is_tf2 = model.meta_graph.HasField("object_graph_def")  # its top level only saves and restores
    return [] if is_tf2 else [output["tensor"] for output in likely_endpoints(model)[1]]


def _no_signature(model: BoundModel, wanted: str | None) -> NotFoundError:
    from tfthaw.graph.saved_functions import saved_functions

    sentences = [f"{model.path} has no signature{'' if wanted is None else f' {wanted!r}'}"]
    if model.signatures:
        sentences.append(f"It has: {', '.join(model.signatures)}")
    else:
        likely = ",".join(likely_outputs(model)[:NAMES_LISTED])
        sentences.append(
            f"Name the tensors to compute with --outputs{f', such as {likely}' if likely else ''}"
        )
    if functions := listed(saved_functions(model.meta_graph), NAMES_LISTED):
        sentences.append(f"Its saved functions can be named too: {functions}")
    return NotFoundError(". ".join(sentences))
