import csv
import tomllib

import pytest

import feat2vec
from feat2vec.model.drafting import write_config
from feat2vec.model.errors import BadInput
from tests import data


def product(number):
    item = data.item(number)
    return {
        "Art. Nr": f"{number:04}",
        "Désignation": item["title"],
        "Brand name": item["brand"],
        "Tags": ", ".join(item["tags"]),
        "Price": f"{item['price']},5",
        "Added": "{2}.{1}.{0}".format(*item["added"].split("-")),
        "In stock": "Yes" if item["in_stock"] else "No",
        "Zip": f"0{number % 5}123",
        "Link": f"https://shop.example/{number}",
        "Currency": "EUR",
        "Notes": "",
        "Barcode": f"X{number}Y",
        "Sold": f"0{number % 9 + 1}/02/2024",
    }


def write(path, rows, above="", **options):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        file.write(above)
        writer = csv.DictWriter(file, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def drafted(folder, *files):
    doubts = write_config(files, folder / "feat2vec.toml", overwrite=False)
    return tomllib.loads((folder / "feat2vec.toml").read_text())["tables"], doubts


def test_a_spreadsheet_export_gives_a_config_that_trains(tmp_path):
    path = write(
        tmp_path / "Shop export.csv",
        list(map(product, range(90))),
        "Stock;;\r\n\r\n",
        delimiter=";",
    )
    tables, (doubt, left_out) = drafted(tmp_path, path)
    fields = {"Désignation": "text", "Brand name": "category", "Price": "number", "Added": "date"}
    fields |= {
        "Tags": {"type": "categories", "separator": ","},
        "In stock": "boolean",
        "Zip": "category",
    }
    assert tables == {
        "Shop_export": {"source": "Shop export.csv", "id": "Art. Nr", "fields": fields}
    }
    assert "'Sold'" in doubt and "day_first" in doubt
    assert left_out.endswith("'Link', 'Currency', 'Notes', 'Barcode'")
    results = feat2vec.train(tmp_path / "feat2vec.toml").similar(
        id="0007", k=5, filter={"In stock": "yes"}
    )
    assert {int(result["id"]) % 6 for result in results} == {1}
    with pytest.raises(BadInput, match="--force"):
        drafted(tmp_path, path)


def test_refs_between_files(tmp_path):
    films = [
        {"movieId": n, "title": data.item(n)["title"], "clip": [n + 0.5, 1]} for n in range(300)
    ]
    ratings = [
        {
            "movieId": like["item"][1:],
            "userId": like["user"][1:],
            "rating": 1 + n % 5,
            "timestamp": 10**9 + n,
        }
        for n, like in enumerate(data.likes())
    ]
    data.write_lines(tmp_path / "movies.jsonl", films)
    links = write(tmp_path / "links.csv", [{"movieId": n, "imdbId": 7 * n} for n in range(300)])
    tables, _ = drafted(
        tmp_path, links, write(tmp_path / "ratings.csv", ratings), tmp_path / "movies.jsonl"
    )
    assert tables["movies"]["fields"] == {"title": "text", "clip": "vector"}
    assert (tables.keys(), tables["users"]) == ({"movies", "ratings", "users"}, {})
    refs = tables["ratings"].pop("fields")
    assert [(name, ref["table"]) for name, ref in refs.items()] == [
        ("userId", "users"),
        ("movieId", "movies"),
    ]
    assert '"rating"::double - 2.75 as "weight"' in tables["ratings"].pop("query")
    assert tables["ratings"] == {"source": "ratings.csv", "time": "timestamp", "weight": "weight"}
    assert feat2vec.train(tmp_path / "feat2vec.toml").similar(table="users", id=1, target="movies")


def test_text_in_names_and_values_cannot_break_the_config(tmp_path):
    name = 'a "b"\\ = [c] #'
    data.write_lines(
        tmp_path / "odd.jsonl", [{"id": n, name: f"line\n[tables.x] {n % 2}"} for n in range(9)]
    )
    assert drafted(tmp_path, tmp_path / "odd.jsonl")[0]["odd"]["fields"].keys() == {name}


def test_long_numbers_and_times_get_a_type_that_keeps_them(tmp_path):
    rows = [
        {
            "id": number,
            "card": 89490200001234567891 + number % 5,
            "created": f"202403{number % 28 + 1:02}120000",
            "birth date": (number - 3) * 31_536_000_000 + 10_000_000,
        }
        for number in range(50)
    ]
    tables, _ = drafted(tmp_path, write(tmp_path / "people.csv", rows))
    assert tables["people"]["fields"] == {
        "card": "category",
        "created": "date",
        "birth date": "date",
    }
