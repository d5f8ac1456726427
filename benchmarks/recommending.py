"""Quality against wall time on MovieLens 1M, beside LightFM and implicit's ALS, and the held-out
reports on sparse data."""

import re
import time
from pathlib import Path

import numpy as np
from implicit.als import AlternatingLeastSquares
from lightfm import LightFM
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

import feat2vec
from benchmarks import datasets, harness
from benchmarks.datasets import MOVIELENS_FIELDS, REFS, is_held_out
from benchmarks.harness import print_table

LIGHTFM_EPOCHS = {"cold": (1, 2, 3, 5, 8, 12, 16, 20, 25, 30), "warm": (5, 10, 20)}


class Problem:
    """`cold` ranks films that nobody has liked yet; `warm` ranks all that a user has not."""

    def __init__(self, kind: str, films: list[dict], likes: list[dict]) -> None:
        self.kind, self.films = kind, films
        self.is_new = np.array([kind == "cold" and is_held_out(film["id"], 5) for film in films])
        keys = (
            like["item"] if kind == "cold" else f"{like['user']}:{like['item']}" for like in likes
        )
        held = [is_held_out(key, 5) for key in keys]
        self.likes = [like for like, is_held in zip(likes, held) if not is_held]
        self.users = sorted({like["user"] for like in self.likes})
        self.seen = self._matrix(self.likes)
        self.unseen = self._matrix(
            [like for like, is_held in zip(likes, held) if is_held]
        ).toarray()

    def _matrix(self, likes: list[dict]) -> sparse.csr_matrix:
        users = {user: row for row, user in enumerate(self.users)}
        items = {film["id"]: column for column, film in enumerate(self.films)}
        cells = [
            (users[like["user"]], items[like["item"]]) for like in likes if like["user"] in users
        ]
        return sparse.csr_matrix(
            (np.ones(len(cells), np.float32), tuple(zip(*cells))), (len(users), len(items))
        )

    def ndcg(self, scores: np.ndarray) -> float:
        allowed = self.is_new if self.kind == "cold" else self.seen.toarray() == 0
        return self.ndcg_of_top(np.argsort(np.where(allowed, -scores, np.inf), axis=1)[:, :10])

    def ndcg_of_top(self, top: np.ndarray) -> float:
        """`top` holds the positions of ten films for each user."""
        discounts, counts = 1 / np.log2(np.arange(2, 12)), self.unseen.sum(axis=1).astype(int)
        gains = np.take_along_axis(self.unseen, top, axis=1) @ discounts
        return float(
            np.mean((gains / np.cumsum(discounts)[np.minimum(counts, 10) - 1])[counts > 0])
        )


def run_feat2vec(problem: Problem, **settings) -> dict:
    old = [film for film, is_new in zip(problem.films, problem.is_new) if not is_new]
    new = [film for film, is_new in zip(problem.films, problem.is_new) if is_new]
    only_new = {"exclude": [film["id"] for film in old], "exact": True} if new else {}
    items = {"source": old, "id": "id", "fields": MOVIELENS_FIELDS}
    with harness.scratch() as folder:
        likes = {"source": problem.likes, "fields": REFS}
        harness.write_site(folder, {"items": items, "users": {}, "likes": likes}, **settings)
        seconds = harness.run(folder, "train").seconds
        with harness.serve(folder, pin=False) as service:
            service.put("items", new)
            tops = service.recommend([{"user": user, "k": 10} | only_new for user in problem.users])
    positions = {film["id"]: position for position, film in enumerate(problem.films)}
    score = problem.ndcg_of_top(np.array([[positions[key] for key in top] for top in tops]))
    name = "feat2vec train" + "".join(f", {key} = {value}" for key, value in settings.items())
    return {"method": name, "NDCG@10": score, "seconds": seconds}


def features(problem: Problem, with_plot: bool) -> sparse.csr_matrix:
    """TF-IDF of each field, fitted on the old films, in rows of unit length."""

    def tokens(field: str, value) -> list[str]:
        if MOVIELENS_FIELDS[field] == "text":
            return re.findall(r"\w+", (value or "").lower())
        return value if isinstance(value, list) else [str(value // 5 if field == "year" else value)]

    blocks = []
    for field in MOVIELENS_FIELDS:
        if with_plot or field != "plot":
            bags = [tokens(field, film[field]) for film in problem.films]
            vectorizer = TfidfVectorizer(analyzer=list, min_df=2)
            vectorizer.fit([bag for bag, is_new in zip(bags, problem.is_new) if not is_new])
            blocks.append(vectorizer.transform(bags) / len(MOVIELENS_FIELDS) ** 0.5)
    return sparse.hstack(blocks, format="csr", dtype=np.float32)


def run_lightfm(problem: Problem, described_by: str) -> list[dict]:
    """A row for each checkpoint, until two in a row bring no gain. Only fitting is timed."""
    items = sparse.identity(len(problem.films), np.float32, "csr")
    if described_by != "ids":
        items = features(problem, with_plot=described_by == "all fields")
    old, model = ~problem.is_new, LightFM(no_components=64, loss="warp", random_state=0)
    rows, seconds, done = [], 0.0, 0
    for epochs in LIGHTFM_EPOCHS[problem.kind]:
        started = time.perf_counter()
        model.fit_partial(
            problem.seen[:, old], item_features=items[old], epochs=epochs - done, num_threads=2
        )
        seconds, done = seconds + time.perf_counter() - started, epochs
        biases, vectors = model.get_item_representations(items)
        score = problem.ndcg(model.user_embeddings @ vectors.T + biases)
        rows.append(
            {
                "method": f"LightFM, {described_by}, {epochs} epochs",
                "NDCG@10": score,
                "seconds": seconds,
            }
        )
        if len(rows) > 2 and max(row["NDCG@10"] for row in rows[-2:]) < rows[-3]["NDCG@10"]:
            break
    return rows


def run_als(problem: Problem, factors: int) -> dict:
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            factors, regularization=20, alpha=2, num_threads=2, random_state=0
        )
        started = time.perf_counter()
        model.fit(problem.seen, show_progress=False)
        seconds = time.perf_counter() - started
    score = problem.ndcg(model.user_factors @ model.item_factors.T)
    return {"method": f"implicit ALS, {factors} factors", "NDCG@10": score, "seconds": seconds}


def sparse_reports(data: Path, films: list[dict], likes: list[dict]) -> list[dict]:
    reviews = datasets.read(data / "amazon_instruments/reviews.csv.gz")
    ratings = datasets.read(data / "movielens_latest_small/ratings.csv.gz")
    movies = datasets.read(data / "movielens_latest_small/movies.csv.gz")
    cases = {
        "Amazon instruments, by time": (
            {},
            {
                "source": [
                    {"user": r["reviewerID"], "item": r["asin"], "at": r["unixReviewTime"]}
                    for r in reviews
                ],
                "time": "at",
            },
        ),
        "MovieLens small, by time": (
            {
                "source": movies,
                "id": "movieId",
                "fields": {"title": "text", "genres": "categories"},
            },
            {
                "source": [
                    {"user": r["userId"], "item": r["movieId"], "at": r["timestamp"]}
                    for r in ratings
                ],
                "time": "at",
            },
        ),
        "MovieLens 1M, plots only": (
            {"source": films, "id": "id", "fields": {"plot": "text"}},
            {"source": likes},
        ),
    }
    rows = []
    for name, (items, interactions) in cases.items():
        tables = {"items": items, "users": {}, "likes": interactions | {"fields": REFS}}
        for task in feat2vec.train({"tables": tables}).report["tasks"]:
            table, _, kind = task["name"].partition(": ")
            if table == "likes":  # the other tasks score likeness
                scores = {method: figures["ndcg10"] for method, figures in task["methods"].items()}
                rows.append({"data": name, "task": kind, "users": task["examples"]} | scores)
    return rows


def main() -> None:
    options = harness.arguments(__doc__, cold={"action": "store_true", "help": "only cold items"})
    data = options.data
    films, likes = datasets.movielens(data)
    cold, warm = Problem("cold", films, likes), Problem("warm", films, likes)
    peers = [*run_lightfm(cold, "no plot"), *run_lightfm(cold, "all fields")]
    own, best = run_feat2vec(cold), max(row["NDCG@10"] for row in peers)
    print_table("Cold items", [own, *peers])
    peer = min((r for r in peers if r["NDCG@10"] >= best - 0.001), key=lambda r: r["seconds"])
    print(
        f"\n{peer['method']} is the quickest within 0.001 of the peer's best, "
        f"and takes {peer['seconds'] / own['seconds']:.1f} times as long as feat2vec."
    )
    if options.cold:
        return
    peers = [*run_lightfm(warm, "ids"), run_als(warm, 32), run_als(warm, 64)]
    print_table("Warm items", [run_feat2vec(warm), *peers])
    print_table("NDCG@10 in the held-out report", sparse_reports(data, films, likes))


if __name__ == "__main__":
    main()
