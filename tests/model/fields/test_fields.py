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
    assert field.encoder({"tokens": ["not"]}).unknown("Not good") == ["good"]
