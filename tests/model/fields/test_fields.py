from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feat2vec.model.errors import Ambiguous, BadInput, Feat2VecError, TooLarge
from feat2vec.model.fields.boolean import Boolean
from feat2vec.model.fields.category import Categories, Category
from feat2vec.model.fields.date import Date
from feat2vec.model.fields.number import Number
from feat2vec.model.fields.ref import parse_id
from feat2vec.model.fields.text import Text
from feat2vec.model.fields.vector import Vector
from feat2vec.model.fields.words import words

FIELDS = [Boolean(), Categories(), Category(), Date(), Number(), Text(), Vector()]
ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.text("0123456789.,-/ :T[]"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=1),
)


@pytest.mark.parametrize(
    ("field", "raw", "value"),
    [
        (Number(), " 12 ", 12),
        (Number(), "1,5", 1.5),
        (Number(), "1.234", 1.234),
        (Number(), "0,125", 0.125),
        (Number(), "1,234.5", 1234.5),
        (Number(), "1.234,5", 1234.5),
        (Number(), "1\u202f234", 1234),
        (Number(), "12,34,567", 1234567),
        (Number(), "−1e3", -1000),
        (Number(decimal=","), "1.234", 1234),
        (Number(decimal="."), "1,234", 1234),
        (Number(), "NA", None),
        (Number(), "1768907725507217401", 1768907725507217401),
        (Number(), "-1,768,907,725,507,217,401.00", -1768907725507217401),
        (Number(), 2**64 - 1, 2**64 - 1),
        (Number(), "1" + "0" * 30, 1e30),
        (Boolean(), "Yes", True),
        (Boolean(), 0, False),
        (Date(), "2024-03-31T23:30:00-02:00", "2024-04-01T01:30:00Z"),
        (Date(), "31/03/2024", "2024-03-31"),
        (Date(), "3/31/2024 1:05 PM", "2024-03-31T13:05:00Z"),
        (Date(), "1.2.2024", "2024-02-01"),
        (Date(), "2024/3/1", "2024-03-01"),
        (Date(), "March 1st, 2024", "2024-03-01"),
        (Date(), "01-Mar-2024", "2024-03-01"),
        (Date(), 1709251200, "2024-03-01"),
        (Date(), "1709251200000", "2024-03-01"),
        (Date(), 20240301, "2024-03-01"),
        (Date(), "20240331120000", "2024-03-31T12:00:00Z"),
        (Date(), 202403311200, "2024-03-31T12:00:00Z"),
        (Date(), 20240331120000500, "2024-03-31T12:00:00.500000Z"),
        (Date(), "20240331120000-0500", "2024-03-31T17:00:00Z"),
        (Date(), "20240331T120000+0200", "2024-03-31T10:00:00Z"),
        (Date(), 31536000000, "1971-01-01"),
        (Date(), -94694400000, "1967-01-01"),
        (Date(), 1709251200.25, "2024-03-01T00:00:00.250000Z"),
        (Date(), 1709251200000001, "2024-03-01T00:00:00.000001Z"),
        (Date(), 1.7092512e18, "2024-03-01"),
        (Date(unit="s"), 0, "1970-01-01"),
        (Date(unit="ms"), "2024", "2024-01-01"),
        (Date(), "2024-03-31+02:00", "2024-03-30T22:00:00Z"),
        (Date(), "2024-03-31 UTC", "2024-03-31"),
        (Date(), "31-03-2024 GMT", "2024-03-31"),
        (Date(), "2024-03-31 23:30:00 +0000 UTC", "2024-03-31T23:30:00Z"),
        (Date(), "2024-03-31-05:00", "2024-03-31T05:00:00Z"),
        (Date(), "20240331+0200", "2024-03-30T22:00:00Z"),
        (Date(), "2024-03-31Z", "2024-03-31"),
        (Date(), "2024-03-31 23:30:00 UTC", "2024-03-31T23:30:00Z"),
        (Date(), "2024-03-31 23:30:00 +0200 CEST", "2024-03-31T21:30:00Z"),
        (Date(), "Sun, 31 Mar 2024 23:30:00 +0200", "2024-03-31T21:30:00Z"),
        (Date(), "Sun, 31 Mar 2024 23:30:00 GMT", "2024-03-31T23:30:00Z"),
        (Date(), "31 Mar 2024 23:30 PDT", "2024-04-01T06:30:00Z"),
        (Date(), "Sun Mar 31 2024 23:30:00 GMT+0530 (India Standard Time)", "2024-03-31T18:00:00Z"),
        (Date(), "3/31/2024 1:05 PM -04:00", "2024-03-31T17:05:00Z"),
        (Date(), "31-03-2024", "2024-03-31"),
        (Date(day_first=False), "01/02/2024", "2024-01-02"),
        (Category(), " Cafe\u0301 ", "Café"),
        (Category(), 7.0, "7"),
        (Categories(), ["New\xa0York", "Cafe\u0301"], ["New York", "Café"]),
        (Category(), "NA", "NA"),
        (Categories(), "a | b|a", ["a", "b"]),
        (Categories(), '["a, b", "c"]', ["a, b", "c"]),
        (Categories(), "['a', \"it's\"]", ["a", "it's"]),
        (Categories(separator=","), "a, b", ["a", "b"]),
        (Vector(), "[1, 2.5]", [1.0, 2.5]),
    ],
)
def test_spellings(field, raw, value):
    assert field.parse(raw) == value


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("raw", [None, "", []])
def test_every_type_has_the_same_ways_to_be_missing(field, raw):
    assert field.parse(raw) is None


@pytest.mark.parametrize(
    ("field", "raw", "kind"),
    [
        (Number(), "twelve", BadInput),
        (Number(), "NaN", BadInput),
        (Number(), float("inf"), BadInput),
        (Number(), True, BadInput),
        (Number(), "1,234", Ambiguous),
        (Date(), "01/02/2024", Ambiguous),
        (Date(), "13/02/24", Ambiguous),
        (Date(), "2024-02-30", BadInput),
        (Date(), 45123, BadInput),
        (Date(), "20241331120000", BadInput),
        (Date(), "2024-03-31 12:00 CST", Ambiguous),
        (Date(), "2024-03-31+25:00", BadInput),
        (Number(), "89490200001234567891", BadInput),
        (Boolean(), "maybe", BadInput),
        (Category(), ["a", "b"], BadInput),
        (Text(), "a\0b", BadInput),
        (Text(), "\ud800", BadInput),
        (Text(), "x" * 100_001, TooLarge),
        (Categories(), ["a"] * 10_001, TooLarge),
        (Vector(length=3), [1, 2], BadInput),
        (Vector(), [float("nan")], BadInput),
    ],
)
def test_refusals(field, raw, kind):
    with pytest.raises(kind):
        field.parse(raw)


@pytest.mark.parametrize("field", FIELDS)
@given(raw=ANYTHING)
def test_a_value_is_refused_or_reads_back_as_it_was_stored(field, raw):
    try:
        value = field.parse(raw)
    except Feat2VecError:
        return
    assert field.parse(value) == value


@given(st.datetimes(timezones=st.just(UTC)))
def test_dates_keep_their_order(moment):
    (seconds,) = Date().keys(Date().parse(moment.isoformat()))
    assert seconds == pytest.approx(moment.timestamp(), abs=1e-3)


@pytest.mark.parametrize("text", ["kettle model 12", "1.2.3", "90-60-90"])
def test_three_words_are_not_an_ambiguous_date(text):
    with pytest.raises(BadInput, match="expected a date"):
        Date().parse(text)


@pytest.mark.parametrize("form", [int, str])
@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_a_column_settles_the_unit_of_its_unix_times(form, per_second):
    days = ["1967-03-01", "1969-12-31", "1970-01-01", "1970-01-15", "1970-08-23", "1971-06-01"]
    days += [f"{year}-05-31" for year in range(1976, 2030, 7)]
    cells = [form(int(Date().keys(day)[0]) * per_second) for day in days]
    assert list(map(Date().infer_format(cells, None).parse, cells)) == days


@pytest.mark.parametrize(
    "column",
    [
        {1709251200000: "2024-03-01", 1709337600000: "2024-03-02", 1709424000: "2024-03-03"},
        {1709251200: "2024-03-01", 1709337600: "2024-03-02", 20240303: "2024-03-03"},
        {1709251200: "2024-03-01", 1709337600: "2024-03-02", 253402214400: "9999-12-31"},
        {1709251200000: "2024-03-01", 202403311200: "1976-05-31T15:08:31.200000Z"},
        {2024033112: "2024-03-31T12:00:00Z", 2024040100: "2024-04-01"},
    ],
    ids=["mixed units", "mixed with days", "the end of time", "like a calendar", "hours"],
)
def test_a_number_is_read_in_the_light_of_its_column(column):
    field = Date().infer_format(column, None)
    assert {cell: field.parse(cell) for cell in column} == column


def test_a_request_may_use_any_unit_if_the_column_is_recent():
    field = Date().infer_format([1709251200000, 946684800000], None)
    assert field.parse(1709251200) == field.parse(1709251200000) == "2024-03-01"


def test_the_last_imports_separator_holds():
    def separator(earlier, *cells):
        return Categories().infer_format(cells, ",", Categories(separator=earlier)).separator

    assert separator(None, "Action, Drama", "Comedy", "Love; Death") == ";"
    assert separator(",", "Action, Drama", "Comedy", "Love; Death") == ","
    assert separator("|", "Smith, John", "Cher", "Sting") == "|"
    assert separator("|", "Smith, John|Cher", "Doe, Jane") == "|"
    with pytest.raises(Ambiguous, match=r"split these lists on ','.*set `separator`"):
        separator(",", "Action|Drama", "Comedy|Drama", "Comedy")


def test_the_last_imports_format_holds_unless_the_column_contradicts_it():
    day_first, comma = Date(day_first=True), Number(decimal=",")
    assert Date().infer_format(["01/02/2024"], ",", day_first).parse("01/02/2024") == "2024-02-01"
    assert Date().infer_format(["01/13/2024"], ",", day_first).parse("01/02/2024") == "2024-01-02"
    assert Number().infer_format(["1.234"], ";", comma).parse("1.234") == 1234
    assert Number().infer_format(["1.5"], ";", comma).parse("1.234") == 1.234


def test_the_end_of_time_can_be_named():
    state = Date().fit([Date().parse("9999-12-31 23:59:59.999999")])
    assert Date().encoder(state).entities == ["9999-12-31T23:59:59Z"]


def test_ids_are_exact_text():
    assert [parse_id(raw) for raw in ("007", 7, "a/b")] == ["007", "7", "a/b"]
    for raw in ("", " ", None, True, 1.5, "a\nb", "é" * 129):
        with pytest.raises(Feat2VecError):
            parse_id(raw)


def test_words_in_any_script():
    assert words("Straße, CAFÉ!") == ["strasse", "café"]
    assert words("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]
    assert words("iPhone手机壳") == ["iphone", "手", "机", "壳", "手机", "机壳"]


def test_a_number_blends_its_two_nearest_bins():
    encoder = Number().encoder(Number().fit([0, 10, 20]))
    assert encoder.encode(12.5) == ((1, 2), (0.75, 0.25))
    assert encoder.encode(-5) == ((0,), (1.0,))
    assert encoder.encode(99) == ((2,), (1.0,))


def test_pairs_include_the_opening_but_are_never_reported_as_unknown():
    field = Text(ngrams=2)
    assert field.tokens("Not good") == ["not", "good", "not good", "^ not", "^ good"]
    encoder = field.encoder({"tokens": ["not"]})
    assert [*filter(encoder.is_reported, encoder.split("Not good"))] == ["not", "good"]
