# ruff: noqa: E501
import csv
import io
import json
import re

import pandas as pd
import pytest

from feat2vec.model.errors import BadInput
from tests.model.exports import init, json_lines, lines, workbook

NAMES = ["Pine shelf", "Silk scarf", "Steel pan", "Paper lamp", "Stone bowl", "Felt hat"]
THINGS = [{"id": n, "name": name} for n, name in enumerate(NAMES)]


def with_column(folder, name, cells):
    text = io.StringIO()
    rows = ((f"A{n}", title, cells[n % len(cells)]) for n, title in enumerate(NAMES))
    csv.writer(text).writerows([("sku", "name", name), *rows])
    return init(folder, {"t.csv": text.getvalue()})


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("price", ["$12.50", "$1,200", "8"], [12.5, 1200, 8]),
        ("price", ["12,50 €", "1.200,00 €", "(3,00 €)"], [12.5, 1200, -3]),
        ("price", ["１２００", "875"], [1200, 875]),
        ("length", ["45 cm", "1.5cm", "0"], [45, 1.5, 0]),
        ("discount", ["10%", "12.5 %"], [10, 12.5]),
        ("sold", ["2,000+", "300+"], [2000, 300]),
        ("rating", ["4.5", "NaN", "#DIV/0!", "3"], [4.5, None, None, 3]),
        ("price", ["12.50", "9", "call", "31"], [12.5, 9, None, 31]),
        ("kind", ["Home", "HOME", "garden"], ["home", "home", "garden"]),
        ("rating", ["4.5 out of 5 stars", "3 out of 5 stars"], [4.5, 3]),
        ("store_id", ["0", "1"], ["0", "1"]),
        ("stock_qty", ["1", "0"], [1, 0]),
        ("in_stock", ["1", "0"], [True, False]),
        ("product_category", ["412", "93"], ["412", "93"]),
        ("seller", ["1768907725507217401", "7"], ["1768907725507217401", "7"]),
        ("size", ["38", "40", "XL"], ["38", "40", "XL"]),
        ("added_date", ["45100", "45131.5"], ["2023-06-23", "2023-07-24T12:00:00Z"]),
        ("added", ["3-Feb-22", "19-Mar-99"], ["2022-02-03", "1999-03-19"]),
        ("added", ["12/1/10 8:26", "12/31/10 9:00"], ["2010-12-01T08:26:00Z", "2010-12-31T09:00:00Z"]),
        ("material", ["oak\r\nsteel", "wool"], [["oak", "steel"], ["wool"]]),
        ("categories", ["All/Living Room/Seats,All/New In", "All/Living Room/Decor"], [["All/Living Room/Seats", "All/New In"], ["All/Living Room/Decor"]]),
    ],
)  # fmt: skip
def test_values_as_people_save_them(tmp_path, name, cells, values):
    records = list(with_column(tmp_path, name, cells).records["t"].values())
    found = [record.get(name) for record in records[: len(values)]]
    assert found == values and list(map(type, found)) == list(map(type, values))


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("price", ["12.50", "9", "call", "31"], "t.csv, line 4, column 'price': 'call' is not a number"),
        ("length", ["45 cm", "30 cm", "1.2 m", "8 cm"], "t.csv, line 4, column 'length': '1.2 m'"),
        ("likes", ["300", "2k", "12", "40"], "t.csv, line 3, column 'likes': '2k'"),
        ("added", ["22-03-19", "22-04-01", "22-05-07"], "line 2, column 'added'.*century"),
        ("ean", ["4.01231E+12", "77"], "t.csv, line 2: a spreadsheet has rounded the codes in 'ean'"),
        ("service", ["courier", ""], "columns left out.*'service'"),
        ("photos", ["https://x.example/1.png, https://x.example/2.png", "https://x.example/3"], "columns left out.*'photos'"),
    ],
)  # fmt: skip
def test_doubts_and_left_out_columns_are_told(tmp_path, name, cells, message):
    assert re.search(message, with_column(tmp_path, name, cells).messages)


def test_variant_rows_become_products(tmp_path):
    export = lines(
        "Handle,Title,Option1 Value,Variant SKU,Variant Price",
        "shelf,Pine shelf,Low,s1,40",
        "shelf,,High,s2,48",
        "shelf,,,,",
        "scarf,Silk scarf,Low,s3,60",
        "pan,Steel pan,High,s4,18",
    )
    found = init(tmp_path, {"t.csv": export})
    assert list(found.records["t"]) == ["shelf", "scarf", "pan"]
    shelf = {"Title": "Pine shelf", "Option1 Value": ["High", "Low"], "Variant Price": 40}
    assert found.records["t"]["shelf"] == shelf
    assert "5 rows are variants of 3 records" in found.messages


def test_variant_rows_without_an_id_belong_to_the_row_above(tmp_path):
    export = lines("sku,name,size", "a,Pine shelf,S", ",,M", "b,Felt hat,S", ",,L")
    records = init(tmp_path, {"t.csv": export}).records["t"]
    assert {key: record["size"] for key, record in records.items()} == {"a": ["M", "S"], "b": ["L", "S"]}  # fmt: skip


def test_variants_stay_records_if_orders_name_them(tmp_path):
    variants = lines("product_id,sku,title", "1,s1,Pine shelf", "1,s2,Pine shelf", "2,s3,Felt hat")
    assert init(tmp_path, {"t.csv": variants}).tables["t"]["id"] == "product_id"
    files = {"t.csv": variants, "log.csv": lines("user_id,sku", "a,s1", "a,s2", "b,s1")}
    assert init(tmp_path, files).tables["t"]["id"] == "sku"


def test_variations_join_their_parent(tmp_path):
    export = lines(
        "ID,Type,SKU,Name,Price,Parent",
        "5,variation,hat-red,Felt hat - Red,20,hat",
        "1,variable,hat,Felt hat,,",
        "2,simple,pan,Steel pan,18,",
        "3,simple,lamp,Paper lamp,9,",
    )
    records = init(tmp_path, {"t.csv": export}).records["t"]
    assert list(records) == ["1", "2", "3"]
    assert (records["1"]["Name"], records["1"]["Price"]) == ("Felt hat", 20)


def test_a_repeated_id_is_counted(tmp_path):
    rows = [f"A{n},{name}" for n, name in enumerate(NAMES)]
    found = init(tmp_path, {"t.csv": lines("sku,name", *rows, "A1,Silk shawl")})
    assert len(found.records["t"]) == 6 and found.records["t"]["A1"] == {"name": "Silk shawl"}
    assert "1 row is left out" in found.messages and "t.csv, line 8" in found.messages


def test_units_and_totals_are_no_records(tmp_path):
    rows = [f"A{n},{name},{n}.5" for n, name in enumerate(NAMES)]
    found = init(tmp_path, {"t.csv": lines("sku,name,price", ",,EUR", *rows, "Total,,18")})
    assert [record["price"] for record in found.records["t"].values()] == [
        n + 0.5 for n in range(6)
    ]
    assert "'EUR' for 'price' (first at t.csv, line 2)" in found.messages
    assert "totals (first at t.csv, line 9)" in found.messages


@pytest.mark.parametrize("separator", ["|", "::", "\t"])
def test_a_file_without_a_header_loses_no_record(tmp_path, separator):
    rows = (separator.join([f"{n + 1}", name, "ab"[n % 2]]) for n, name in enumerate(NAMES))
    found = init(tmp_path, {"t.dat": lines(*rows)})
    assert found.records["t"]["1"] == {"column2": "Pine shelf", "column3": "a"}
    assert len(found.records["t"]) == 6 and "has no header" in found.messages


@pytest.mark.parametrize(
    "top",
    ["sku,name,2023,2024", "Details,,Sales,Sales\nsku,name,before,after", "Report,,,\n\nsku,name,q1,q2"],
)  # fmt: skip
def test_the_header_is_found(tmp_path, top):
    rows = (f"A{n},{name},{n + 2},{n + 5}" for n, name in enumerate(NAMES))
    found = init(tmp_path, {"t.csv": lines(top, *rows)})
    assert found.tables["t"]["id"] == "sku" and len(found.records["t"]) == 6


def test_columns_of_one_name_or_none_are_kept(tmp_path):
    rows = (f"A{n},{name},{'ab'[n % 2]},{n + 2}" for n, name in enumerate(NAMES))
    found = init(tmp_path, {"t.csv": lines("sku,name,Name,", *rows)})
    assert found.records["t"]["A0"] == {"name": "Pine shelf", "Name_2": "a", "column4": 2}


def test_nested_values_become_columns(tmp_path):
    things = [
        thing | {
            "price": {"amount": n + 10, "currency": "EUR"},
            "category": [{"id": n, "name": "ab"[n % 2]}],
            "variants": [{"price": f"{n}.50"}, {"price": "99"}],
            "images": [f"https://x.example/{n}/1", f"https://x.example/{n}/2"],
        }
        for n, thing in enumerate(THINGS)
    ]  # fmt: skip
    record = init(tmp_path, {"t.jsonl": json_lines(things)}).records["t"]["1"]
    assert record == {"name": "Silk scarf", "price.amount": 11, "category.name": ["b"], "variants.price": 1.5}  # fmt: skip


def test_a_mongodb_export(tmp_path):
    prices = [{"$numberDecimal": "10.5"}, {"$numberInt": "3"}, 7]
    days = [{"$date": "2024-01-05T00:00:00Z"}, {"$date": {"$numberLong": "1709251200000"}}]
    things = [
        {"_id": {"$oid": f"aa{n}"}, "name": name, "price": prices[n % 3], "added": days[n % 2], "tags": [{"$oid": "ab"[n % 2]}]}
        for n, name in enumerate(NAMES)
    ]  # fmt: skip
    records = init(tmp_path, {"t.json": json_lines(things)}).records["t"]
    assert records["aa1"] == {
        "name": "Silk scarf",
        "price": 3,
        "added": "2024-03-01",
        "tags": ["b"],
    }
    assert (records["aa0"]["price"], records["aa2"]["price"]) == (10.5, 7)
    assert records["aa0"]["added"] == "2024-01-05"


@pytest.mark.parametrize(
    "document",
    [
        {"products": THINGS, "links": [{"rel": "next"}]},
        {"data": {"products": {"edges": [{"node": thing} for thing in THINGS]}}},
        {"id": {str(n): n for n in range(6)}, "name": dict(enumerate(NAMES))},
        {str(thing["id"]): {"name": thing["name"]} for thing in THINGS},
    ],
)
def test_wrapped_records(tmp_path, document):
    records = init(tmp_path, {"t.json": json.dumps(document)}).records["t"]
    assert records == {str(n): {"name": name} for n, name in enumerate(NAMES)}


def test_a_partitioned_folder_is_one_source_with_its_columns(tmp_path):
    for half in (THINGS[:3], THINGS[3:]):
        frame = pd.DataFrame(half).assign(kind=list("aba"))
        frame.to_parquet(tmp_path / "things", partition_cols=["kind"])
    records = init(tmp_path, {}, ["things"]).records["things"]
    assert len(records) == 6 and records["4"] == {"name": "Stone bowl", "kind": "b"}


def test_pages_of_records(tmp_path):
    pages = json_lines({"page": n, "products": THINGS[3 * n : 3 * n + 3]} for n in range(2))
    assert list(init(tmp_path, {"t.jsonl": pages}).records["t"]) == list("012345")


def test_an_encoding_and_a_sheet_go_into_the_config(tmp_path):
    files = {"t.csv": lines("sku;name", "A1;Crème jug", "A2;Käse board").encode("cp1252")}
    with pytest.raises(BadInput, match=r"t\.csv, line 2: this is not UTF-8.*--encoding"):
        init(tmp_path, files)
    assert init(tmp_path, files, encoding="cp1252").records["t"]["A1"] == {"name": "Crème jug"}
    rows = [["sku", "name"], *enumerate(NAMES)]
    files = {"t.xlsx": workbook(Old=rows[:3], New=rows)}
    with pytest.raises(BadInput, match=r"'Old', 'New'.*--sheet"):
        init(tmp_path, files)
    assert len(init(tmp_path, files, sheet="New").records["t"]) == 6


def test_a_semicolon_file_is_offered_the_decimal_comma(tmp_path):
    rows = (f"A{n};{name};{n + 1}.200" for n, name in enumerate(NAMES))
    messages = init(tmp_path, {"t.csv": lines("sku;name;sales", *rows)}).messages
    assert 'add sales = { type = "number", decimal = "," }' in messages
