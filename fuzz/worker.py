"""One libFuzzer process: `python -m fuzz.worker TARGET FOLDER [INPUT, or libFuzzer's options]`."""

import inspect
import random
import resource
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

from fuzz.targets import TARGETS

MAX_ADDRESS_SPACE = 4 * 2**30
PARSERS = ("tfthaw.formats.", "tfthaw.tables.", "tfthaw.ops.parsing.", "tfthaw.ops.strings.")
IMPORTER = (*PARSERS, "tfthaw.graph.", "tfthaw.compile.", "tfthaw.ops.", "tfthaw.inspect.")


def instrument(prefixes):
    """Only functions, after their modules are loaded: instrumenting imports would take minutes."""
    for name, module in list(sys.modules.items()):
        if name.startswith(prefixes):
            owners = [module, *(x for x in vars(module).values() if isinstance(x, type))]
            for function in {x for owner in owners for x in vars(owner).values() if inspect.isfunction(x)}:
                if function.__module__ == name:
                    atheris.instrument_func(function)


def record(error, data, findings):
    """Keep the shortest input for each type of error and place, and go on."""
    frames = traceback.extract_tb(error.__traceback__)
    place = [frame for frame in frames if "tfthaw" in Path(frame.filename).parts or frame is frames[0]][-1]
    file = findings / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
    if not file.exists() or len(data) < file.stat().st_size:
        file.write_bytes(data)
        file.with_suffix(".txt").write_text("".join(traceback.format_exception(error)), errors="replace")


def main(name, folder, *options):
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE, MAX_ADDRESS_SPACE))
    target, corpus, findings = TARGETS[name], Path(folder, "corpus"), Path(folder, "findings")
    for part in (corpus, findings, Path(folder, "scratch")):
        part.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=Path(folder, "scratch")))
    for number, seed in enumerate(target.seeds(scratch)):
        (corpus / f"seed-{number}").write_bytes(seed)
        assert target.accepts(seed, scratch), number  # this also loads the modules that are imported on use
    if options and not options[0].startswith("-"):
        print("accepted" if target.accepts(Path(options[0]).read_bytes(), scratch) else "refused")
        return
    instrument(IMPORTER if target.is_structured else PARSERS)

    def attempt(data):
        try:
            target.accepts(data, scratch)
        except Exception as error:
            record(error, data, findings)

    def mutate(data, max_size, seed):
        mutated = target.mutate(data, random.Random(seed))
        return mutated if len(mutated) <= max_size else data

    arguments = [name, str(corpus), f"-artifact_prefix={findings}/", *options]
    atheris.Setup(arguments, attempt, **({"custom_mutator": mutate} if target.is_structured else {}))
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
