"""Promise 8: a deleted record leaves every answer at once, and every file after a night."""

import os
import tarfile
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from feat2vec import workflows
from tests import data
from tests.model.inference.test_pretrained import gallery  # noqa: F401
from tests.programs import Site, eventually

RELEASE = Path(__file__).parents[2] / "released/0.1.0.tar.xz"


def embedding(server, table, record):
    return server.ask("POST", "/embed", {"table": table, "records": [record]})["data"][0][
        "embedding"
    ]


def assert_nothing_known(server, table, key):
    assert embedding(server, table, {"id": key}) is None
    query = {"table": table, "record": {"id": key}}
    server.ask("POST", "/similar", query, 422)
    if table == "users":
        assert server.ask("POST", "/recommend", {"user": key})["basis"] == "popular"


def assert_embedded_like_a_new_item(server, item):
    own, new = (embedding(server, "items", item | {"id": key}) for key in (item["id"], "new"))
    assert own == new
    query = {"table": "items", "record": item | {"id": "new"}, "include": ["embedding"], "k": 1}
    (found,) = server.results(**query)
    assert (found["id"], found["embedding"]) == (item["id"], pytest.approx(new, abs=1e-6))


@pytest.fixture(params=["format 1", "present format"])
def two_models(request, tmp_path):
    if request.param == "format 1":
        with tarfile.open(RELEASE) as archive:
            archive.extractall(tmp_path, filter="data")
        site = Site(tmp_path / "sqlite")
    else:
        site = Site(tmp_path).fill(data.items(60), data.likes(40, 60, 6))
        site.train()
        site.train(force=True)
    yield site
    site.close()


def test_no_model_knows_a_deleted_id_even_after_a_new_put(two_models):
    site, erased = two_models, [("users", "u1"), ("items", "i1")]
    server = site.serve()
    for table, key in erased:
        assert embedding(server, table, {"id": key})
        server.ask("DELETE", f"/tables/{table}/records/{key}")
        assert_nothing_known(server, table, key)
    server.put({"id": "u1"}, table="users")
    server.put(data.item(1))

    def check():
        for table, key in erased:
            assert_nothing_known(server, table, key)
        assert_embedded_like_a_new_item(server, data.item(1))
        assert embedding(server, "users", {"id": "u3"}) and embedding(server, "items", {"id": "i3"})

    check()
    workflows.roll_back(site.home)
    check()
    server.kill()
    server = site.serve()
    check()


def test_no_model_knows_an_id_that_was_deleted_after_it_had_left_the_source(two_models):
    """The user has no file, and so leaves with their last interaction."""
    site, erased = two_models, [("users", "u3"), ("items", "i3")]
    server, others = site.serve(), [item for item in data.items(60) if item["id"] != "i3"]
    assert embedding(server, "items", {"id": "i3"}) and embedding(server, "users", {"id": "u3"})
    likes = [like for like in data.likes(20, 60, 6) if not {"u3", "i3"} & {*like.values()}]
    site.fill(others, likes).train(force=True)
    server.ask("DELETE", "/tables/users/records/u3", status=404)
    assert server.ask("POST", "/tables/items/delete", {"records": ["i3"]})["missing"] == ["i3"]
    workflows.roll_back(site.home)
    for table, key in erased:
        assert_nothing_known(server, table, key)
    server.put(data.item(3))
    assert_embedded_like_a_new_item(server, data.item(3))


def test_the_served_model_forgets_such_an_id_at_once(two_models):
    site, keys = two_models, {"users": "u3", "items": "i3"}
    likes = [like for like in data.likes(20, 60, 6) if not {*keys.values()} & {*like.values()}]
    site.fill([item for item in data.items(60) if item["id"] != "i3"], likes)
    site.train(force=True, promote=False)
    server = site.serve()
    assert embedding(server, "items", {"id": "i3"})
    for table, key in keys.items():
        server.ask("DELETE", f"/tables/{table}/records/{key}", status=404)
        assert_nothing_known(server, table, key)


def test_a_model_trained_after_the_new_put_learns_the_id_anew(sqlite_site):
    site, catalogue = sqlite_site, sqlite_site.home.catalogue
    likes = data.likes(40, 60, 6)
    site.fill(data.items(60), likes).train()
    schema = catalogue.schema()
    catalogue.delete(schema, "items", "i1")
    catalogue.put("items", schema.tables["items"], [{"id": "i1", "brand": "brand1x0"}])
    catalogue.put(
        "likes", schema.tables["likes"], [{"user": f"u{n}", "item": "i1"} for n in range(9)]
    )
    site.train(force=True, warm_start=True)
    assert embedding(site.serve(), "items", {"id": "i1"})


def test_a_resumed_run_does_not_bring_back_what_was_deleted_since(sqlite_site):
    site, catalogue = sqlite_site, sqlite_site.home.catalogue
    site.fill(data.items(60), data.likes(40, 60, 6)).train()

    def interrupt(stage, *_):
        if stage == "saving":
            raise KeyboardInterrupt

    options = workflows.Options(force=True, checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        workflows.train(site.home, site.folder / "feat2vec.toml", options, interrupt)
    assert site.home.checkpoint.exists()
    catalogue.delete(catalogue.schema(), "items", "i1")
    site.train(force=True, resume=True)
    assert not list(site.home.path.glob("checkpoint*"))
    assert_nothing_known(site.serve(), "items", "i1")


def holders(text, *folders):
    """The files that hold these bytes anywhere."""
    found = []
    for parent, _, names in chain.from_iterable(map(os.walk, folders)):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):  # a worker removed it meanwhile
                found += [path] * (text in path.read_bytes())
    return found


@pytest.mark.parametrize("promote", [True, False], ids=["promoted", "not promoted"])
def test_no_byte_of_a_deleted_record_outlives_the_night(tmp_path, promote):
    bucket = tmp_path / "bucket"
    site = Site(tmp_path, bucket_url=f"file://{bucket}")
    replica = Site(
        tmp_path, f"sqlite:///{site.home.path}/catalogue.sqlite", "replica", f"file://{bucket}"
    )
    places = site.home.path, replica.home.path, bucket
    # The whole title is no word, so a model's vocabulary does not hold it. Its report may.
    title, word = b"Zebulon Quackenbush", b"quackenbush"
    items = [*data.items(59), data.item(59) | {"title": title.decode()}]
    try:
        site.fill(items, data.likes(20, 60, 6)).train()
        site.train(force=True)
        server, _ = site.serve(), replica.serve()
        server.ask("PATCH", "/tables/items/records/i59", {"price": 7})
        assert all(holders(title, place) for place in places)

        server.ask("DELETE", "/tables/items/records/i59")
        site.train(force=True, promote=promote)
        workflows.prune(site.home)

        def outside_models():
            return [path for path in holders(title, *places) if path.parts[-3] != "models"]

        eventually(lambda: not outside_models(), seconds=20)
        assert all(holders(word, place / "models") for place in places)
        if promote:
            site.train(force=True)
            site.train(force=True)
            workflows.prune(site.home)
            workflows.roll_back(site.home)  # a replica drops pruned models when it next switches
            eventually(lambda: not holders(word, *places) + holders(title, *places), seconds=20)
    finally:
        site.close()
        replica.close()


def test_the_feature_cache_keeps_only_what_present_records_need(gallery):  # noqa: F811
    home = gallery.home
    backbone = home.load(gallery.train()).tables["items"].encoding.backbones["photo"]
    gone, kept = (
        np.asarray(backbone.features([home.catalogue.get("items", key)["photo"]], False)).tobytes()
        for key in ("i0", "i1")
    )
    home.catalogue.delete(home.catalogue.schema(), "items", "i0")
    assert holders(gone, home.path) == [home.features_path]
    workflows.prune(home)
    assert holders(gone, home.path) == []
    assert holders(kept, home.path) == [home.features_path]
