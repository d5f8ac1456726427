"""Writes the archive of a release: `python -m tests.released.record NAME`, at its commit.

An archive is never written again. It holds a SQLite home, a PostgreSQL home with its dump, three
saved models, and in `expected.json` what that release answered from each.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import feat2vec
from tests import data
from tests.programs import Postgres, Site

ITEMS = 60
NEW_RECORDS = [
    data.item(1000),
    {"title": "Wörd1x2 WORD2x3 never-seen", "brand": "never seen", "price": 33},
    {"brand": "never seen"},
]
SEARCHES = [
    {"table": "items", "id": "i1"},
    {"table": "items", "record": data.item(1001), "filter": {"in_stock": True}},
    {"table": "items", "id": "i1", "target": "items.tags"},
    {"table": "items", "id": "i1", "target": "users"},
    {"table": "users", "id": "u1", "target": "items"},
]


def fill_home(site):
    """Two models, with writes and deletes before and after the second."""
    site.fill(data.items(ITEMS), data.likes(20, ITEMS, 6)).train()
    server = site.serve()
    server.put(data.item(100), data.item(3) | {"title": "written over HTTP"})
    server.put({"user": "u1", "item": "i100"}, {"user": "guest", "item": "i2"}, table="likes")
    server.ask("DELETE", "/tables/items/records/i4")
    site.train()
    server.put(data.item(101) | {"title": "café crème"})
    server.put({"user": "u1", "item": "i101"}, table="likes")
    server.ask("PATCH", "/tables/items/records/i5", {"price": 999, "brand": None})
    server.ask("DELETE", "/tables/items/records/i6")
    server.ask("DELETE", "/tables/users/records/u2")
    served = answers(server)
    site.run("models", "rollback")
    previous = answers(server)
    site.run("models", "promote", served["model"], "--force")
    site.close()
    return {"served": served, "previous": previous}


def answers(server):
    keys = [f"i{number}" for number in (*range(ITEMS), 100, 101)]
    records = {key: server.record(key) for key in keys}
    body = {"table": "items", "records": [*filter(None, records.values()), *NEW_RECORDS]}
    embedded = server.ask("POST", "/embed", body)
    return {
        "model": embedded["model"],
        "records": records,
        "vectors": [row["embedding"] for row in embedded["data"]],
        "searches": [server.results(**search) for search in SEARCHES],
    }


def save_models(folder):
    catalogue = feat2vec.train(data.catalogue(data.items(ITEMS), epochs=2))
    catalogue.save(folder / "catalogue")

    reviews = [item | {"stars": 1 + data.aisle(item["id"])} for item in data.items(ITEMS)]
    fields = {"title": {"type": "text", "extractor": "cnn"}, "brand": "category", "price": "number"}
    config = data.catalogue(reviews, fields, dim=8, epochs=2)
    config["tables"]["items"]["label"] = {"field": "stars", "task": "regression"}
    feat2vec.train(config).save(folder / "labelled", records=False)

    (folder / "text.conllu").write_text(data.conllu(200))
    corpus = {"source": str(folder / "text.conllu"), "attributes": ["xpos"]}
    feat2vec.train({"model": {"dim": 8, "epochs": 2}, "corpus": corpus}).save(folder / "corpus")
    (folder / "text.conllu").unlink()
    return saved_answers(folder)


def saved_answers(folder):
    catalogue, labelled, corpus = (
        feat2vec.load(folder / name) for name in ("catalogue", "labelled", "corpus")
    )
    reviews = [{key: item.get(key) for key in ("title", "brand", "price")} for item in NEW_RECORDS]
    words = [{"word": "WORD1x2"}, {"word": "word2x3", "xpos": "NN"}, {"word": "unheard"}]
    return {
        "catalogue": {
            "vectors": catalogue.embed([*data.items(ITEMS), *NEW_RECORDS]).tolist(),
            "results": catalogue.similar(id="i1", k=ITEMS, include=["record"]),
        },
        "labelled": {
            "vectors": labelled.embed(reviews).tolist(),
            "predictions": labelled.predict(reviews),
        },
        "corpus": {
            "vectors": corpus.embed(words).tolist(),
            "results": corpus.similar(id="word1x2"),
        },
    }


def main(name):
    postgres = Postgres()
    with tempfile.TemporaryDirectory() as scratch:
        folder, url = Path(scratch), postgres.new_database()
        expected = {"saved": save_models(folder)}
        for kind, database_url in (("sqlite", ""), ("postgresql", url)):
            (folder / kind).mkdir()
            expected[kind] = fill_home(Site(folder / kind, database_url))
        postgres.dump(url, folder / "postgresql.sql")
        postgres.remove()
        (folder / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "x:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=lambda i: None if ".log" in i.name else i)


if __name__ == "__main__":
    main(sys.argv[1])
