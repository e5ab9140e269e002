"""Builds the tokenizers for ecosystem.py, and sentences for them: python benchmarks/text_models.py FOLDER

The words are made up, drawn by Zipf's law. No sentence is timed twice, so a cache of them gains nothing.
"""

import io
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from ecosystem_engines import write_inputs

LENGTH, WORD_COUNT, BATCHES = 128, 200_000, 20
MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
SYLLABLES = [a + b + c for a in ["", *"bcdfghlmnprstvw", "st", "th"] for b in "aeiou" for c in ["", *"nrst"]]
rng = np.random.default_rng(0)


def made_up_words():
    """By falling frequency. Rare ones are longer, and a few have accents."""
    picks = rng.integers(len(SYLLABLES), size=(WORD_COUNT, 4))
    sizes = 1 + np.searchsorted([150, 5_000, 50_000], np.arange(WORD_COUNT))
    words = ["".join(SYLLABLES[pick] for pick in row[:size]) for row, size in zip(picks, sizes, strict=True)]
    return [word.replace("e", "é") if rank % 20 == 19 else word for rank, word in enumerate(words)]


WORDS = np.array(made_up_words(), object)
ODDS = 1 / (np.arange(WORD_COUNT) + 2.7) ** 1.05


def sentences(count):
    """Of 20 words on average."""
    lengths = rng.integers(5, 36, count)
    words = rng.choice(WORDS, lengths.sum(), p=ODDS / ODDS.sum())
    words[rng.random(len(words)) < 0.08] += ","
    found = [" ".join(row).capitalize() + "." for row in np.split(words, lengths.cumsum()[:-1])]
    return np.array([sentence.encode() for sentence in found], object)


def vocabulary():
    plain = [word.replace("é", "e") for word in WORDS]
    endings = Counter(f"##{word[-size:]}" for word in plain for size in (2, 3, 4, 5))
    letters = [mark + letter for letter in "abcdefghijklmnopqrstuvwxyz" for mark in ("", "##")]
    common = [ending for ending, _ in endings.most_common(6000)]
    return list(dict.fromkeys([*MARKS, ".", ",", *letters, *common, *plain]))[:30_000]


def sentencepiece_model():
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(30_000)), model_writer=file, vocab_size=16_000, minloglevel=2
    )
    return file.getvalue()


def bert_inputs(ids):
    segments = text.RoundRobinTrimmer(LENGTH - 2).trim([ids.merge_dims(1, -1)])
    ids, types = text.combine_segments(segments, MARKS.index("[CLS]"), MARKS.index("[SEP]"))
    ids, mask = text.pad_model_inputs(ids, LENGTH)
    return {"ids": ids, "mask": mask, "types": text.pad_model_inputs(types, LENGTH)[0]}


def padded(ids):
    return {"ids": ids.to_tensor(shape=[None, LENGTH])}


def save(path, tokenizer, pack):
    module = tf.Module()
    module.tokenizer = tokenizer
    serve = tf.function(
        lambda x: pack(tokenizer.tokenize(x)), input_signature=[tf.TensorSpec([None], tf.string)]
    )
    tf.saved_model.save(module, path, serve)
    measures = {
        "First 1,000 sentences": [{"x": sentences(1000)}],
        "Warm, 1,000 sentences": [{"x": sentences(1000)} for _ in range(BATCHES)],
        "Warm, 1 sentence": [{"x": batch} for batch in sentences(300)[:, None]],
    }
    write_inputs(path, {"x": sentences(1)}, measures)


if __name__ == "__main__":
    folder, words, proto = Path(sys.argv[1]), vocabulary(), sentencepiece_model()
    contents = tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words)))
    save(
        folder / "BERT",
        text.BertTokenizer(tf.lookup.StaticVocabularyTable(contents, 1), lower_case=True),
        bert_inputs,
    )
    save(folder / "Fast BERT", text.FastBertTokenizer(words, lower_case_nfd_strip_accents=True), bert_inputs)
    save(folder / "SentencePiece", text.SentencepieceTokenizer(proto, add_eos=True), padded)
    save(folder / "Fast SentencePiece", text.FastSentencepieceTokenizer(proto, add_eos=True), padded)
