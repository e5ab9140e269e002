"""The fuzz target for StableHLO bytecode. An input is one program, which is read and then lowered."""

from contextlib import suppress
from pathlib import Path

from tfthaw.compile.sizes import evaluate_within_limits
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.formats.stablehlo.reader import read_program
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.ir import Block, NotStaticError
from tfthaw.ops.xla.call_module import lower_program

SEEDS = Path(__file__).parent / "program_seeds"  # tools/generate_program_seeds.py writes them


def fuzz_program(fields, folder):
    program = read_program(fields[0])
    types = [program.types[value] for value in program.functions["main"].arguments]
    inputs = [parameter(*kind) for kind in types if isinstance(kind, Tensor)]
    with building(Block(inputs), evaluate_within_limits), suppress(NotStaticError):
        lower_program(fields[0], inputs, [b"CPU"])


def program_seeds(folder):
    return [[path.read_bytes()] for path in sorted(SEEDS.glob("*.mlirbc"))]


def mutate_in_place(data, dice):
    """Sections state their sizes, so an insertion would seldom get past the first check."""
    data = bytearray(data)
    for _ in range(dice.randint(1, 2)):
        position = dice.randrange(len(data))
        data[position] = dice.choice([dice.randrange(256), (data[position] + dice.choice([-2, 2])) % 256])
    return bytes(data)
