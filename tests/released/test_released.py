import json
import tarfile
from pathlib import Path

import pytest

import feat2vec
from feat2vec.model.arrays.files import checksums
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from feat2vec.service.store.imports import plan_import
from tests import data
from tests.programs import Site
from tests.released import record
from tests.service.store.store import export

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def release(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def expected(release, name):
    return approximately(json.loads((release / "expected.json").read_text())[name])


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(approximately, value))
    return pytest.approx(value, abs=1e-5) if isinstance(value, float) else value


def test_saved_models_give_the_same_answers(release):
    assert record.saved_answers(release) == expected(release, "saved")


@pytest.fixture(params=["sqlite", "postgresql"])
def home(release, request):
    """A site as the release left it, and what that answered."""
    url, kind = "", request.param
    if kind == "postgresql":
        postgres = request.getfixturevalue("postgres")
        url = postgres.new_database()
        postgres.restore(url, release / "postgresql.sql")
    site = Site(release / kind, url)
    yield site, expected(release, kind)
    site.close()


def test_a_home_opens_whole_rolls_back_and_trains_on(home):
    site, before = home
    server = site.serve()
    assert record.answers(server) == before["served"]
    site.run("models", "rollback")
    assert record.answers(server) == before["previous"]

    site.train(warm_start=True)
    assert record.answers(server)["records"] == before["served"]["records"]
    unseen = server.ids(table="users", id="u1", target="items", k=1000)
    seen = {like["item"] for like in data.likes(2, record.ITEMS, 6) if like["user"] == "u1"}
    stored = {key for key, values in before["served"]["records"].items() if values}
    assert set(unseen) == stored - seen - {"i100", "i101"}


def test_a_saved_model_of_format_1_keeps_its_interactions(release):
    """A saved model is a model folder with its index as `catalogue`."""
    home = release / "sqlite/home"
    served = json.loads((release / "expected.json").read_text())["sqlite"]["served"]
    folder = home / "models" / served["model"]
    next((home / "indexes" / served["model"]).iterdir()).rename(folder / "catalogue")
    files, model = checksums(folder), feat2vec.load(folder)
    results = approximately(served["searches"][-1])
    assert model.similar(**record.SEARCHES[-1]) == results
    assert model.recommend(user="u1") == results
    by_likeness = model.similar(table="items", positive=["i1", "i2"])
    assert model.recommend(history=["i1", "i2"]) == approximately(by_likeness)
    assert model.recommend(k=1)[0]["score"] > 0.9
    assert checksums(folder) == files


def test_migration_loses_no_write_and_freezes_no_field(home):
    """The release PUT i3 with another title, PATCHed i5's price and brand, and deleted i4."""
    site, _ = home
    catalogue, items = site.home.migrate().catalogue, data.items(record.ITEMS)
    likes, before = dict(catalogue.scan("likes")), dict(catalogue.scan("items"))

    def load(changes, **options):
        export(site, "items", [item | changes.get(item["id"], {}) for item in items])
        sources = read_sources(*read_config(site.folder / "feat2vec.toml"))
        with (plan := plan_import(catalogue, sources, **options)).committing(site.home.database):
            pass
        assert dict(catalogue.scan("likes")) == likes
        assert dict(catalogue.scan("items")).keys() == before.keys()
        i3, i5 = catalogue.get("items", "i3"), catalogue.get("items", "i5")
        differing = plan.tables["items"].counts.differing
        return i3["title"], i3["price"], i5["title"], i5["price"], differing

    written, title = "written over HTTP", items[5]["title"]
    assert load({"i3": {"price": 1}}) == (written, 1, title, 999, 3)
    changes = {"i3": {"price": 2}, "i5": {"title": "new"}}
    assert load(changes) == (written, 2, "new", 999, 3)
    assert load(changes, source_wins=True) == (items[3]["title"], 2, "new", items[5]["price"], 0)
