"""Labels on small data, beside scikit-learn's linear model with a cross-validated penalty."""

import random
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import feat2vec
from benchmarks import datasets, harness

SEEDS, TESTED = range(5), 2000


class Task(NamedTuple):
    """Each record has its label as `y`."""

    kind: str
    rows: int
    fields: dict[str, str]
    records: list[dict]

    def split(self, seed: int) -> tuple[list[dict], list[dict]]:
        drawn = random.Random(seed).sample(self.records, self.rows + TESTED)
        drawn = [{key: record[key] for key in (*self.fields, "y")} for record in drawn]
        return drawn[: self.rows], drawn[self.rows :]


def five_stars(data: Path) -> Task:
    """Whether a review of a musical instrument gives five stars."""
    fields = {"summary": "text", "reviewText": "text", "reviewerID": "category", "asin": "category"}
    reviews = datasets.read(data / "amazon_instruments/reviews.csv.gz")
    return Task("binary", 2000, fields, [r | {"y": float(r["overall"]) == 5} for r in reviews])


def kind_of_artwork(data: Path) -> Task:
    """Painting, print, sculpture and so on, without the medium, which would give it away."""
    fields = {"title": "text", "artists": "categories", "subjects": "categories"}
    fields |= dict.fromkeys(("year", "width_mm", "height_mm"), "number")
    works = datasets.read(data / "tate/artworks_no_turner.jsonl.gz")
    records = [work | {"y": work["classification"]} for work in works if work["classification"]]
    return Task("multiclass", 5000, fields, records)


def film_rating(data: Path) -> Task:
    fields = {"plot": "text", "mpa": "category", "year": "number", "runtime": "number"}
    fields |= dict.fromkeys(("genres", "directors", "cast", "countries"), "categories")
    films = datasets.read(data / "imdb_movies/movies.jsonl.gz")
    return Task("regression", 500, fields, [f | {"y": f["rating"]} for f in films if f["rating"]])


def by_feat2vec(task: Task, seen: list[dict], unseen: list[dict], seed: int) -> list:
    """For each record, a number or the probability of each class."""
    table = {"source": seen, "fields": task.fields, "label": {"field": "y", "task": task.kind}}
    model = feat2vec.train({"model": {"seed": seed}, "tables": {"items": table}})
    found = model.predict([{key: record[key] for key in task.fields} for record in unseen])
    if task.kind == "multiclass":
        return [{one["class"]: one["probability"] for one in top} for top in found]
    return [{True: p, False: 1 - p} for p in found] if task.kind == "binary" else found


def by_linear_model(task: Task, seen: list[dict], unseen: list[dict], seed: int) -> list:
    """TF-IDF of words and their pairs, one-hot categories and standardised numbers."""

    def values(cell):
        return cell if isinstance(cell, list) else [cell] * bool(cell)

    def column(name: str, kind: str):
        if kind == "number":
            return make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), [name]
        if kind == "text":
            return TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), name
        return CountVectorizer(analyzer=values, binary=True), name

    model = RidgeCV(np.logspace(-2, 3, 16))
    if task.kind != "regression":
        model = LogisticRegressionCV(
            Cs=np.logspace(-2, 2, 9),
            l1_ratios=[0],
            cv=KFold(5),
            scoring="neg_log_loss",
            max_iter=300,
            use_legacy_attributes=False,
        )
    features = make_column_transformer(*(column(*field) for field in task.fields.items()))
    blanks = {name: "" for name, kind in task.fields.items() if kind != "number"}
    known, asked = (pd.DataFrame(records).fillna(blanks) for records in (seen, unseen))
    pipeline = make_pipeline(features, model).fit(known, known["y"])
    if task.kind == "regression":
        return pipeline.predict(asked).tolist()
    return [dict(zip(model.classes_.tolist(), row)) for row in pipeline.predict_proba(asked)]


def by_guessing(task: Task, seen: list[dict], unseen: list[dict], seed: int) -> list:
    labels = pd.Series([record["y"] for record in seen])
    guess = labels.mean() if task.kind == "regression" else dict(labels.value_counts(True))
    return [guess] * len(unseen)


def loss(task: Task, predictions: list, unseen: list[dict]) -> float:
    pairs = zip(predictions, (record["y"] for record in unseen), strict=True)
    if task.kind == "regression":
        return float(np.mean([(predicted - true) ** 2 for predicted, true in pairs]))
    return float(-np.mean([np.log(max(chances.get(true, 0), 1e-6)) for chances, true in pairs]))


def compare(name: str, task: Task) -> None:
    methods = {"feat2vec": by_feat2vec, "scikit-learn": by_linear_model, "guessing": by_guessing}
    rows = []
    for method, predict in methods.items():
        started, losses = time.process_time(), []
        for seed in SEEDS:
            seen, unseen = task.split(seed)
            losses.append(loss(task, predict(task, seen, unseen, seed), unseen))
        row = {"method": method, "mean": f"{np.mean(losses):.3f}"}
        row |= {f"seed {seed}": f"{value:.3f}" for seed, value in zip(SEEDS, losses)}
        rows.append(row | {"CPU s": (time.process_time() - started) / len(SEEDS)})
    metric = "squared error" if task.kind == "regression" else "log loss"
    harness.print_table(f"{name}: {task.kind}, {task.rows:,} rows, {metric}", rows)


if __name__ == "__main__":
    tasks = {make.__name__: make for make in (five_stars, kind_of_artwork, film_rating)}
    options = harness.arguments(__doc__, only={"choices": tasks})
    for name in [options.only] if options.only else tasks:
        compare(name, tasks[name](options.data))
