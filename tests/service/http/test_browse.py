"""Finding records and a field's values."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feat2vec.model.schema import Table
from feat2vec.service.index.folded import FoldedColumn, folded_arrays, joined_words, split_words
from feat2vec.service.search.browse import title_field
from tests.service.http.conftest import ODD_ID, films


def found(server, text, **keys):
    answer = server.ask("POST", "/browse", {"table": "items", "text": text, **keys})
    return [match["id"] for match in answer["data"]]


def values(server, field, text="", **keys):
    body = {"table": "items", "field": field, "text": text, **keys}
    return server.ask("POST", "/browse/values", body)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("The Matrix", ["matrix", "reloaded"]),
        ("reloaded matr", ["reloaded"]),
        ("spider man", ["spider", "spider2"]),
        ("SPIDERMAN", ["spider", "spider2"]),
        ("2012", ["disaster", "2012"]),
        ("It", ["clown"]),
        ("85123a", ["85123A"]),
        (" i1 ", ["i1"]),
        (ODD_ID, [ODD_ID]),
        ("amelie", ["amelie"]),
        ("AME\u0301LIE", ["amelie"]),
        ("eleven oceans", ["ocean"]),
        ("ocean’s eleven", ["ocean"]),
        ("神隠し", ["spirited"]),
        ("СТАЛКЕР", ["stalker"]),
        ("hamlet", ["hamlet2", "hamlet1"]),
        ("hamlet 2004", ["hamlet1"]),
        ("horror", ["reloaded"]),
    ],
)
def test_the_record_that_is_meant_comes_first(cinema, text, first):
    assert found(cinema, text)[: len(first)] == first


@pytest.mark.parametrize("text", ["added", "brand price", '":', "\0", "matrix hamlet"])
def test_field_names_and_syntax_match_nothing(cinema, text):
    assert found(cinema, text) == []


def test_all_matches_are_found_up_to_the_limit(cinema):
    wanted = {film["id"] for film in films() if "kit" in film["title"]}
    assert set(found(cinema, "kit", limit=1000)) == wanted and len(wanted) == 300
    assert len(found(cinema, "kit", limit=7)) == 7


def test_writes_count_at_once(cinema):
    cinema.put({"id": "new", "title": "Žižek!", "tags": ["Action", "Lecture"], "price": 9000})
    assert found(cinema, "zizek") == ["new"]
    assert values(cinema, "tags", "action")["data"] == [{"value": "Action", "count": 3}]
    assert values(cinema, "price")["range"][1] == 9000
    cinema.put({"id": "new", "title": "Renamed"})
    assert found(cinema, "zizek") == [] and values(cinema, "tags", "lecture")["data"] == []
    cinema.ask("DELETE", "/tables/items/records/new")
    assert found(cinema, "renamed") == [] and values(cinema, "price")["range"][1] == 2005


def test_values_come_with_their_counts(cinema):
    counts = Counter(tag for film in films() for tag in film["tags"])
    listed = values(cinema, "tags", limit=1000)
    assert {each["value"]: each["count"] for each in listed["data"]} == counts
    assert listed["data"][0]["count"] == max(counts.values()) and listed["range"] is None
    assert values(cinema, "tags", "sci fi")["data"] == [{"value": "Sci-Fi", "count": 1}]
    assert values(cinema, "tags", "action, sci-fi")["data"] == []
    assert values(cinema, "in_stock", "tr")["data"][0]["value"] is True
    assert values(cinema, "added")["range"][0] == min(film["added"] for film in films())
    error = cinema.ask("POST", "/browse/values", {"table": "items", "field": "colour"}, 422)
    assert "no field" in error["message"]


def test_records_are_looked_up_in_order(cinema):
    body = {"table": "items", "ids": ["spider", "gone", 2012]}
    matches = cinema.ask("POST", "/browse/records", body)["data"]
    assert [match["record"]["title"] for match in matches] == ["Spider-Man", "Back to the Future"]
    cinema.ask("POST", "/browse/records", {"table": "likes", "ids": ["1"]}, 422)


@pytest.mark.parametrize(
    ("fields", "title"),
    [
        ({"plot": "text", "Title": "text"}, "Title"),
        ({"plot": "text", "brand_name": "category", "product_name": "text"}, "product_name"),
        ({"plot": "text", "name": "category"}, "name"),
        ({"brand": "category", "plot": "text"}, "plot"),
        ({"age": "number"}, None),
    ],
)
def test_the_title_field(fields, title):
    assert title_field(Table(id="id", fields=fields)) == title


@given(st.lists(st.text("abAB -'$É\n語")), st.text("abBé-語", min_size=1, max_size=4))
def test_a_scan_finds_what_a_search_of_each_text_finds(texts, typed):
    table = Table(id="id", fields={"title": "text"})
    arrays = folded_arrays(table, texts, [{"title": text} for text in texts])
    column = FoldedColumn(arrays["title/folded/text"], arrays["title/folded/offsets"])
    for word in split_words(typed):
        assert column.containing(word).tolist() == [word in joined_words(text) for text in texts]
