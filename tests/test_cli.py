import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import psycopg
import pytest
from gensim.models import KeyedVectors

from feat2vec import exporting
from tests import data
from tests.programs import Server, Site


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "nothing.toml"], "nothing.toml: No such file"),
        (["train", "items.jsonl"], "items.jsonl: Invalid statement (at line 1"),
        (["train", "--warm-start"], "serves no model yet"),
        (["evaluate"], "serves no model yet"),
        (["export"], "serves no model yet"),
        (["init", "nothing.csv", "--force"], "no such file"),
        (["models", "promote", "../x"], "no model '../x'"),
        (["serve", "--workers", "0"], "workers: "),
        (
            ["serve", "--database-url", "mysql://a:hunter2@127.0.0.1/b"],
            "must look like postgresql://",
        ),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(sqlite_site, arguments, cause):
    assert cause in sqlite_site.fill().run(*arguments, status=2)


def test_help_imports_nothing_heavy():
    program = (
        "import sys, feat2vec.cli; print({'numpy', 'pydantic', 'sqlalchemy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"


def test_evaluate_shows_the_report_or_scores_new_data(shop_site, tmp_path):
    assert "items.brand" in shop_site.run("evaluate")
    data.write_lines(tmp_path / "new.jsonl", map(data.item, range(1000, 1100)))
    tasks = json.loads(shop_site.run("evaluate", "--test", tmp_path / "new.jsonl", "--json"))[
        "tasks"
    ]
    brand = next(task for task in tasks if task["name"] == "items.brand")
    assert (brand["examples"], brand["methods"]["feat2vec"]["hit10"]) == (100, 1)


def test_evaluate_says_so_if_the_rows_are_not_new(shop_site, tmp_path):
    data.write_lines(tmp_path / "half.jsonl", map(data.item, range(260, 360)))
    arguments = "evaluate", "--test", tmp_path / "half.jsonl", "--json"
    process = shop_site.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    output, errors = process.communicate()
    assert "40 of the 100 rows are stored already" in errors
    assert json.loads(output)["already_stored"] == 40


def test_evaluate_on_new_interactions(sqlite_site):
    likes = data.likes(each=16)
    sqlite_site.fill(likes=[like for n, like in enumerate(likes) if n % 4], model="").train()
    data.write_lines(sqlite_site.folder / "new.jsonl", likes[::4])
    warm = json.loads(sqlite_site.run("evaluate", "--test", "new.jsonl", "--json"))["tasks"][0]
    assert warm["methods"]["feat2vec"]["recall10"] > 2 * warm["methods"]["popularity"]["recall10"]


def test_predict_over_http(sqlite_site):
    site = sqlite_site.fill(
        [item | {"stars": data.aisle(item["id"])} for item in data.items()], model=""
    )
    config = site.folder / "feat2vec.toml"
    config.write_text(
        config.read_text().replace(
            'id = "id"', 'id = "id"\nlabel = { field = "stars", task = "regression" }'
        )
    )
    site.train()
    rows = site.serve().ask("POST", "/predict", {"records": [data.item(601), data.item(604)]})[
        "data"
    ]
    assert [row["prediction"] for row in rows] == pytest.approx([1, 4], abs=0.5)


def test_export(sqlite_site, postgres):
    site, out = sqlite_site, sqlite_site.folder / "export"
    site.fill(data.items(40)).train()
    server = site.serve()
    server.put(data.item(50) | {"id": "=1+1 \\x"}, {"id": "unranked"})
    server.put(data.item(51) | {"id": 'z,"quoted"'})
    results = server.results(record={"title": "thing"}, k=100, include=["embedding"])
    vectors = {result["id"]: np.float32(result["embedding"]).tolist() for result in results}
    for form in ("parquet", "numpy", "pgvector", "csv", "word2vec", "projector"):
        site.run("export", "--format", form)

    frame, arrays = pd.read_parquet(out / "items.parquet"), np.load(out / "items.npz")
    assert dict(zip(frame["id"], map(list, frame["embedding"]))) == vectors
    assert dict(zip(arrays["ids"], arrays["vectors"].tolist())) == vectors
    with psycopg.connect(postgres.new_database()) as connection:
        connection.execute("CREATE TABLE items (id text, embedding text)")
        with connection.cursor().copy("COPY items FROM STDIN") as copy:
            copy.write((out / "items.copy").read_bytes())
        copied = connection.execute("SELECT * FROM items").fetchall()
    assert {key: np.float32(json.loads(text)).tolist() for key, text in copied} == vectors
    header, *rows = csv.reader((out / "items.csv").read_text().splitlines())
    assert header == ["id", "embedding"] and rows[0][0] == "'=1+1 \\x"
    assert {key.lstrip("'"): np.float32(json.loads(text)).tolist() for key, text in rows} == vectors
    assert (out / "items.txt").read_text().startswith("42 32\n=1+1_\\x ")
    assert np.array_equal(np.loadtxt(out / "items-vectors.tsv", np.float32), arrays["vectors"])

    site.run("export", "--top-k", "3", "--target", "items.tags")
    top = pd.read_parquet(out / "items-top-items.tags.parquet")
    assert list(top[top["id"] == "i7"]["neighbour"]) == server.ids(
        id="i7", target="items.tags", k=3
    )
    assert len(top) == 42 * 3
    snapshot = exporting.current_snapshot(site.home)
    (path,) = exporting.write_neighbours(snapshot, None, "items.tags", 3, out, "csv")
    written = pd.read_csv(path).replace("'=1+1 \\x", "=1+1 \\x")
    pd.testing.assert_frame_equal(written, top, check_dtype=False)


def test_the_demo_serves_the_request_that_it_prints(tmp_path):
    site = Site(tmp_path)
    site.servers.append(server := Server(site, command="demo", patience=600))
    try:
        (command,) = (line for line in server.log.read_text().splitlines() if "curl" in line)
        results = json.loads(subprocess.check_output(["sh", "-c", command]))["results"]
        assert "Toy Story 2" in [result["record"]["title"] for result in results]
        sequel = {"title": "Toy Story 5", "genres": ["Animation", "Children", "Comedy"]}
        assert "1" in server.ids(table="movies", record=sequel)
        assert not list(site.home.models.iterdir())
    finally:
        site.close()


def test_a_corpus_is_trained_served_and_exported(site):
    (site.folder / "a.conllu").write_text(data.conllu())
    config = '[corpus]\nsource = "a.conllu"\ncontext = "dependency"\nattributes = ["xpos"]'
    (site.folder / "feat2vec.toml").write_text(config)
    assert "imported words: 72 written" in site.run("train")
    server = site.serve()
    assert server.ids(id="word2x0", k=1)[0].startswith("word2")
    assert server.ids(record={"word": "Word2x0"}, target="words.word", k=1) == ["word2x0"]
    assert "_word2x" in server.ids(id="word2x0", target="words.context", k=1)[0]
    assert set(server.ids(id="word2x0", target="words.xpos")) == {"NN", "VB"}
    (row,) = server.ask("POST", "/embed", {"records": [{"word": "word2x0"}]})["data"]

    site.run("export", "--format", "word2vec")
    exported = KeyedVectors.load_word2vec_format(site.folder / "export/words.txt")
    assert np.array_equal(exported["word2x0"], np.float32(row["embedding"]))
    site.run("export", "--format", "projector", "--target", "words.xpos")
    assert (site.folder / "export/words.xpos-metadata.tsv").read_text() == "NN\nVB\n"


def test_export_says_which_tables_have_vectors(sqlite_site):
    folder = sqlite_site.folder
    rows = "".join(f"{'abc'[n % 3]}è;{'xy'[n % 2]}\n" for n in range(12))
    (folder / "kinds.csv").write_text(f"kind;colour\n{rows}", "cp1252")
    sqlite_site.run("init", "kinds.csv", "--encoding", "cp1252", "--force")
    sqlite_site.train()
    assert "no table has an `id`" in sqlite_site.run("export", status=2)
