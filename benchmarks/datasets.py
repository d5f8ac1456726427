"""Readers for the public data sets, and the splits that all benchmarks share."""

import bz2
import csv
import gzip
import json
import zlib
from pathlib import Path

FILM_FIELDS = {
    "title": "text",
    "year": "number",
    "runtime": "number",
    "rating": "number",
    "votes": "number",
    "genres": "categories",
    "directors": "categories",
    "writers": "categories",
    "cast": "categories",
}
MOVIELENS_FIELDS = {
    "title": "text",
    "plot": "text",
    "year": "number",
    "mpa": "category",
    "genres": "categories",
    "imdb_genres": "categories",
    "directors": "categories",
    "writers": "categories",
    "cast": "categories",
}
REFS = {"user": {"type": "ref", "table": "users"}, "item": {"type": "ref", "table": "items"}}


def read(path: Path) -> list[dict]:
    csv.field_size_limit(1 << 24)
    opener = {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix, open)
    with opener(path, "rt", encoding="utf-8", newline="") as file:
        return (
            [json.loads(line) for line in file]
            if ".jsonl" in path.name
            else [*csv.DictReader(file)]
        )


def is_held_out(key: str, one_in: int) -> bool:
    return zlib.crc32(key.encode()) % one_in == 0


def split(records: list[dict], one_in: int = 10) -> tuple[list[dict], list[dict]]:
    sides: tuple[list, list] = ([], [])
    for record in records:
        sides[is_held_out(record["id"], one_in)].append(record)
    return sides


def films(data: Path) -> list[dict]:
    records = read(data / "imdb_movies/movies.jsonl.gz")
    return [{key: film[key] for key in ("id", *FILM_FIELDS)} for film in records]


def movielens(data: Path) -> tuple[list[dict], list[dict]]:
    """The films of MovieLens 1M, and its ratings of four or five stars."""
    items = [
        {"id": str(film["movie_id"])} | {key: film[key] for key in MOVIELENS_FIELDS}
        for film in read(data / "movielens_1m/movies.jsonl.gz")
    ]
    ratings = read(data / "movielens_1m/ratings.csv.gz")
    pairs = sorted({(r["user_id"], r["movie_id"]) for r in ratings if int(r["rating"]) >= 4})
    return items, [{"user": user, "item": item} for user, item in pairs]
