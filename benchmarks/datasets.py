"""Readers for the public data sets, and the splits that all benchmarks share."""

import bz2
import csv
import gzip
import html
import json
import re
import zlib
from collections.abc import Iterator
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


def sequences(path: Path) -> dict[str, list[str]]:
    """Each line holds a user, and then their items from the oldest."""
    rows = (line.split() for line in gzip.decompress(path.read_bytes()).decode().splitlines())
    return {row[0]: row[1:] for row in rows}


def movielens_films(data: Path) -> list[dict]:
    return [
        {"id": str(film["movie_id"])} | {key: film[key] for key in MOVIELENS_FIELDS}
        for film in read(data / "movielens_1m/movies.jsonl.gz")
    ]


def movielens(data: Path) -> tuple[list[dict], list[dict]]:
    """The films of MovieLens 1M, and its ratings of four or five stars."""
    ratings = read(data / "movielens_1m/ratings.csv.gz")
    pairs = sorted({(r["user_id"], r["movie_id"]) for r in ratings if int(r["rating"]) >= 4})
    return movielens_films(data), [{"user": user, "item": item} for user, item in pairs]


def wikipedia(data: Path, shards: int | None = None) -> Iterator[str]:
    """Paragraphs."""
    for shard in sorted(data.glob("enwiki_sample/*.bz2"))[:shards]:
        with bz2.open(shard, "rt", encoding="utf-8") as lines:
            yield from (
                line for line in lines if line.strip() and not line.startswith(("<doc", "</doc"))
            )


def word_pairs(data: Path, name: str) -> dict[tuple[str, str], float]:
    lines = (data / "wordsim353" / f"{name}.txt").read_text().lower().splitlines()
    return {(one, other): float(score) for one, other, score in map(str.split, lines)}


def reuters(data: Path) -> list[dict]:
    """Each story's text and topics, and its side of the ModApte split: TRAIN, TEST or None."""
    stories = []
    for path in sorted(data.glob("reuters21578/*.sgm.bz2")):
        for story in bz2.decompress(path.read_bytes()).decode("latin-1").split("<REUTERS ")[1:]:
            side = re.match(r'TOPICS="YES" LEWISSPLIT="(TRAIN|TEST)"', story)
            text = " ".join(re.findall(r"<(?:TITLE|BODY)>(.*?)</", story, re.DOTALL))
            topics = re.findall(r"<D>(.*?)</D>", story.partition("</TOPICS>")[0])
            text = " ".join(html.unescape(text).split())
            stories.append({"text": text, "topics": topics, "side": side and side[1]})
    return stories
