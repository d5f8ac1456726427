"""The experiments of the Feat2Vec paper, on the nearest public data."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from gensim.models import Doc2Vec, Word2Vec
from gensim.models.doc2vec import TaggedDocument

import feat2vec
from benchmarks import datasets, harness
from benchmarks.harness import print_table
from feat2vec.model.fields.words import words
from feat2vec.model.inference.pooling import unit

PAPER = {"dim": 50, "objective": "nce", "negatives": 5, "alpha2": 0.75}
GENSIM = {"vector_size": 50, "negative": 5, "ns_exponent": 0.75, "workers": 1, "seed": 0}
Embed = Callable[[str, list], np.ndarray]
"""From a field's name and some of its values to their unit vectors, zero where unknown."""


def train(records: list[dict], fields: dict, settings: dict, **keys):
    table = {"source": records, "id": "id", "fields": fields, **keys}
    return feat2vec.train({"model": settings, "tables": {"items": table}})


def by_feat2vec(records: list[dict], fields: dict, **settings) -> Embed:
    model = train(records, fields, settings)
    return lambda field, values: model.embed([{field: value} for value in values])


def tokens(field: str, value) -> list[str]:
    """As in the paper, a record is a sentence of its values, each marked with its field."""
    parts = words(value) if field in ("title", "text") and value else value
    return [f"{field}_{part}" for part in (parts if isinstance(parts, list) else [parts]) if part]


def by_word2vec(records: list[dict], fields: dict, **options) -> Embed:
    sentences = [[token for f in fields for token in tokens(f, record[f])] for record in records]
    window = max(map(len, sentences))
    vectors = Word2Vec(sentences, window=window, shrink_windows=False, **GENSIM, **options).wv
    return lambda field, values: mean_vectors(vectors, field, values)


def by_doc2vec(records: list[dict]) -> Embed:
    documents = [
        TaggedDocument(tokens("text", r["text"]), tokens("stars", r["stars"])) for r in records
    ]
    model = Doc2Vec(documents, dm=1, epochs=5, **GENSIM)
    return lambda field, values: mean_vectors(
        model.dv if field == "stars" else model.wv, field, values
    )


def mean_vectors(vectors, field: str, values: list) -> np.ndarray:
    rows = (
        [vectors.key_to_index[t] for t in tokens(field, value) if t in vectors] for value in values
    )
    return unit(np.array([vectors.vectors[each].sum(axis=0) for each in rows]))


def trained(methods: dict[str, Callable]):
    return ((make(), {"method": name}) for name, make in methods.items())


def films(data: Path) -> None:
    """Cast to director, and director to rating."""
    seen, unseen = datasets.split(datasets.films(data))
    fields = datasets.FILM_FIELDS
    deep = fields | {
        key: {"type": "number", "extractor": "mlp"} for key in ("runtime", "rating", "votes")
    }
    deep["year"] = "category"
    directors = {
        name: at for at, name in enumerate(sorted({d for f in seen for d in f["directors"]}))
    }
    actors = {name for film in seen for name in film["cast"]}
    known = [film for film in unseen if any(name in directors for name in film["directors"])]
    asked = [film for film in known if actors.intersection(film["cast"])]
    truth = [next(directors[d] for d in film["directors"] if d in directors) for film in asked]
    rated = [film for film in known if film["rating"]]
    ratings, actual = np.arange(10, 101) / 10, np.array([film["rating"] for film in rated])
    methods = {
        "feat2vec, nce, α1 = 0.25": lambda: by_feat2vec(seen, deep, **PAPER, alpha1=0.25),
        "feat2vec, nce, α1 = 0.75": lambda: by_feat2vec(seen, deep, **PAPER, alpha1=0.75),
        "feat2vec, defaults": lambda: by_feat2vec(seen, fields),
        "gensim CBOW": lambda: by_word2vec(seen, fields, min_count=1, epochs=20),
        "gensim skip-gram": lambda: by_word2vec(seen, fields, min_count=1, epochs=3, sg=1),
    }
    rows = []
    for embed, row in trained(methods):
        scores = (
            embed("cast", [f["cast"] for f in asked])
            @ embed("directors", [[d] for d in directors]).T
        )
        better = (scores > scores[np.arange(len(asked)), truth, None]).sum(axis=1)
        nearest = (
            embed("directors", [f["directors"] for f in rated])
            @ embed("rating", ratings.tolist()).T
        )
        error = float(np.mean((ratings[nearest.argmax(axis=1)] - actual) ** 2))
        figures = {"percentile rank": better.mean() / len(directors), "top-1": np.mean(better == 0)}
        rows.append(row | figures | {"rating's squared error": error})
    rows.append({"method": "the mean rating", "rating's squared error": float(actual.var())})
    print_table("Cast to director, and director to rating", rows)


def read_reviews(data: Path) -> tuple[list[dict], list[dict]]:
    rows = datasets.read(data / "tripadvisor/reviews.csv.bz2")
    return datasets.split([row | {"stars": int(float(row["stars"]))} for row in rows])


def reviews(data: Path) -> None:
    """Review text to stars, without a label."""
    seen, unseen = read_reviews(data)
    seen = [review | {"text": review["text"][:600]} for review in seen[::3]]
    stars = np.array([review["stars"] for review in unseen])
    fields = {"user_id": "category", "hotel_id": "category", "text": "text", "stars": "number"}
    deep = fields | {
        "text": {"type": "text", "extractor": "cnn"},
        "stars": {"type": "number", "extractor": "mlp"},
    }
    methods = {
        "feat2vec, nce, cnn": lambda: by_feat2vec(seen, deep, **PAPER, alpha1=0.25, epochs=16),
        "feat2vec, defaults": lambda: by_feat2vec(seen, fields),
        "gensim CBOW": lambda: by_word2vec(seen, fields, epochs=5),
        "gensim Doc2Vec": lambda: by_doc2vec(seen),
    }
    rows, confusions = [], [{"true stars": true} for true in range(1, 6)]
    for embed, row in trained(methods):
        scores = (
            embed("text", [review["text"] for review in unseen]) @ embed("stars", [1, 2, 3, 4, 5]).T
        )
        guesses = scores.argmax(axis=1) + 1
        errors = np.abs(guesses - stars)
        rows.append(
            row
            | {
                "squared error": np.mean(errors**2),
                "absolute error": errors.mean(),
                "wrong": np.mean(errors > 0),
            }
        )
        for true, line in enumerate(confusions, 1):
            shares = (np.mean(guesses[stars == true] == guess) for guess in range(1, 6))
            line[row["method"]] = " ".join(f"{100 * share:.0f}" for share in shares)
    print_table("Review text to stars, without a label", rows)
    print_table("Per cent guessed as 1 to 5 stars", confusions)


def supervised(data: Path) -> None:
    """Stars from user, hotel and text, beside matrix factorisation."""
    seen, unseen = read_reviews(data)
    ids, label = (
        {"user_id": "category", "hotel_id": "category"},
        {"field": "stars", "task": "regression"},
    )
    methods = {
        "matrix factorisation (ids alone)": lambda: train(seen, ids, {}, label=label),
        "feat2vec, bag (default)": lambda: train(seen, ids | {"text": "text"}, {}, label=label),
        "feat2vec, cnn": lambda: train(
            seen, ids | {"text": {"type": "text", "extractor": "cnn"}}, {}, label=label
        ),
    }
    rows, stars = [], np.array([review["stars"] for review in unseen])
    for model, row in trained(methods):
        keys = [*ids, "text"] if rows else ids
        guesses = model.predict([{key: review[key] for key in keys} for review in unseen])
        rows.append(row | {"squared error": float(np.mean((np.clip(guesses, 1, 5) - stars) ** 2))})
        rows[-1]["less than MF"] = f"{1 - rows[-1]['squared error'] / rows[0]['squared error']:.0%}"
    print_table("Supervised stars", rows)


if __name__ == "__main__":
    experiments = {run.__name__: run for run in (films, reviews, supervised)}
    options = harness.arguments(__doc__, only={"choices": experiments})
    for name in [options.only] if options.only else experiments:
        experiments[name](options.data)
