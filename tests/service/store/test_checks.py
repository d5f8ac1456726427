"""Promise 10: the data check refuses broken exports, and the model check holds back bad models."""

import json
import random
import shutil
import tarfile
from datetime import date, timedelta
from pathlib import Path

import pytest

from feat2vec import workflows
from feat2vec.service.store.registry import Registry
from feat2vec.service.store.tables import models
from feat2vec.workflows.model_check import has_fallen
from tests import data
from tests.programs import Site
from tests.service.store.store import REFS, Store, export, row

DAYS = 7
LIKES = """
[tables.users]
[tables.likes]
source = "likes/*.jsonl"
time = "at"
fields = { user = { type = "ref", table = "users" }, item = { type = "ref", table = "items" } }
"""


def likes_of(day, numbers=range(300), each=4):
    rows = []
    for user in (f"u{number}" for number in range(120)):
        liked = [number for number in numbers if number % data.AISLES in data.taste(user)]
        at = str(date(2024, 1, 1) + timedelta(day))
        chosen = random.Random(f"{user} {day}").sample(liked, each)
        rows += [{"user": user, "item": f"i{number}", "at": at} for number in chosen]
    return rows


def write_items(site, items):
    data.write_lines(site.folder / "items.jsonl", items)


def write_day(site, day, rows):
    data.write_lines(site.folder / f"likes/{day}.jsonl", rows)


def changed_items(change):
    return lambda site: write_items(
        site, [item | change(number, item) for number, item in enumerate(data.items())]
    )


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("first-night")).fill()
    with (site.folder / "feat2vec.toml").open("a") as config:
        config.write(LIKES)
    (site.folder / "likes").mkdir()
    for day in range(DAYS):
        write_day(site, day, likes_of(day))
    site.train()
    site.close()
    return site.folder


@pytest.fixture
def shop(first_night, tmp_path):
    """A trained shop with a week of daily files."""
    site = Site(shutil.copytree(first_night, tmp_path / "shop"))
    yield site
    site.close()


def everything(site):
    catalogue = site.home.catalogue
    return (
        catalogue.state(),
        {name: sorted(catalogue.scan(name)) for name in ("items", "users", "likes")},
        Registry(site.home.database).entries(),
        sorted([*site.home.models.rglob("*"), *site.home.indexes.rglob("*")]),
    )


def train(site, stages=None, **options):
    def progress(stage, *_):
        if stages is not None:
            stages.add(stage)

    config = site.folder / "feat2vec.toml"
    return workflows.train(site.home, config, workflows.Options(**options), progress)


BLANK = dict.fromkeys(data.FIELDS)
BROKEN = {
    "only the id in 6 of 7 rows": (
        changed_items(lambda n, _: BLANK if n % 7 else {}),
        "items.title is filled in 14% of the records, down from 100%",
    ),
    "only the id in a third of the rows": (
        changed_items(lambda n, _: {} if n % 3 else BLANK),
        "33% of items hold nothing but an id, up from 0%",
    ),
    "ids shifted": (
        changed_items(lambda n, _: {"id": f"i{(n + 1) % 300}"}),
        "the ids of items seem shifted against its other columns",
    ),
    "ids shifted from the middle on": (
        changed_items(lambda n, _: {"id": f"i{n + (n >= 150)}"}),
        "the title of 50% of the records has moved to another id",
    ),
    "a column that is not embedded is blank": (
        changed_items(lambda *_: {"in_stock": None}),
        "items.in_stock is filled in 0% of the records",
    ),
    "titles and tags are blank": (
        changed_items(lambda *_: {"title": "", "tags": []}),
        "items.tags is filled in 0% of the records",
    ),
    "columns swapped": (
        changed_items(lambda _, item: {"title": item["brand"], "brand": item["title"]}),
        "items.title and items.brand have swapped their values",
    ),
    "a placeholder for every title": (
        changed_items(lambda *_: {"title": "undefined"}),
        "nearly every items.title has become 'undefined'",
    ),
    "every price is zero": (
        changed_items(lambda *_: {"price": 0}),
        "nearly every items.price has become 0",
    ),
    "ids in another format": (
        changed_items(lambda _, item: {"id": item["id"].upper()}),
        "100% of the ids of items are replaced",
    ),
    "the catalogue is cut off": (
        lambda site: write_items(site, data.items(60)),
        "the source of items shrank from 300 to 60 rows",
    ),
    "one day's file is cut off, beside a new one": (
        lambda site: (write_day(site, 6, likes_of(6)[:200]), write_day(site, 7, likes_of(7))),
        "6.jsonl shrank from 480 to 200 rows",
    ),
    "a new day names unknown ids": (
        lambda site: write_day(site, 7, likes_of(7)[:5] + likes_of(7, range(900, 1200))),
        "99% of the new rows of likes name an id that items lacks",
    ),
    "a new day has no times": (
        lambda site: write_day(site, 7, [like | {"at": None} for like in likes_of(7)]),
        "likes.at is filled in 0% of the new rows",
    ),
}


@pytest.mark.parametrize("promote", [True, False], ids=["promote", "no-promote"])
@pytest.mark.parametrize(("export", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_export_is_refused_before_training_and_changes_nothing(
    shop, export, cause, promote
):
    before, stages = everything(shop), set()
    export(shop)
    with pytest.raises(workflows.Refused, match=r"^the data check") as refusal:
        train(shop, stages, promote=promote)
    assert cause in str(refusal.value)
    assert stages == {"reading"}
    assert everything(shop) == before


def growth(site):
    write_items(site, data.items(600))
    for day in range(DAYS, DAYS + 4):
        write_day(site, day, likes_of(day, range(600), each=8))


def a_new_range(site):
    write_items(site, map(data.item, range(150, 450)))
    write_day(site, DAYS, likes_of(DAYS, range(150, 450)))


def a_new_column(site):
    changed_items(lambda n, _: {"colour": f"colour{n % 4}"})(site)
    config = site.folder / "feat2vec.toml"
    config.write_text(config.read_text().replace("\nprice =", '\ncolour = "category"\nprice ='))


def a_sliding_window(site):
    (site.folder / "likes/0.jsonl").unlink()
    write_day(site, DAYS, likes_of(DAYS))


ORDINARY = {
    "growth": (growth, "items", '"price":' + str(data.item(599)["price"]), 600),
    "a season's change of range": (a_new_range, "items", data.item(449)["title"], 300),
    "all prices and stock levels change": (
        changed_items(lambda n, item: {"price": item["price"] + 1, "in_stock": n % 2 == 0}),
        "items",
        '"price":120',
        300,
    ),
    "a new column": (a_new_column, "items", "colour3", 300),
    "a sliding window": (a_sliding_window, "likes", "2024-01-08", DAYS * 480),
}


@pytest.mark.parametrize(("export", "table", "arrived", "count"), ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_export_passes_with_no_flag(shop, export, table, arrived, count):
    export(shop)
    trained = train(shop)
    assert trained.refusal is None
    assert workflows.served_version(shop.home) == trained.model.version
    stored = [text for _, text in shop.home.catalogue.scan(table)]
    assert len(stored) == count and any(arrived in text for text in stored)


def verdict(site, **options):
    config = site.folder / "feat2vec.toml"
    return workflows.dry_run(site.home, config, workflows.Options(**options), lambda *_: None)[1]


def test_allow_shrink_overrides_only_the_loss_of_rows(shop):
    write_items(shop, data.items(200))
    assert str(verdict(shop)).endswith("pass --allow-shrink if this is meant")
    assert verdict(shop, allow_shrink=True) is None
    write_items(shop, [item | {"title": None} for item in data.items(200)])
    assert str(verdict(shop, allow_shrink=True)).endswith("pass --force if this is meant")
    assert verdict(shop, force=True) is None


def test_rows_that_move_to_another_file_are_no_loss(shop):
    write_day(shop, 6, likes_of(6)[:100])
    write_day(shop, "6b", likes_of(6)[100:])
    assert verdict(shop) is None


@pytest.mark.parametrize(
    ("field", "filled", "is_refused"),
    [("price", 40, False), ("brand", 40, False), ("price", 60, True), ("title", 40, True)],
)
def test_a_sparse_field_may_empty_unless_it_holds_own_texts(sqlite_site, field, filled, is_refused):
    store = Store(sqlite_site)
    store.export_items({f"i{n}": {field: None} for n in range(60 * filled // 100, 60)})
    store.load()
    store.export_items({f"i{n}": {field: None} for n in range(60)})
    assert (f"items.{field} is filled in 0%" in str(verdict(sqlite_site))) == is_refused
    assert is_refused or verdict(sqlite_site) is None


LOG = """
[tables.orders]
source = "orders*.jsonl"
fields.user = {{ type = "ref", table = "users" }}
fields.item = {{ type = "ref", table = "goods" }}
[tables.goods]
source = "orders*.jsonl"
query = "select item, max(price) as price{more} from rows group by 1"
id = "item"
fields = {{ price = "number" }}
"""


@pytest.mark.parametrize("more", ["", ", max(_file) as _file"], ids=["no file", "last file"])
def test_records_drawn_from_a_log_may_leave_with_its_oldest_file(sqlite_site, more):
    def orders(day, numbers):
        export(sqlite_site, f"orders{day}", [row("u", f"g{n}", price=n) for n in numbers])

    store = Store(sqlite_site)
    store.config.write_text(store.config.read_text() + LOG.format(more=more))
    for day, numbers in enumerate([range(60), range(60, 80), range(80, 100)]):
        orders(day, numbers)
    store.load()
    (sqlite_site.folder / "orders0.jsonl").unlink()
    orders(3, range(70, 90))
    assert verdict(sqlite_site) is None
    orders(2, range(80, 85))
    assert "the source of orders shrank" in str(verdict(sqlite_site))


WINDOW = f"""
[tables.orders]
source = "orders*.jsonl"
query = "select user, item from rows where quantity > 0"
fields = {{ {REFS} }}
"""
ORDERS = {0: range(400), 1: range(400, 500), 2: range(500, 600)}
LINES = {
    "a file leaves": ({0: None}, None),
    "the window slides": ({0: None, 3: range(600, 620)}, None),
    "the last file grows": ({0: None, 2: range(500, 610)}, None),
    "all files are new": (dict.fromkeys(ORDERS) | {3: range(600, 620)}, None),
    "rows move": ({2: range(500, 510), 3: range(510, 600)}, None),
    "a file is cut off": ({2: range(500, 520)}, "orders shrank from 600 to 520 rows"),
    "beside a new one": ({2: range(500, 545), 3: range(600, 900)}, "orders2.jsonl shrank from 100"),
    "as another leaves": (
        {0: None, 2: range(500, 520), 3: range(600, 1200)},
        "orders shrank from 200 to 120 rows",
    ),
    "quantities are zero": ({0: None, 1: range(-100, 0)}, "orders shrank from 200 to 100 rows"),
}


@pytest.mark.parametrize(("changes", "cause"), LINES.values(), ids=LINES)
def test_a_query_without_file_names_tells_a_window_from_a_loss(sqlite_site, changes, cause):
    def write(files):
        for day, numbers in files.items():
            (sqlite_site.folder / f"orders{day}.jsonl").unlink(missing_ok=True)
            if numbers:
                lines = (row(f"u{n}", f"i{n % 60}", quantity=int(n >= 0)) for n in numbers)
                export(sqlite_site, f"orders{day}", lines)

    store = Store(sqlite_site)
    store.config.write_text(store.config.read_text() + WINDOW)
    write(ORDERS)
    store.load()
    write(changes)
    if cause:
        assert cause in str(verdict(sqlite_site))
    else:
        assert verdict(sqlite_site) is None
        store.load()
        assert verdict(sqlite_site) is None


@pytest.mark.parametrize("more", ["", ", max(_file) as _file"], ids=["no file", "last file"])
def test_nearly_all_ids_may_leave_with_one_file(sqlite_site, more):
    store = Store(sqlite_site)
    store.config.write_text(store.config.read_text() + LOG.format(more=more))
    export(sqlite_site, "orders0", [row("u", f"g{n}", price=n) for n in range(200)])
    export(sqlite_site, "orders1", [row("u", f"g{n % 5}", price=n % 5) for n in range(200)])
    store.load()
    (sqlite_site.folder / "orders0.jsonl").unlink()
    assert verdict(sqlite_site) is None


def test_users_may_arrive_with_nothing_but_an_id(sqlite_site):
    def users(numbers, **values):
        return [{"id": f"u{n}"} | values for n in numbers]

    store = Store(sqlite_site, likes=(likes := [row(f"u{n}", "i1") for n in range(40)]))
    table = 'source = "users.jsonl"\nid = "id"\nfields = { country = "category" }'
    store.edit_config("[tables.users]", f"[tables.users]\n{table}")
    export(sqlite_site, "users", known := users(range(40), country="NO"))
    store.load(allow_schema_change=True)

    export(sqlite_site, "users", known + users(range(40, 200)))
    assert verdict(sqlite_site) is None
    export(sqlite_site, "users", known[:25] + users(range(25, 200)))
    assert "38% of users hold nothing but an id, up from 0%" in str(verdict(sqlite_site))

    export(sqlite_site, "users", known)
    export(sqlite_site, "likes", likes + [row(f"u{n}", "i2", w=1) for n in range(200)])
    assert verdict(sqlite_site) is None, "four in five are visitors without a record"
    export(sqlite_site, "likes", likes + [row(f"U{n}", "i2", w=1) for n in range(200)])
    assert "name an id that users lacks" in str(verdict(sqlite_site))


def test_a_cut_off_catalogue_under_a_new_name_is_refused(sqlite_site):
    site, config = sqlite_site.fill(data.items(40)), sqlite_site.folder / "feat2vec.toml"
    config.write_text(config.read_text().replace("items.jsonl", "items*.jsonl"))
    site.train()
    (site.folder / "items.jsonl").unlink()
    data.write_lines(site.folder / "items-2.jsonl", data.items(20))
    assert "shrank from 40 to 20 rows" in str(verdict(site))


def test_shifted_ids_show_in_a_table_without_text(sqlite_site):
    site, config = sqlite_site.fill(data.items(100)), sqlite_site.folder / "feat2vec.toml"
    config.write_text(config.read_text().replace('title = "text"', ""))
    site.train()
    write_items(site, [data.item(n) | {"id": f"i{(n + 1) % 100}"} for n in range(100)])
    assert "seem shifted" in str(verdict(site))


def test_a_dry_run_prints_the_changes_and_makes_none(shop):
    catalogue = shop.home.catalogue
    catalogue.patch("items", catalogue.schema().tables["items"], "i9", {"price": 999})
    before = everything(shop)
    write_items(shop, [data.item(2) | {"price": 1}, *map(data.item, range(3, 303))])
    output = shop.run("train", "--dry-run")
    assert "would import items: 4 written (3 new, 1 changed), 2 deleted" in output
    assert "items: keeping 1 written value differing from the source" in output
    assert "items: --source-wins resets 1 written value" in shop.run(
        "train", "--dry-run", "--source-wins"
    )
    write_items(shop, data.items(60))
    assert "the data check" in shop.run("train", "--dry-run", status=3)
    assert everything(shop) == before


def test_a_worse_model_is_held_back_while_its_import_arrives(sqlite_site):
    site = sqlite_site
    first = site.fill().train()
    server = site.serve()
    brands = [item["brand"] for item in data.items(301)]
    random.Random(0).shuffle(brands)
    site.fill([data.item(n) | {"brand": brand} for n, brand in enumerate(brands)])
    assert train(site).refusal
    error = site.run("train", status=3)
    assert "the model check" in error and "items.brand fell from" in error
    assert server.ask("GET", "/readyz")["model"] == first
    assert server.record("i0")["brand"] == brands[0] and server.ids(id="i300")

    served, refused = json.loads(site.run("models", "list", "--json"))
    assert served["served"] and refused["refused"] and refused["version"] in error
    assert {path.name for path in site.home.models.iterdir()} == {first, refused["version"]}
    with pytest.raises(workflows.Refused, match="the model check"):
        workflows.promote(site.home, refused["version"])
    site.run("models", "promote", refused["version"], "--force")
    assert server.ask("GET", "/readyz")["model"] == refused["version"]


def test_a_model_of_likes_without_any_pattern_is_held_back(shop):
    draw = random.Random(0)
    for day in range(DAYS):
        write_day(shop, day, [like | {"item": f"i{draw.randrange(300)}"} for like in likes_of(day)])
    assert "fell from" in str(train(shop).refusal)


def test_the_first_night_after_an_upgrade_is_not_refused(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    site = Site(tmp_path / "sqlite").fill(data.items(), data.likes(20, 60, 6), "epochs = 1")
    # The archive's tables are too small to have scores, so they get some as 0.1 wrote them.
    tasks = "likes: warm", "likes: cold", *(f"items.{field}" for field in data.FIELDS)
    scores = {task: {"value": 2.0, "error": 0.001} for task in tasks}
    with site.home.migrate().database.writing() as connection:
        connection.execute(models.update().values(scores=scores))
    trained = train(site)
    assert scores.keys() & trained.model.report["scores"].keys()
    assert trained.refusal is None and workflows.served_version(site.home) == trained.model.version
    site.close()


def score(value, baseline, error=0.005):
    return {"value": value, "error": error, "baseline": baseline, "baseline_error": error / 2}


@pytest.mark.parametrize(
    ("old", "new", "fallen"),
    [
        (score(0.2, 0.1), score(0.1, 0.05), False),
        (score(0.2, 0.1), score(0.02, 0.01), False),
        (score(0.2, 0.1), score(0.1, 0.1), True),
        (score(0.2, 0.1) | {"candidates": 300}, score(0.1, 0.1) | {"candidates": 600}, False),
        (score(0.2, 0.1), score(0, 0.01), True),
        (score(0.2, 0.1, error=0.05), score(0.1, 0.1, error=0.05), False),
        (score(0.8, 0), score(0.7, 0), False),
        (score(0.8, 0), score(0.5, 0), True),
    ],
)
def test_a_lead_may_shrink_with_its_baseline_but_not_vanish(old, new, fallen):
    assert has_fallen(old, new) == fallen
