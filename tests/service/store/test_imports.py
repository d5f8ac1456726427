"""Promise 2 and the database's part of promise 8, on a store that trains no model."""

import pytest
import sqlalchemy as sa

from feat2vec.model.errors import BadInput, NotFound
from feat2vec.service.store.tables import records, staged
from tests import data
from tests.service.store.store import REFS, Store, day, export, row, stored


def test_a_patch_neither_freezes_a_record_nor_keeps_it(site):
    store, changes = Store(site), {"i1": {"price": 777}, "i2": None}
    store.export_items(changes)
    for key in changes:
        store.patch(key, brand="written")
    for counts in [(0, 1, 1, 1, 0), (0, 0, 0, 1, 0), (0, 0, 0, 1, 0)]:
        assert store.load().tables["items"].counts == counts
        assert (store.get("i1")["price"], store.get("i1")["brand"]) == (777, "written")
        with pytest.raises(NotFound):
            store.get("i2")
        store.export_items(changes)


def test_an_empty_patch_writes_no_field(sqlite_site):
    store = Store(sqlite_site)
    store.export_items({"i1": {"price": 777}})
    store.patch("i1")
    store.load()
    assert store.get("i1")["price"] == 777


def test_a_patch_during_training_outlives_the_change_that_was_exported_before_it(site):
    store, changes = Store(site), {"i1": {"price": 2, "brand": "exported"}}
    store.export_items(changes)
    plan = store.plan()
    store.patch("i1", price=3)
    store.apply(plan)
    for _ in range(2):
        assert (store.get("i1")["price"], store.get("i1")["brand"]) == (3, "exported")
        store.export_items(changes)
        store.load()


def test_source_wins_resets_the_values_written_before_the_export(site):
    store = Store(site)
    store.patch("i1", price=777, brand=None)
    store.put("items", data.item(1000))
    store.export_items({})
    store.patch("i2", price=777)
    assert store.plan().tables["items"].counts == (0, 0, 0, 3, 0)
    assert store.load(source_wins=True).tables["items"].counts == (0, 1, 0, 1, 2)
    assert store.get("i1") | {"id": "i1"} == data.item(1)
    assert store.get("i2")["price"] == 777 and store.get("i1000")


def dump(site):
    with site.home.database.reading() as connection:
        return [sorted(connection.execute(table.select()), key=str) for table in (records, staged)]


def test_a_dry_run_counts_and_changes_nothing(sqlite_site):
    store = Store(sqlite_site)
    store.patch("i1", price=777)
    export(
        sqlite_site, "items", [*data.items(63)[1:59], data.item(59) | {"price": 1}, data.item(60)]
    )
    before = dump(sqlite_site), store.catalogue.state()
    output = sqlite_site.run("train", "--dry-run")
    assert "(1 new, 1 changed), 1 deleted" in output and "--source-wins" in output
    assert (dump(sqlite_site), store.catalogue.state()) == before


def as_glob(store, table):
    """Returns a function that exports one file of the table's glob, or removes it."""
    store.edit_config(f'"{table}.jsonl"', f'"{table}*.jsonl"')

    def file(number, rows):
        if rows is None:
            (store.site.folder / f"{table}{number}.jsonl").unlink()
        else:
            export(store.site, f"{table}{number}", rows)

    return file


def test_a_file_that_leaves_a_glob_takes_its_rows_and_is_no_shrinkage(site):
    store = Store(site)
    file, days = (
        as_glob(store, "views"),
        [[row("u", f"i{n}", day(d)) for n in range(4)] for d in range(3)],
    )
    file(0, days[0])
    file(1, days[1])
    store.put("views", days[0][0], row("u", "i9", day(0)))
    store.load()
    file(0, None)
    file(1, days[1][:3])
    file(2, days[2])
    plan = store.load().tables["views"]
    assert plan.files == {"views.jsonl": (1, 1), "views1.jsonl": (4, 3)}
    assert (plan.counts[:3], list(plan.added.records())) == ((4, 0, 5), days[2])
    assert [key for key in stored(site, "views", "u") if day(0) in key] == [f"i9|{day(0)}"]


@pytest.mark.parametrize("imports_between", [False, True])
def test_after_a_delete_and_a_put_only_new_interactions_count(site, imports_between):
    old = [row("u", "i7"), row("u", "i7"), row("v", "i7")]
    store = Store(site, likes=old)
    store.delete("items", {"id": "i7"})
    if imports_between:
        store.after_export("likes", old)
    export(site, "likes", [*old, row("early", "i7", w=1)])
    store.put("items", data.item(7))
    store.load()
    for _ in range(2):
        new = [row("u", "i7"), row("w", "i7")]
        assert len(store.after_export("likes", [*old, row("early", "i7", w=1), *new])) == 1
        assert [stored(site, "likes", user) for user in ("v", "early", "w")] == [[], [], ["i7"]]


def test_after_a_delete_an_import_and_a_put_the_next_export_merges_by_field(site):
    store = Store(site, views=[view := row("u", "i1", day(1), w=1)])
    store.delete("items", {"id": "i7"})
    store.delete("views", view)
    store.export_items({"i7": {"brand": "changed while deleted", "tags": None}})
    store.load()
    store.put("items", {"id": "i7", "price": 1, "brand": "written", "tags": ["written"]})
    store.put("views", view | {"w": 2})
    store.export_items({"i7": {"brand": "changed while deleted", "price": 2, "tags": ["new"]}})
    store.after_export("views", [view | {"w": 3}])
    assert store.get("i7") == {"price": 2, "brand": "written", "tags": ["new"]}
    assert store.catalogue.get("views", f"i1\x1fu\x1f{day(1)}")["w"] == 3


def test_a_delete_of_an_unknown_id_keeps_it_out_of_earlier_exports_only(site):
    store = Store(site)
    for table, key in (("items", "i60"), ("users", "u")):
        assert store.catalogue.delete(store.catalogue.schema(), table, key).missing == [key]
    assert store.put("likes", row("u", "i1")).changed == 1
    export(site, "items", data.items(61), at=1)
    assert store.after_export("likes", [row("u", "i2"), row("v", "i60")], at=1) == ["i1"]
    assert not stored(site, "likes", "v") and "i60" not in dict(store.catalogue.scan("items"))
    export(site, "items", data.items(61))
    assert store.after_export("likes", [row("u", "i60")]) == ["i1", "i60"]
    assert store.get("i60")
    assert sorted(store.catalogue.erased(0)) == [("items", "i60"), ("users", "u")]


def renamed(**names):
    return lambda each: {names.get(key, key): value for key, value in each.items()}


VIEWS = f'views]\nsource = "views.jsonl"\ntime = "at"\nweight = "w"\nfields = {{ {REFS} }}'
RENAMINGS = {
    "a ref": ({"user =": "who ="}, renamed(user="who")),
    "a ref that then sorts first": ({"user =": "buyer ="}, renamed(user="buyer")),
    "both refs": ({"user =": "a =", "item =": "b ="}, renamed(user="a", item="b")),
    "the time": ({'"at"': '"on"'}, renamed(at="on")),
    "the time, with other values": (
        {'"at"': '"on"'},
        lambda each: each | {"on": each["at"].replace("01-02", "01-03")},
    ),
    "no time": ({'time = "at"': ""}, renamed()),
    "the table": ({"views]": "visits]"}, renamed()),
}


@pytest.mark.parametrize(("edits", "convert"), RENAMINGS.values(), ids=RENAMINGS)
def test_erased_interactions_stay_out_under_other_names(sqlite_site, edits, convert):
    old = [row("u", "i1", day(1), w=1), row("u", "i1", day(1), w=1), row("u", "i2", day(5), w=1)]
    store, config = Store(sqlite_site, views=old), VIEWS
    store.delete("users", {"id": "u"})
    store.put("users", {"id": "u"})
    for edit in edits.items():
        config = config.replace(*edit)
    store.edit_config(VIEWS, config)
    new = [row("u", "i1", day(9), w=2), row("u", "i3", day(9), w=3)]
    for _ in range(2):
        export(sqlite_site, "views", map(convert, [*old, *new]))
        rows = store.load(allow_schema_change=True).dataset[config.partition("]")[0]]
        assert list(rows.columns["w"]) == [2, 3]


def test_a_like_that_was_deleted_and_written_again_stays_erased_with_its_user(sqlite_site):
    store = Store(sqlite_site, likes=[like := row("u", "i1")])
    store.delete("likes", like)
    store.put("likes", like)
    assert store.after_export("likes", [like]) == ["i1"]
    store.delete("users", {"id": "u"})
    store.put("users", {"id": "u"})
    assert store.after_export("likes", [like]) == []


def test_an_old_file_in_a_glob_does_not_keep_out_the_new_likes_of_a_restored_id(site):
    store = Store(site)
    file, likes = as_glob(store, "likes"), [row(f"fan{n}", "i7") for n in range(50)]

    def count():
        store.load()
        return sum(key.startswith("i7\x1f") for key, _ in store.catalogue.scan("likes"))

    file(1, [*likes[:5], row("once", "i7")])
    assert count() == 6
    store.delete("items", {"id": "i7"})
    store.put("items", data.item(7))
    file(2, likes)
    assert count() == 50
    file(1, None)
    file(3, [row("once", "i7")])
    assert count() == 50, "an erased row stays out when it moves to another file"
    file(3, None)
    assert count() == 50


def test_renaming_a_ref_counts_its_losses_beforehand(site):
    store = Store(site, likes=[row("u", "i1")] * 3)
    store.put("likes", row("u", "i2"), row("u", "i3"))
    store.delete("likes", row("u", "i1"))
    store.edit_config(
        f'"w"\nfields = {{ {REFS} }}\n[tables.plays]',
        f'"w"\nfields = {{ {REFS.replace("user =", "who =")} }}\n[tables.plays]',
    )
    export(site, "likes", [{"who": "u", "item": "i1", "w": 1}])
    loss = "likes loses 2 writes and 1 deletion made over HTTP"
    with pytest.raises(BadInput, match=f"{loss}: pass --allow-schema-change"):
        store.plan()
    assert loss in store.load(allow_schema_change=True).losses
    assert stored(site, "likes", "u") == ["i1"]


def test_renaming_a_table_says_that_its_erasures_are_lost(site):
    store = Store(site, likes=[row("u", "i1")])
    store.delete("users", {"id": "u"})
    store.edit_config("users", "customers")
    with pytest.raises(BadInput, match="users loses 0 writes and 1 deletion made over HTTP"):
        store.plan()
    store.load(allow_schema_change=True)
    assert "users" not in {each.table_name for each in dump(site)[0]}


def test_removing_or_retyping_a_field_loses_only_the_values_that_it_counts(sqlite_site):
    store = Store(sqlite_site)
    store.patch("i1", tags=["gone"], title="stays")
    store.patch("i2", brand="no number")
    store.patch("i3", brand="12")
    store.patch("i4", title="stays")
    store.edit_config('tags = "categories"', "")
    store.edit_config('brand = "category"', 'brand = "number"')
    store.export_items({f"i{n}": {"brand": 1} for n in range(60)}, at=1)
    with pytest.raises(BadInput, match="items loses 2 writes and 0 deletions"):
        store.plan()
    store.load(allow_schema_change=True)
    assert [store.get(f"i{n}")["brand"] for n in (2, 3)] == [1, "12"]
    assert all(
        store.get(k)["title"] == "stays" and "tags" not in store.get(k) for k in ("i1", "i4")
    )


def test_adding_a_time_leaves_one_row_for_each_interaction(site):
    store = Store(site, likes=[row("u", f"i{n}") for n in (1, 2, 3)])
    store.put("likes", row("u", "i1"), row("u", "i4"), row("u", "i5"))
    store.delete("likes", row("u", "i2"))
    store.delete("items", {"id": "i3"})
    store.put("items", data.item(3))
    untimed = store.catalogue.schema().tables["likes"]
    store.edit_config('source = "likes.jsonl"', 'source = "likes.jsonl"\ntime = "at"')
    export(site, "likes", [row("u", f"i{n}", day(n), w=1) for n in (1, 2, 3, 4)])
    plan = store.plan()
    store.put("likes", row("u", "i6"))
    store.apply(plan)
    expected = [f"i1|{day(1)}", f"i4|{day(4)}", "i5|", "i6|"]
    assert stored(site, "likes", "u") == expected
    store.catalogue.put("likes", untimed, [row("u", "i6")])  # by a server that lags
    store.load()
    assert stored(site, "likes", "u") == expected


def test_a_config_that_shares_no_table_is_refused(site):
    store = Store(site)
    store.config.write_text(data.CONFIG.format(model="").replace("tables.items", "tables.films"))
    with pytest.raises(BadInput, match="another project, with the tables items, users"):
        store.plan(allow_schema_change=True)


def test_lists_keep_the_separator_of_the_last_import(sqlite_site):
    items = [item | {"tags": "Action, Drama"} for item in data.items(30)]
    sqlite_site.fill(items, model="epochs = 1").train()
    sqlite_site.fill([*items, data.item(30) | {"tags": "Steins;Gate"}], model="epochs = 1").train()
    tags = [sqlite_site.home.catalogue.get("items", key)["tags"] for key in ("i0", "i30")]
    assert tags == [["Action", "Drama"], ["Steins;Gate"]]


def test_only_the_id_of_a_deleted_record_remains(site):
    store = Store(site, views=[row("gone", "i1", day(777))], likes=[row("gone", "i1")])
    store.put("views", row("gone", "i2", day(778)), row("u", "i7", day(779)))
    store.patch("i7", title="written")
    store.delete("users", {"id": "gone"})
    store.delete("items", {"id": "i7"})

    def remains():
        store.load()
        rows = [each for table in dump(site) for each in table]
        assert not [r for r in rows if (r.key != "gone" and "gone" in str(r)) or day(779) in str(r)]
        tombstones = [each for each in rows if each.key in ("gone", "i7")]
        assert not any(each.data or each.source_digest for each in tombstones)
        hashes = [each for each in rows if "/" in each.table_name]
        return hashes + [each.key for each in tombstones if each.writes]

    assert remains()[2:] == ["i7"], "hashes of the two interactions and the item that sources hold"
    store.export_items({"i7": None})
    for table in ("views", "likes"):
        store.after_export(table, [])
    assert remains() == []


def test_an_erasure_is_remembered_after_the_record_came_back_and_left(site):
    store = Store(site)
    store.delete("items", {"id": "i7"})
    store.put("items", data.item(7))
    for changes in ({"i7": None}, {}):
        store.export_items(changes)
        store.load()
        assert ("i7" in dict(store.catalogue.scan("items"))) == (not changes)
        assert store.catalogue.erased(0) == [("items", "i7")]


def test_no_statement_needs_the_returning_of_sqlite_3_35(sqlite_site):
    statements, engine = [], sqlite_site.home.migrate().database.engine
    sa.event.listen(engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    store = Store(sqlite_site)
    store.put("likes", row("u", "i1"))
    store.patch("i1", price=1)
    store.delete("items", {"id": "i1"})
    store.load()
    assert any(sql.startswith("UPDATE state SET revision") for sql in statements)
    assert not [sql for sql in statements if "RETURNING" in sql.upper()]
