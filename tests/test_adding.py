"""`feat2vec models add`: a model that was trained in Python, in a home."""

import json
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import feat2vec
from feat2vec import exporting, workflows
from feat2vec.model.errors import BadInput, Conflict
from feat2vec.service.store.registry import Registry
from tests import data
from tests.model.helpers import with_likes
from tests.service.store.store import export

ITEMS = data.items(60)
LIKES = [
    like | {"at": f"2024-01-{1 + n % 28:02}", "stars": n % 5 - 1, "device": f"d{n % 2}"}
    for n, like in enumerate(data.likes(20, 60, 6))
]
LIKES += LIKES[:3]


def shop_config():
    config = with_likes(LIKES, ITEMS, more={"device": "category"}, time="at", weight="stars")
    config["model"]["epochs"] = 2
    return config


def add(site, path, with_records=True, **options):
    chosen = workflows.Options(**options)
    return workflows.add(site.home, path, chosen, lambda *_: None, with_records)


def stored(site):
    catalogue = site.home.catalogue
    return {name: dict(catalogue.scan(name)) for name in catalogue.schema().tables}


def served(site):
    return site.home.catalogue.state().served


def saved(config, folder, **options):
    feat2vec.train(config).save(folder, **options)
    return folder


@pytest.fixture(scope="module")
def shop_folder(tmp_path_factory):
    return saved(shop_config(), tmp_path_factory.mktemp("saved") / "model")


def test_an_empty_home_then_serves_what_the_model_answers(sqlite_site, shop_folder):
    site = sqlite_site
    shutil.copytree(shop_folder, site.folder / "model")
    model = feat2vec.load(shop_folder)
    assert f"promoted {model.version}" in site.run("models", "add", "model")
    shutil.rmtree(site.folder / "model")
    shutil.rmtree(site.home.indexes / model.version)  # so that the answers come from the database
    server = site.serve()
    assert server.results(table="items", id="i3") == model.similar(table="items", id="i3")
    for query in ({"user": "u0"}, {"user": "u1", "context": {"device": "d1"}}, {}):
        assert server.ask("POST", "/recommend", query)["results"] == model.recommend(**query)


def test_it_stores_the_rows_that_train_would(new_site, shop_folder):
    added, trained = new_site(home="added"), new_site(home="trained").fill(ITEMS, LIKES)
    config = trained.folder / "feat2vec.toml"
    keys = 'time = "at"\nweight = "stars"\nfields = { device = "category",'
    config.write_text(config.read_text().replace("fields = {", keys))
    trained.train()
    add(added, shop_folder)
    assert stored(added) == stored(trained) and len(stored(added)["likes"]) == len(LIKES)
    plan, refusal = workflows.dry_run(added.home, config, workflows.Options(), lambda *_: None)
    assert not refusal and not any(table.has_changes for table in plan.tables.values())


def test_writes_since_training_stay_and_deleted_ids_stay_unknown(sqlite_site, shop_folder):
    site = sqlite_site
    config = shop_config()
    config["tables"]["items"]["source"] = [item | {"price": 1 + item["price"]} for item in ITEMS]
    newer = feat2vec.train(config)
    add(site, shop_folder)
    server = site.serve()
    server.ask("PATCH", "/tables/items/records/i1", {"price": 999})
    server.ask("DELETE", f"/tables/items/records/{(erased := LIKES[2]['item'])}")
    only_id = {"table": "items", "records": [{"id": erased}]}
    newer.save(site.folder / "newer")

    add(site, site.folder / "newer", force=True)
    assert server.ask("GET", "/readyz")["model"] == newer.version
    assert [server.record(key)["price"] for key in ("i0", "i1")] == [1 + ITEMS[0]["price"], 999]
    assert server.record(erased) is None and newer.embed(**only_id).any()
    assert server.ask("POST", "/embed", only_id)["data"][0]["embedding"] is None


def test_an_older_folder_does_not_undo_writes_that_an_import_caught_up_with(sqlite_site):
    site, catalogue = sqlite_site.fill(ITEMS), sqlite_site.home.catalogue
    site.train()
    folder = saved(site.folder / "feat2vec.toml", site.folder / "model")
    table = catalogue.schema().tables["items"]
    catalogue.patch("items", table, "i1", {"price": 999})
    catalogue.put("items", table, [data.item(60)])
    export(site, "items", [ITEMS[0], ITEMS[1] | {"price": 999}, *data.items(61)[2:]])
    site.train(force=True)
    before = stored(site)
    assert "kept the home's records" in site.run("models", "add", folder, "--force")
    assert stored(site) == before and served(site) == feat2vec.load(folder).version


def test_both_checks_apply(sqlite_site, model):
    site = sqlite_site
    model.save(site.folder / "good")
    add(site, site.folder / "good")
    before = stored(site)
    sample = saved(data.catalogue(data.items(100), epochs=1), site.folder / "sample")
    with pytest.raises(workflows.Refused, match=r"the data check.*shrank from 300 to 100"):
        add(site, sample)
    assert stored(site) == before and len(list(site.home.models.iterdir())) == 1

    brands = [item["brand"] for item in data.items()]
    random.Random(0).shuffle(brands)
    shuffled = [item | {"brand": brand} for item, brand in zip(data.items(), brands)]
    worse = feat2vec.train(data.catalogue(shuffled))
    worse.save(site.folder / "worse")
    assert "the model check" in str(add(site, site.folder / "worse", with_records=False).refusal)
    assert stored(site) == before and served(site) == model.version
    workflows.pruning.remove_models(site.home, [Registry(site.home.database).get(worse.version)])
    assert "the model check" in site.run("models", "add", "worse", status=3)
    assert site.home.catalogue.get("items", "i0")["brand"] == brands[0]
    assert served(site) == model.version

    sample = saved(data.catalogue(data.items(100), epochs=1), site.folder / "newer sample")
    version = add(site, sample, promote=False, allow_shrink=True).model.version
    assert len(stored(site)["items"]) == 100 and served(site) == model.version
    with pytest.raises(Conflict, match=f"models promote {version}"):
        add(site, sample)


def test_without_records_a_model_serves_those_of_the_home(sqlite_site, model, shop_folder):
    site = sqlite_site
    model.save(site.folder / "bare", records=False)
    add(site, site.folder / "bare")
    server = site.serve()
    server.put(*data.items(3))
    assert set(server.ids(id="i0")) == {"i1", "i2"}

    sample = saved(data.catalogue(data.items(30), epochs=1), site.folder / "sample")
    version = site.run("models", "add", sample, "--no-records", "--force").split()[-1]
    assert server.ask("GET", "/readyz")["model"] == version
    assert set(server.ids(id="i0")) == {"i1", "i2"}
    with pytest.raises(BadInput, match=r"cannot serve the home's records.*users"):
        add(site, shop_folder, with_records=False)


def test_labelled_rows_without_ids_are_added(sqlite_site):
    rows = [{"brand": item["brand"], "stars": data.aisle(item["id"])} for item in ITEMS]
    label = {"field": "stars", "task": "regression"}
    table = {"source": rows, "fields": {"brand": "category"}, "label": label}
    model = feat2vec.train({"model": {"dim": 8, "epochs": 2}, "tables": {"reviews": table}})
    model.save(sqlite_site.folder / "model")
    add(sqlite_site, sqlite_site.folder / "model")
    found = map(json.loads, stored(sqlite_site)["reviews"].values())
    assert sorted(found, key=str) == sorted(rows, key=str)
    records = [{"brand": "brand1x1"}, {"brand": "new"}]
    answer = sqlite_site.serve().ask("POST", "/predict", {"records": records})
    assert answer["data"] == model.predict(records, unknown=True)


@pytest.mark.parametrize("name", ["0.safetensors", "rows.safetensors", "base.json", "sources.json"])
@pytest.mark.parametrize("is_removed", [False, True])
def test_damaged_records_are_refused(sqlite_site, shop_folder, name, is_removed):
    file = shutil.copytree(shop_folder, sqlite_site.folder / "model") / "catalogue" / name
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    if is_removed:
        file.unlink()
    with pytest.raises(BadInput, match="save the model again"):
        add(sqlite_site, sqlite_site.folder / "model")


def test_a_version_that_is_no_plain_name_is_refused(sqlite_site, shop_folder):
    manifest = shutil.copytree(shop_folder, sqlite_site.folder / "model") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": "a/b"}))
    with pytest.raises(BadInput, match=r"manifest\.json is damaged"):
        add(sqlite_site, manifest.parent)


def test_models_that_the_first_release_saved_are_added(new_site, tmp_path):
    with tarfile.open(Path(__file__).parent / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for name, table, count in [("catalogue", "items", 60), ("corpus", "words", 72)]:
        add(site := new_site(home=f"{name}-home"), tmp_path / name)
        exported = np.load(*exporting.write_vectors(site.home, table, tmp_path, "numpy"))
        ids, vectors = list(exported["ids"]), exported["vectors"]
        expected = feat2vec.load(tmp_path / name).vectors(table)
        assert len(ids) == count and ids == expected.ids
        assert vectors == pytest.approx(expected.vectors, abs=1e-6)

    index = next((tmp_path / "sqlite/home/indexes").glob("*/*"))
    folder = tmp_path / "sqlite/home/models" / index.parent.name
    index.rename(folder / "catalogue")
    with pytest.raises(BadInput, match="did not save the rows of likes"):
        add(site := new_site(home="likes-home"), folder)
    assert add(site, folder, with_records=False).model.version == served(site)
