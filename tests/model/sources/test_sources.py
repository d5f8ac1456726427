# ruff: noqa: E501
import gzip
import json
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pyarrow as pa
import pytest

from feat2vec.model.errors import BadInput
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from tests.model.exports import json_lines, lines, workbook

FIELDS = {
    "name": "text",
    "prix été": "number",
    "tags": "categories",
    "day": "date",
    "ok": "boolean",
}
HEADER = "id,name,prix été,tags,day,ok\n"
CLEAN = HEADER + '007,"Tea, green",1234.5,a|b,2024-03-01,true\n8,Café,,b,2024-03-20,false\n'
RECORDS = [
    {"id": "007", "name": "Tea, green", "prix été": 1234.5, "tags": ["a", "b"], "day": "2024-03-01", "ok": True},
    {"id": "8", "name": "Café", "tags": ["b"], "day": "2024-03-20", "ok": False},
]  # fmt: skip
SHEET = [
    [],
    [None, "Stock list"],
    [None, *HEADER.strip().split(",")],
    [None, "007", "Tea, green", 1234.5000000000002, "a|b", (45352,), "true"],
    [None, 8, "Café", None, "b", (45371,), "false"],
]


def read(folder, source, fields=FIELDS, **keys):
    schema, _ = read_config(
        {"tables": {"t": {"source": source, "id": "id", "fields": fields, **keys}}}
    )
    rows = read_sources(schema, folder).rows["t"]
    return [{"id": key} | record for key, record in zip(rows.keys, rows.records())]


def read_file(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(folder, name, **options)


@pytest.mark.parametrize("query", [None, "select * from rows"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN),
        ("zipped.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("odd [1].csv", CLEAN),
        ("windows.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("title.csv", "Stock list, by name\n\n" + CLEAN.replace("\n8", "\n,,,,,\n\n8") + ",,,,,\n"),
        ("header.csv", CLEAN.replace(HEADER, " ID ,Name,PRIX_E\u0301TE\u0301,Tags,Day,OK\n")),
        ("joined.csv", CLEAN.replace("\n8", f"\n{HEADER}8")),
        ("german.csv", HEADER.replace(",", ";") + "007;Tea, green;1.234,5;a, b;01.03.2024;Yes\n8;Café;NA;b;20.03.2024;no\n"),
        ("us.tsv", HEADER.replace(",", "\t") + '007\tTea, green\t1,234.50\t["a", "b"]\t3/1/2024\t1\n8\tCafé\tnull\tb\t3/20/2024\t0\n'),
        ("lines.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("list.jsonl", json.dumps(RECORDS, indent=1)),
        ("indented.json", "".join(json.dumps(record, indent=1) for record in RECORDS)),
        ("nan.jsonl", json_lines({"prix été": float("nan")} | record for record in RECORDS)),
        ("floats.csv", CLEAN.replace("\n8,Café,", "\n8.0,Café,NaN").replace("1234.5", '"$1,234.50"')),
        ("spaces.csv", CLEAN.replace("true\n", '"true" \n').replace('green"', 'green" ')),
        ("days.csv", CLEAN.replace("2024-03-01", "45352").replace("2024-03-20", "45371")),
        ("colons.dat", CLEAN.replace(",", "::").replace('"Tea:: green"', "Tea, green")),
        ("book.xlsx", workbook(Notes=[["Read me"]], Stock=SHEET)),
        ("list.json", json.dumps(RECORDS, indent=1)),
        ("wrapped.json", json.dumps({"count": 2, "products": RECORDS})),
    ],
)  # fmt: skip
def test_files_as_people_save_them(tmp_path, name, content, query):
    assert read_file(tmp_path, name, content, query=query) == RECORDS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.replace("tags", "labels"), "a.csv: no column 'tags'"),
        ("a.csv", CLEAN.replace("1234.5", "cheap"), "line 2, column 'prix été': expected a number"),
        ("a.csv", CLEAN.replace("1234.5", "Infinity"), "line 2, column 'prix été'"),
        ("a.csv", CLEAN.replace("\n8,", "\n007,"), "line 3: the id '007' is also at .*line 2"),
        ("a.csv", CLEAN.replace("\n8,", "\n,"), "line 3: 'id' is empty"),
        ("a.csv", CLEAN + "Total,,1234.5,,,\n", "line 4: this looks like a row of totals"),
        ("a.csv", CLEAN + "9,short\n", "line 4: 2 cells, but the header has 6"),
        ("a.csv", CLEAN + "9,a,b,1,c,2024-01-01,no\n", "line 4: 7 cells"),
        ("a.csv", CLEAN + '9,"open,1,a,2024-01-01,no\n', "line 4: check its quotes"),
        ("a.csv", CLEAN.replace("2024-03-01", "01/03/2024"), "line 2, column 'day'.*day_first"),
        ("a.csv", CLEAN.replace("1234.5", '"1,234"'), "line 2.*decimal"),
        ("a.csv", HEADER.replace(",", ";") + "1;a;1.234;a;;\n", "line 2.*decimal"),
        ("a.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "", "the file is empty"),
        ("a.csv.gz", CLEAN, "cannot be read"),
        ("a.xlsx", b"PK", "cannot be read as a workbook"),
        ("a.xlsx", workbook(S=[*SHEET, [None, 9, "a", "cheap"]]), "sheet 'S', row 6, column 'prix été'"),
        ("a.xlsx", workbook(A=SHEET, B=SHEET), 'add sheet = "A"'),
        ("a.csv", CLEAN.replace("1234.5", "2 kg").replace("Café,", "Café,3 g"), "line 2.*in 'g', got '2 kg'"),
        ("a.csv", CLEAN.replace("1234.5", "2k").replace("Café,", "Café,300"), "line 2.*set unit = 'k'"),
        ("a.csv", CLEAN.replace("2024-03-01", "1-Mar-24"), "line 2.*first_year"),
        ("a.parquet", CLEAN, "a.parquet"),
        ("a.jsonl", json.dumps(RECORDS[0]) + '\n{"id": 2, "ok": no}', "line 2: invalid JSON near.*no"),
        ("a.jsonl", json.dumps(RECORDS[0]) + "\n[1]", "line 2: expected an object"),
        ("a.jsonl", json.dumps(RECORDS[1]), "no column 'prix été'"),
    ],
)  # fmt: skip
def test_a_bad_file_names_its_place(tmp_path, name, content, message):
    with pytest.raises(BadInput, match=message):
        read_file(tmp_path, name, content)


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("utf-8-sig"), {"encoding": "UTF8"}),
        (CLEAN.removeprefix(HEADER), {"columns": HEADER.strip().split(",")}),
    ],
)
@pytest.mark.parametrize("query", [None, "from rows"])
def test_a_table_names_its_encoding_and_columns(tmp_path, content, keys, query):
    assert read_file(tmp_path, "a.csv", content, query=query, **keys) == RECORDS


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (['"Nordic throw', "Vase", 'Lamp 14"'], ['"Nordic throw', "Vase", 'Lamp 14"']),
        (['"Nordic" throw', '"Vase', "Lamp"], ['"Nordic" throw', '"Vase', "Lamp"]),
        (['"Two\nlines"', '"A ""B"""', '"Tab\there"'], ["Two\nlines", 'A "B"', "Tab\there"]),
    ],
)
@pytest.mark.parametrize("layout", ["{0}\t{1}\tx", "{0}\tx\t{1}"])
def test_stray_quotes_between_tabs_are_text(tmp_path, cells, names, layout):
    content = lines(layout.format("id", "name"), *(layout.format(*row) for row in enumerate(cells)))
    records = read_file(tmp_path, "a.tsv", content, fields={"name": "text"})
    assert [record["name"] for record in records] == names


def test_ids_with_a_fraction_are_exact(tmp_path):
    records = read_file(tmp_path, "a.csv", "id,a\n1.0,x\n1.5,y\n", fields={"a": "text"})
    assert [record["id"] for record in records] == ["1.0", "1.5"]


def test_a_glob_joins_files_and_errors_name_the_right_one(tmp_path):
    for number, record in enumerate(RECORDS):
        (tmp_path / f"part{number}.jsonl").write_text(json.dumps(record))
    assert read(tmp_path, "part*.jsonl") == RECORDS
    (tmp_path / "part2.jsonl").write_text(json.dumps(RECORDS[0]))
    with pytest.raises(BadInput, match=r"part2\.jsonl, line 1: .* also at .*part0\.jsonl"):
        read(tmp_path, "part*.jsonl")
    with pytest.raises(BadInput, match="no such file"):
        read(tmp_path, "nothing*.csv")


def test_na_is_a_gap_unless_the_column_holds_codes(tmp_path):
    rows = "id,land,colour\n1,NA,NA\n2,DE,red\n3,FR,green\n4,US,blue\n"
    records = read_file(tmp_path, "a.csv", rows, fields={"land": "category", "colour": "category"})
    assert records[0] == {"id": "1", "land": "NA"}


def test_vectors_share_one_length(tmp_path):
    with pytest.raises(BadInput, match="row 2, column 'v': expected 2 numbers, got 1"):
        read(tmp_path, [{"id": 1, "v": [1, 2]}, {"id": 2, "v": [1]}], {"v": "vector"})
    with pytest.raises(BadInput, match="set its `length`"):
        read(tmp_path, [{"id": 1, "v": None}], {"v": "vector"})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, list])
def test_data_frames(tmp_path, frame):
    typed = [record | {"day": date.fromisoformat(record["day"])} for record in RECORDS]
    assert read(tmp_path, frame(typed)) == RECORDS


def test_parquet(tmp_path):
    frame = pd.DataFrame(RECORDS)
    frame["day"] = pd.to_datetime(frame["day"], utc=True).dt.tz_convert("Asia/Tokyo")
    frame.to_parquet(tmp_path / "a[1].parquet")
    assert read(tmp_path, "a[1].parquet") == RECORDS


@pytest.mark.parametrize("form", ["parquet", "pandas", "polars", "dicts"])
def test_float32_numbers_are_those_that_were_written(tmp_path, form):
    prices, sizes = np.float32([19.99, 4.7e-8]), [np.float32([8.1]), np.float32([9.2, 9.3])]
    frame = pd.DataFrame({"id": ["a", "b"], "price": prices, "sizes": sizes})
    frame.to_parquet(tmp_path / "a.parquet")
    source = {
        "parquet": "a.parquet",
        "pandas": frame,
        "polars": pl.read_parquet(tmp_path / "a.parquet"),
        "dicts": [dict(zip(frame, row)) for row in zip("ab", prices, sizes)],
    }[form]
    assert read(tmp_path, source, {"price": "number", "sizes": "categories"}) == [
        {"id": "a", "price": 19.99, "sizes": ["8.1"]},
        {"id": "b", "price": 4.7e-8, "sizes": ["9.2", "9.3"]},
    ]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_long_numbers_and_old_unix_times_in_any_file(tmp_path, kind):
    sellers, days = [2**64 - 1, 1768907725507217401, 7], ["1967-01-01", "1970-01-02", "2024-03-01"]
    times = [-94694400000, 86400000, 1709251200000]
    frame = pl.DataFrame({"id": list("abc"), "seller": np.uint64(sellers), "born": times})
    getattr(frame, f"write_{kind.replace('jsonl', 'ndjson')}")(tmp_path / f"a.{kind}")
    records = read(tmp_path, f"a.{kind}", {"seller": "number", "born": "date"})
    assert [(record["seller"], record["born"]) for record in records] == list(zip(sellers, days))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_folders_stand_for_columns_that_a_file_lacks(tmp_path, kind):
    folders = {"a": "cat=007", "b": "cat=men%27s%20shoes", "c": "cat=__HIVE_DEFAULT_PARTITION__"}
    for key, name in folders.items():
        (folder := tmp_path / "items" / "id=0" / name).mkdir(parents=True)
        frame = pl.DataFrame({"id": [key], "price": [1]})
        getattr(frame, f"write_{kind.replace('jsonl', 'ndjson')}")(folder / f"0.{kind}")
    assert read(tmp_path, f"items/**/*.{kind}", {"Cat": "category", "price": "number"}) == [
        {"id": "a", "Cat": "007", "price": 1},
        {"id": "c", "price": 1},
        {"id": "b", "Cat": "men's shoes", "price": 1},
    ]


def test_a_partitioned_parquet_folder_is_one_source(tmp_path):
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "items [1]", partition_cols=["ok", "day"])
    assert read(tmp_path, "items [1]") == RECORDS[::-1]


def test_the_last_import_gives_the_separator(tmp_path):
    def imported(earlier, *lists):
        rows = [{"id": number, "tags": tags} for number, tags in enumerate(lists)]
        table = {"source": rows, "id": "id", "fields": {"tags": "categories"}}
        return read_sources(*read_config({"tables": {"t": table}}), earlier)

    first = imported(None, "Action, Drama", "Comedy").schema
    tags = imported(first, "Action, Drama", "Comedy", "Love; Death").rows["t"].columns["tags"]
    assert list(tags) == [["Action", "Drama"], ["Comedy"], ["Love; Death"]]
    with pytest.raises(BadInput, match="column 'tags': the last import split"):
        imported(first, "Action|Drama")


def test_a_query_on_postgresql(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("SHOP_DB", url := postgres.new_database())
    with psycopg.connect(url) as connection:
        connection.execute(
            'CREATE TABLE p (id text, name text, "prix été" numeric, tags text[], day date, ok bool);'
            "INSERT INTO p VALUES ('007', 'Tea, green', 1234.50, '{a,b}', '2024-03-01', true),"
            "('8', 'Café', NULL, '{b}', '2024-03-20', false)"
        )
    assert read(tmp_path, "env:SHOP_DB", query="SELECT * FROM p WHERE name LIKE '%'") == RECORDS
    with pytest.raises(BadInput, match='"missing" does not exist') as failure:
        read(tmp_path, "env:SHOP_DB", query="SELECT * FROM missing")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": "id", "encoding": "rot13"}, "tables.t.encoding: 'rot13' is no encoding"),
        ({"id": "id", "feilds": {}}, "tables.t.feilds: unknown key"),
        ({"id": "id", "fields": {"a": "txt"}}, "tables.t.fields.a.*'text'"),
        ({"id": "id", "fields": {"a": {"type": "category", "extractor": "cnn"}}}, "are: bag"),
        ({"id": "id", "fields": {"id": "text"}}, "cannot also be a field"),
        ({"id": "id", "fields": {"a": {"type": "text", "embed": False}}}, "no embedded field"),
        ({"id": "id", "fields": {"a": {"type": "ref", "table": "t"}}}, "has no `id`"),
        ({"fields": {k: {"type": "ref", "table": "x"} for k in "ab"}}, "no table with an id"),
    ],
)
def test_a_bad_config_names_its_key(table, message):
    with pytest.raises(BadInput, match=message):
        read_config({"tables": {"t": table}})


def test_only_tables_with_ids_are_offered():
    refs = {name: {"type": "ref", "table": f"{name}s"} for name in ("user", "item")}
    schema, _ = read_config({"tables": {"users": {}, "items": {}, "likes": {"fields": refs}}})
    with pytest.raises(BadInput, match=r"is meant: users, items$"):
        schema.table_named(None)
