"""The merge rule alone. The first import is at time 0."""

import pytest

from feat2vec.service.store.merge import Stored, delete, differing, merge, patch, put

FIELDS = ("price", "stock")
FIRST = {"price": 10, "stock": 1}
IMPORTED = merge(None, FIRST, 0)
PATCHED = patch(IMPORTED, {"stock": 4}, at=5)
PUT = put(IMPORTED, {"stock": 4}, FIELDS, at=5)
NEW = put(None, {"stock": 4}, FIELDS, at=5)
BEFORE, AFTER = 3, 7


@pytest.mark.parametrize(
    ("stored", "source", "exported", "expected"),
    [
        (IMPORTED, {"price": 12}, -1, {"price": 12}),
        (IMPORTED, None, -1, None),
        (PATCHED, FIRST, AFTER, {"price": 10, "stock": 4}),
        (PATCHED, {"price": 12, "stock": 1}, BEFORE, {"price": 12, "stock": 4}),
        (PATCHED, {"price": 12, "stock": 1}, AFTER, {"price": 12, "stock": 4}),
        (PATCHED, {"price": 10, "stock": 2}, BEFORE, {"price": 10, "stock": 4}),
        (PATCHED, {"price": 10, "stock": 2}, AFTER, {"price": 10, "stock": 2}),
        (PATCHED, {"price": 10}, AFTER, {"price": 10}),
        (PATCHED, None, BEFORE, None),
        (PUT, FIRST, AFTER, {"stock": 4}),
        (PUT, {"price": 12, "stock": 1}, BEFORE, {"stock": 4}),
        (PUT, {"price": 12, "stock": 1}, AFTER, {"price": 12, "stock": 4}),
        (PUT, FIRST | {"colour": "red"}, BEFORE, {"stock": 4, "colour": "red"}),
        (PUT, None, BEFORE, {"stock": 4}),
        (PUT, None, AFTER, None),
        (NEW, None, AFTER, {"stock": 4}),
        (NEW, {"price": 10}, BEFORE, {"stock": 4}),
        (NEW, {"price": 10}, AFTER, {"price": 10}),
    ],
)
def test_an_import(stored, source, exported, expected):
    merged = merge(stored, source, exported)
    assert (merged and merged.values) == expected
    again = merge(merged, source, exported + 100)
    assert (again and again.values) == expected, "a later export without changes changes nothing"


def test_a_value_that_the_source_replaced_follows_the_source_again():
    replaced = merge(PATCHED, {"stock": 2}, AFTER)
    assert merge(replaced, {"stock": 3}, BEFORE).values == {"stock": 3}


def test_a_second_write_compares_with_the_source_and_not_with_the_first():
    assert merge(patch(PATCHED, {"stock": 5}, at=6), FIRST, AFTER).values["stock"] == 5


def test_source_wins_resets_what_was_written_before_the_export():
    stored = patch(PATCHED, {"price": None}, at=9)
    assert differing(merge(stored, FIRST, AFTER), FIRST) == 2
    merged = merge(stored, FIRST, AFTER, source_wins=True)
    assert (merged.values, differing(merged, FIRST)) == ({"stock": 1}, 1)
    assert merge(NEW, None, AFTER, source_wins=True) == NEW


def test_a_deleted_record_stays_deleted_until_a_put():
    deleted, changed = delete(PATCHED, FIELDS, at=6), {"price": 12, "stock": 1}
    for source in (FIRST, changed, None):
        assert merge(deleted, source, AFTER, source_wins=True).values is None
    for tombstone in (deleted, merge(deleted, FIRST, AFTER)):
        assert merge(put(tombstone, {"stock": 9}, FIELDS, at=8), FIRST, 9).values == {"stock": 9}
        again = put(tombstone, {"stock": 9}, FIELDS, at=8)
        assert merge(again, changed, 9).values == {"price": 12, "stock": 9}
        assert merge(again, changed, 7.5).values == {"stock": 9}


def test_what_is_kept_of_a_deleted_value_fits_many_others():
    deleted = delete(None, ["phone"], at=6)
    kept = [merge(deleted, {"phone": f"555 {n:06}"}, AFTER) for n in range(100_000)]
    assert len({each.writes["phone"] for each in kept}) < 0.6 * len(kept)
    assert merge(kept[0], None, AFTER) == Stored(None), "nothing, once the source drops it"
