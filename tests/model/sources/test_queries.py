import json
import os
import tomllib

import pandas as pd
import pytest

from feat2vec.model.errors import BadInput
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from tests.model.exports import json_lines, lines, save

STOCK = lines("Stock list", "", "id,Unit_Price,n", "007, 1.5 ,1", "", "8,,-1", "9,cheap,2")


def sources(folder, files, query, fields, source=None):
    save(folder, files)
    table = {"source": source or next(iter(files)), "query": query, "id": "id", "fields": fields}
    return read_sources(read_config({"tables": {"t": table}})[0], folder)


def read(*arguments):
    return dict(sources(*arguments).rows["t"].keyed())


def test_rows_is_the_table_as_text_with_its_places(tmp_path):
    query = """select id, "unit price" is null as gap, typeof(n) || ' ' || _file || _line as at
        from rows where n::int < 2"""
    assert read(tmp_path, {"a.csv": STOCK}, query, {"gap": "boolean", "at": "text"}) == {
        "007": {"gap": False, "at": "VARCHAR a.csv4"},
        "8": {"gap": True, "at": "VARCHAR a.csv6"},
    }


def test_json_keeps_its_types_and_its_texts(tmp_path):
    key = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
    records = [
        {"id": key, "size": {"w": 2}, "code": "2024-1-5", "mixed": 1, "long": 10**25 + 1},
        {"ID": key[::-1], "size": {"w": 2.5}, "code": "2024-1-6", "mixed": ["a"]},
    ]
    query = "select *, size.w * 2 as w from rows"
    fields = {"w": "number", "code": "category", "mixed": "categories", "long": "category"}
    assert read(tmp_path, {"a.jsonl": json_lines(records)}, query, fields) == {
        key: {"w": 4, "code": "2024-1-5", "mixed": ["1"], "long": str(10**25 + 1)},
        key[::-1]: {"w": 5, "code": "2024-1-6", "mixed": ["a"]},
    }


def test_parquet_keeps_its_types_and_its_partitions(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "n": [3, 4], "cat": ["007", "b"]})
    frame.to_parquet(tmp_path / "it's", partition_cols=["cat"])
    query, fields = "select id, n + _line as n, cat from rows", {"n": "number", "cat": "category"}
    assert read(tmp_path, {}, query, fields, "it's") == {
        "1": {"n": 4, "cat": "007"},
        "2": {"n": 5, "cat": "b"},
    }


def test_a_wrapper_stays_whole_for_a_query_that_opens_it(tmp_path):
    files = {"a.json": json.dumps({"things": [{"id": 1, "n": 2}], "errors": []})}
    for query in ("from rows", "select unnest(things, recursive := true) from rows"):
        assert read(tmp_path, files, query, {"n": "number"}) == {"1": {"n": 2}}


def test_a_result_is_dated_by_its_file_or_by_the_oldest(tmp_path):
    save(tmp_path, {"1.csv": lines("id,n", "a,1"), "2.csv": lines("N;ID", "2;b")})
    for name, time in (("1.csv", 1000), ("2.csv", 2000)):
        os.utime(tmp_path / name, (time, time))
    for columns, times in (("*", [2000, 1000]), ("id, n", [1000, 1000])):
        query = f"select {columns} from rows order by n desc"
        exported = sources(tmp_path, {}, query, {"n": "number"}, "*.csv").exported["t"]
        assert [exported.of(0), exported.of(1)] == times


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select *, unit_price as p from rows", r"a\.csv, line 7, column 'p': expected a number"),
        ("select id, unit_price as p from rows", r"the query of t on a\.csv, row 3, column 'p'"),
        ("select id from rows", r"the query of t on a\.csv: no column 'p'"),
        ("select id, cost as p from rows", r'the query of t on a\.csv: .*"cost" not found'),
        ("select id, unit_price::double as p from rows", r"a\.csv, line 7: the query.*'cheap'"),
        ("selec id", "syntax error"),
        ("delete from rows", "expected one SELECT"),
        ("select id, n as p, 'b' as _file from rows", "`_file` names none of its files"),
    ],
)
def test_a_bad_query_or_value_names_its_place(tmp_path, query, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, {"a.csv": STOCK}, query, {"p": "number"})


def test_a_file_may_lack_only_columns_that_are_not_used(tmp_path):
    files = {"1.csv": lines("id,n,m", "a,1,2"), "2.csv": lines("id,n", "b,3")}
    assert len(read(tmp_path, files, "from rows", {"n": "number"}, "*.csv")) == 2
    with pytest.raises(BadInput, match=r"2\.csv: no column 'm'"):
        read(tmp_path, files, "from rows where m is null", {"n": "number"}, "*.csv")


@pytest.mark.parametrize(
    ("row", "kept"),
    [(",3", {"a": 1, "b": 2}), ("a,3", {"a": 3, "b": 2}), ("Total,3", {"a": 1, "b": 2})]
)  # fmt: skip
def test_the_line_that_an_error_offers_mends_it(tmp_path, row, kept):
    files = {"a.csv": lines("id,n", "a,1", "b,2", row)}
    with pytest.raises(BadInput, match=r"a\.csv, line 4") as refusal:
        read(tmp_path, files, None, {"n": "number"})
    query = tomllib.loads(str(refusal.value).partition(" add ")[2])["query"]
    records = read(tmp_path, files, query, {"n": "number"})
    assert {key: record["n"] for key, record in records.items()} == kept
