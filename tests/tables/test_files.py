"""Reading and writing table files."""

import bz2
import csv
import gzip
import json
import lzma
import re
import sys
import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support.cli import tfthaw
from support.examples import example

from tfthaw import FormatError, InputError, TfthawError, predict

CLEAN = "id,code,size,count\n01,007,0.5,1\n02,é,-1e1,2\n"
WANT = {"id": ["01", "02"], "label": ["007!", "é!"], "total": [2, -18]}
ROWS = [{"id": n, "code": f"{n:03}", "size": n / 4, "count": -n} for n in range(40)]
SCORES = [{"id": n, "label": f"{n:03}!", "total": -n / 2} for n in range(40)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ", ").replace(" é", '"é"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n"),
        "Sizes, by code\n,,,\n" + CLEAN,
        "Size,,,\n" + CLEAN,
        CLEAN.replace("id,code,size", " ID ,Code, SIZE"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("0.5,1", " .5 ,+1.0"),
        re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
        re.sub(r"([^,\n]+)", r'"\1"', CLEAN).replace(",", ", "),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipped")
def test_csv_as_people_save_it(function, tmp_path, text):
    assert predict(function(), write(tmp_path / "t.csv", text), keep="id").to_pydict() == WANT


def test_other_encodings_and_decimal_commas(function, tmp_path):
    file = write(tmp_path / "t.csv", CLEAN.replace(",", ";").replace(".", ",").encode("utf-16"))
    with pytest.raises(FormatError, match=r"not UTF-8 text.*--encoding"):
        predict(function(), file)
    with pytest.raises(InputError, match=r"'0,5' is not a number.*--decimal-comma"):
        predict(function(), file, encoding="utf-16")
    assert predict(function(), file, keep="id", encoding="utf-16", decimal_comma=True).to_pydict() == WANT


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3,a,,1", "t.csv, row 3 (line 6), column 'size': the cell is empty"),
        ("3,,1,1", "row 3 (line 6), column 'code': the cell is empty"),
        ("3,a, ,1", "column 'size': the cell is empty"),
        ("3,a,NaN,1", "column 'size': 'NaN' is not a number"),
        ("3,a,1e999,1", "'1e999' is not a number"),
        ("3,a,1,1.5", "column 'count': '1.5' is not a whole number"),
        ("3,a,1,0x10", "'0x10' is not a whole number"),
        ("3,a,1,3000000000", "3000000000 does not fit in int32"),
        ("3,a,1,1,1", "row 3 (line 6): it has 5 cells, but the header has 4"),
        ('3,a,1,"1\n4,b,1,1', "line 6: a quote is not closed"),
        ('3,"a,1,1\n4,"b",1,1', "line 6: a quote is not closed"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(function, tmp_path, small_chunks, row, message):
    file = write(tmp_path / "t.csv", f"Title\n{CLEAN}\n{row}\n")
    with pytest.raises(TfthawError, match=re.escape(message)):
        predict(function(), file, tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [file]


def test_a_value_is_not_taken_for_the_header(function, tmp_path):
    with pytest.raises(InputError, match="Its columns are: 'id', 'body'"):
        predict(function("words"), write(tmp_path / "t.csv", "id,body\n1,a\n2,text\n3,b\n"))


def test_an_empty_cell_takes_the_default(function, tmp_path):
    file = write(tmp_path / "t.csv", 'age,fare,city,stops\n1,,,\n2,"","","[1, 2]"\n3,1,x,4\n')
    want = {"place": ["nowhere", "nowhere", "x"], "total": [1.5, 5.5, 8]}
    assert predict(function("examples"), file).to_pydict() == want


@given(st.lists(st.text('ab ,;"\n\r\\é\u2028', min_size=1), min_size=1, max_size=12))
def test_any_text_survives(function, tmp_path_factory, small_chunks, codes):
    folder = tmp_path_factory.mktemp("text")
    with open(folder / "t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["size", "code", "count"], *([1, code, 1] for code in codes)])
    predict(function(), folder / "t.csv", folder / "out.jsonl", keep="code")
    lines = (folder / "out.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"code": code, "label": f"{code}!", "total": 3} for code in codes]


def test_every_format_gives_the_same_rows(function, tmp_path, small_chunks):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "t.parquet", row_group_size=6)
    records = [example(**{**row, "code": [row["code"].encode()]}) for row in ROWS]
    text = json_lines(ROWS).encode()
    for file in [
        tmp_path / "t.parquet",
        write(tmp_path / "t.jsonl", b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n")),
        write(tmp_path / "t.jsonl.gz", gzip.compress(text[:99]) + gzip.compress(text[99:])),
        write(tmp_path / "t.jsonl.bz2", bz2.compress(text)),
        write(tmp_path / "t.jsonl.xz", lzma.compress(text)),
        write(tmp_path / "t.jsonl.zst", pa.compress(text, "zstd", asbytes=True)),
        write_records(tmp_path / "t.tfrecord", records),
        write_records(tmp_path / "t-00000-of-00001", records, "GZIP"),
        write_records(tmp_path / "t.tfrecord-00000-of-00001", records, "ZLIB"),
    ]:
        assert predict(function(), file, keep="id").to_pylist() == SCORES, file


def test_records_go_to_a_model_that_parses_them(function, tmp_path, small_chunks):
    records = [example(age=[n], stops=[n] * (n // 10)) if n > 9 else example(age=[n]) for n in range(30)]
    file = write_records(tmp_path / "t.tfrecord", records)
    result = predict(function("examples"), file, keep=["age"])
    assert result["age"].to_pylist() == list(range(30))
    assert result["total"].to_pylist() == [n + n * (n // 10) + 0.5 for n in range(30)]
    with pytest.raises(InputError, match=r"t.tfrecord, row 31: the model rejects it.*age"):
        predict(function("examples"), write_records(file, [*records, example(fare=[1.0])]))


def test_damaged_files(function, tmp_path):
    records = write_records(tmp_path / "t.tfrecord", [example(x=[1.0])] * 3).read_bytes()
    for name, content, message in [
        ("t.tfrecord", records[:-1], "record 3 is cut short"),
        ("t.tfrecord", records[:-5] + b"!" + records[-4:], "record 3 fails its checksum"),
        ("t.csv.gz", gzip.compress(b"x\n" + b"1\n" * 999)[:-12], "damaged or cut short"),
        ("t.parquet", b"PAR1 and no more", "damaged or cut short"),
        ("t.csv", b"", "is empty"),
        ("t.xlsx", b"PK\3\4", "is not a Parquet, CSV, JSON Lines or TFRecord file"),
        ("t.json", b'[{"x": 1}]', "line 1: this is not one JSON object"),
        ("t.jsonl", b'{"x": 1}\n{"x": 1\n', "line 2: this is not one JSON object"),
        ("t.jsonl", b'{"x": 1}\n\n{"x": "a"}\n', r"row 2 \(line 3\), column 'x': 'a' is not a number"),
        ("t.jsonl", b'{"x": 1}\n{}\n', "row 2 .*the cell is empty"),
    ]:
        with pytest.raises(TfthawError, match=f"{name}.*{message}"):
            predict(function("checked"), write(tmp_path / name, content))


def test_json_types_may_change_along_the_file(function, tmp_path, small_chunks):
    notes = [None] * 9 + [1] * 9 + [1.5] * 9
    rows = [{"age": 1, "note": note, "day": "2020-01-01"} for note in notes]
    rows.append({"age": 1, "fare": 3, "city": "x", "stops": [1], "day": "", "note": 2})
    with warnings.catch_warnings(action="error"):  # no default stands in for a whole column
        predict(
            function("examples"),
            write(tmp_path / "t.jsonl", json_lines(rows)),
            tmp_path / "o.parquet",
            keep=["note", "day"],
        )
    result = pq.read_table(tmp_path / "o.parquet").to_pydict()
    assert result["note"] == [*notes, 2]
    assert result["day"] == ["2020-01-01"] * 27 + [""]
    assert result["total"] == [1.5] * 27 + [5]


def test_folders_and_patterns(function, tmp_path):
    for number in range(4):
        rows = json_lines(ROWS[10 * number : 10 * number + 10])
        write(tmp_path / f"data/day={number // 2}/part-{number}.jsonl", rows)
    write(tmp_path / "data/_SUCCESS", "")
    (tmp_path / "data/day=0/loop").symlink_to(tmp_path / "data/day=0")
    for tables in (
        tmp_path / "data",
        tmp_path / "data/*/*.jsonl",
        sorted(tmp_path.glob("data/d*")),
    ):
        assert predict(function(), tables, keep="id").to_pylist() == SCORES
    assert predict(function(), tmp_path / "data", keep="day")["day"].to_pylist() == ["0"] * 20 + ["1"] * 20
    with pytest.raises(TfthawError, match=r"no table, .* at .*nothing"):
        predict(function(), tmp_path / "nothing*")


def test_text_outputs(function, tmp_path):
    table = pa.table({"id": ["007", None], "x": [[1, 0.1], [float("nan"), -float("inf")]]})
    for name in ("o.csv", "o.jsonl.gz"):
        assert predict(function("vector"), table, tmp_path / name, keep="id") == 2
    assert (tmp_path / "o.csv").read_text() == '"id","y"\n"007","[2.0,0.2]"\n,"[NaN,-Infinity]"\n'
    assert gzip.decompress((tmp_path / "o.jsonl.gz").read_bytes()) == (
        b'{"id":"007","y":[2.0,0.2]}\n{"id":null,"y":[NaN,-Infinity]}\n'
    )


@pytest.mark.parametrize(("name", "content"), [("t.csv", "id,x\n"), ("t.jsonl", ""), ("t.tfrecord", "")])
def test_a_table_without_rows(function, tmp_path, name, content):
    assert (
        predict(function("vector"), write(tmp_path / name, content), tmp_path / "o.parquet", keep="id") == 0
    )
    assert pq.read_table(tmp_path / "o.parquet").column_names == ["id", "y"]


def test_progress_reaches_the_total(function, tmp_path, small_chunks):
    file, calls = write(tmp_path / "t.jsonl", json_lines(ROWS)), []
    predict(function(), file, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls) and calls[-1] == (file.stat().st_size,) * 2


def test_the_command(model, tmp_path):
    file, target = write(tmp_path / "t.csv", "id,a,b\n007,1,2\n"), tmp_path / "o.csv"
    arguments = ["predict", model, file, "--signature", "vector", "--column", "x=a,b", "--keep", "id"]
    assert tfthaw(*arguments, "--output", target).stdout == f"wrote 1 row to {target}\n"
    assert target.read_text() == '"id","y"\n"007","[2.0,4.0]"\n'
    assert "already exists" in tfthaw(*arguments, "--output", target).stderr
    assert tfthaw(*arguments, "--output", target, "--force").exit_code == 0
    assert "one of the tables to score" in tfthaw(*arguments, "--output", file, "--force").stderr
    assert "does not name a format" in tfthaw(*arguments, "--output", tmp_path / "o.xlsx").stderr


@pytest.mark.parametrize(
    ("module", "extra", "options"), [("pyarrow", "table", []), ("ray", "ray", ["--ray"])]
)
def test_a_missing_extra_gives_the_install_command(model, monkeypatch, module, extra, options):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"[{extra}]" in tfthaw("predict", model, "t.csv", "--output", "o.csv", *options).stderr
