"""SentencePiece, on the library that TensorFlow Text uses for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.cores import usable_cores
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, FormatError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.registry import op
from tfthaw.ops.state.lookup import NAMING
from tfthaw.ops.strings import rows
from tfthaw.ops.text.batches import ragged, ragged_records, rows_of, step
from tfthaw.runtime.parallel import thread_limit

_NOT_SAMPLED = (0, 1)  # values of `nbest_size`
_WORTH_A_THREAD, _TEXTS_PER_THREAD = 32, 128


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self._model, self._cores = model, usable_cores()
        self.processor: Any = sentencepiece.SentencePieceProcessor(num_threads=1)
        try:
            self.processor.LoadFromSerializedProto(model)
        except (RuntimeError, ValueError, LookupError, OSError) as error:
            raise FormatError(f"the SentencePiece model is damaged: {str(error)[:200]}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self._model,)

    def encode(self, texts: list[bytes], **options: Any) -> list[Any]:
        """For a list, the library always starts a thread, and waits for it."""
        if len(texts) < _WORTH_A_THREAD:
            return [self.processor.Encode(text, **options) for text in texts]
        threads = min(thread_limit.get() or self._cores, len(texts) // _TEXTS_PER_THREAD or 1)
        return list(self.processor.Encode(texts, num_threads=threads, **options))

    def marks(self, add_bos: Array, add_eos: Array) -> tuple[list[int], list[int]]:
        """The ids that go before and after each text."""
        marks = [self.processor.bos_id()] * add_bos.item(), [self.processor.eos_id()] * add_eos.item()
        if -1 in marks[0] + marks[1]:
            raise ExecutionError("the SentencePiece model has no piece for the begin or end of a sentence")
        return marks

    def detokenize(
        self, tokens: Array, splits: Array, add_bos: Array, add_eos: Array, reverse: Array
    ) -> Array:
        self.marks(add_bos, add_eos)  # they must exist, but have no text
        with _reporting():
            return object_array(
                [self._decode(row[::-1] if reverse else row) for row in rows_of(tokens, splits)]
            )

    def _decode(self, tokens: list[Any]) -> bytes:
        # TensorFlow's older SentencePiece drops all the spaces that lead a text, and not only the first.
        decode: Callable[[list[Any]], bytes] = partial(self.processor.Decode, return_type=bytes)
        return decode(list(dropwhile(lambda token: not decode([token]), tokens)))

    def pieces(self, ids: list[int]) -> list[bytes]:
        return [piece.encode() for piece in self.processor.IdToPiece(ids)]


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, IndexError, ValueError) as error:
        raise ExecutionError(f"SentencePiece says: {error}") from None


@dataclass(frozen=True)
class Encoder:
    """A token is an id or a piece; with offsets, it is a record of that, its start and its end."""

    tokenizer: Tokenizer
    gives_pieces: bool
    gives_offsets: bool
    gives_n_best: bool

    def __call__(
        self, strings: Array, sizes: Array, alphas: Array, add_bos: Array, add_eos: Array, reverse: Array
    ) -> tuple[Array, ...]:
        with _reporting():
            found = self._segmentations(rows.items(strings), sizes, alphas)
        first, last = map(self._as_tokens, self.tokenizer.marks(add_bos, add_eos))
        if first or last or reverse:
            found = [[*first, *row, *last][:: -1 if reverse else 1] for row in found]
        dtype = object if self.gives_pieces else np.int32
        if not self.gives_offsets:
            return ragged(found, dtype)
        (values, *offsets), splits = ragged_records(found, dtype, np.int64, np.int64)
        return values, splits, *offsets

    def _as_tokens(self, marks: list[int]) -> list[Any]:
        values = self.tokenizer.pieces(marks) if self.gives_pieces else marks
        return [(value, 0, 0) for value in values] if self.gives_offsets else values

    def _segmentations(self, texts: list[bytes], sizes: Array, alphas: Array) -> list[list[Any]]:
        if self.gives_n_best:
            if sizes.ndim or sizes < 1:
                raise ExecutionError(f"with return_nbest, nbest_size must be a positive scalar, not {sizes}")
            return [row for text in texts for row in self._n_best(text, sizes.item())]
        if not sizes.ndim and sizes.item() in _NOT_SAMPLED:
            return self._encode(texts)
        settings = zip(
            texts, *(np.broadcast_to(a, len(texts)).tolist() for a in (sizes, alphas)), strict=True
        )
        return [
            self._encode([text], enable_sampling=size not in _NOT_SAMPLED, nbest_size=size, alpha=alpha)[0]
            for text, size, alpha in settings
        ]

    def _encode(self, texts: list[bytes], **options: Any) -> list[list[Any]]:
        encode: Callable[..., list[Any]] = partial(self.tokenizer.encode, texts, **options)
        if not self.gives_offsets:
            return encode(return_type=bytes if self.gives_pieces else int)
        field = "pieces" if self.gives_pieces else "ids"
        return [
            [(value, *span) for value, span in zip(found[field], found["offsets"], strict=True)]
            for found in encode(return_type="offset_mapping", return_bytes=True)
        ]

    def _n_best(self, text: bytes, size: int) -> list[list[Any]]:
        encode: Callable[..., Any] = partial(self.tokenizer.processor.NBestEncode, text, nbest_size=size)
        if not self.gives_offsets:
            return list(encode(return_type=bytes if self.gives_pieces else int))
        return [
            [(p.piece.encode() if self.gives_pieces else p.id, p.begin, p.end) for p in found.pieces]
            for found in encode(return_type="proto").nbests
        ]


@op("SentencepieceOp", ignore=NAMING)
def create(*, model: bytes, context: Context) -> Value:
    return context.resource(partial(Tokenizer, model), "sentencepiece")


@op("SentencepieceTokenizeOp", "SentencepieceTokenizeWithOffsetsOp")
def tokenize(
    handle: Value, strings: Value, sizes: Value, *options: Value, return_nbest: bool, context: Context
) -> list[Value]:
    gives_pieces, gives_offsets = context.output_dtypes[0] is dtypes.string, "Offsets" in context.op
    encoder = Encoder(resolve(handle, Tokenizer), gives_pieces, gives_offsets, return_nbest)
    is_certain = return_nbest or (sizes.is_constant and np.isin(ox.static(sizes), _NOT_SAMPLED).all())
    return step(
        context, encoder, strings, sizes, *options, effect=Effect.NONE if is_certain else Effect.READS
    )


@op("SentencepieceDetokenizeOp")
def detokenize(handle: Value, *inputs: Value, context: Context) -> list[Value]:
    return step(context, resolve(handle, Tokenizer).detokenize, *inputs)


@op("SentencepieceVocabSizeOp")
def vocabulary_size(handle: Value) -> Value:
    return ox.constant(np.int32(resolve(handle, Tokenizer).processor.GetPieceSize()))


@op("SentencepieceIdToStringOp")
def id_to_piece(handle: Value, ids: Value, *, context: Context) -> list[Value]:
    tokenizer = resolve(handle, Tokenizer)

    def kernel(ids: Array) -> Array:
        with _reporting():
            return rows.shaped_like(ids, tokenizer.pieces(ids.ravel().tolist()))

    return step(context, kernel, ids, shapes=[ids.shape])


@op("SentencepieceStringToIdOp")
def piece_to_id(handle: Value, pieces: Value, *, context: Context) -> list[Value]:
    find = resolve(handle, Tokenizer).processor.PieceToId

    def kernel(pieces: Array) -> Array:
        return rows.shaped_like(pieces, find(rows.items(pieces)), np.int32)

    return step(context, kernel, pieces, shapes=[pieces.shape])
