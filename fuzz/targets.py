"""The table of targets."""

from collections.abc import Callable
from typing import NamedTuple

from fuzz import checkpoints, forests, graphs, keras_files, programs, records, tokenizers
from fuzz.graph_mutations import mutate_graph
from tfthaw import TfthawError

# An input is a list of fields. Mutations shift them without harm, as no lengths are stored.
SEPARATOR = b"<|>"


def mutate_bytes(data, dice):
    """What stands in for libFuzzer's mutations in the tests."""
    data = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        start = dice.randrange(len(data) + 1)
        data[start : start + dice.choice([0, 1, 1, 1, 4])] = dice.choice(
            [b"", dice.randbytes(1), bytes([dice.randrange(34)]), b"\xff" * 9 + b"\1"]
        )
    return bytes(data)


class Target(NamedTuple):
    check: Callable
    seed_fields: Callable
    mutate: Callable = mutate_bytes
    is_structured: bool = False  # an input is one message, which `mutate` keeps well formed
    quick_count: int = 600  # of inputs in the tests

    def seeds(self, folder):
        return [SEPARATOR.join(fields) for fields in self.seed_fields(folder)]

    def accepts(self, data, folder):
        try:
            self.check([data] if self.is_structured else data.split(SEPARATOR), folder)
        except TfthawError:
            return False
        return True


TARGETS = {
    "table": Target(checkpoints.fuzz_table, checkpoints.table_seeds),
    "bundle": Target(checkpoints.fuzz_bundle, checkpoints.bundle_seeds),
    "v1": Target(checkpoints.fuzz_v1, checkpoints.v1_seeds),
    "iterator": Target(checkpoints.fuzz_iterator, checkpoints.iterator_seeds),
    "objects": Target(checkpoints.fuzz_objects, checkpoints.objects_seeds),
    "tensor": Target(checkpoints.fuzz_tensor, checkpoints.tensor_seeds),
    "tfrecord": Target(records.fuzz_records, records.record_seeds),
    "tokenizer": Target(tokenizers.fuzz_tokenizer, tokenizers.tokenizer_seeds),
    "stablehlo": Target(programs.fuzz_program, programs.program_seeds, programs.mutate_in_place),
    "forest": Target(forests.fuzz_forest, forests.forest_seeds, programs.mutate_in_place, quick_count=150),
    "hdf5": Target(keras_files.fuzz_hdf5, keras_files.hdf5_seeds, quick_count=60),
    "keras_json": Target(keras_files.fuzz_architecture, keras_files.architecture_seeds),
    "graph": Target(graphs.fuzz_graph, graphs.graph_seeds, mutate_graph, is_structured=True, quick_count=200),
}
