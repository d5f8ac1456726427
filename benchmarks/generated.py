"""Generated catalogues, interactions and text, of any size, that no default was chosen on."""

from pathlib import Path

import duckdb
import numpy as np

from benchmarks.datasets import REFS

TOPICS, LIKES_A_USER = 200, 20


def write_items(folder: Path, count: int, random: np.random.Generator) -> dict:
    """Item n belongs to topic n % TOPICS, which its words, brand and price hint at."""
    number = np.arange(count)
    columns = {"id": number, "brand": number % TOPICS * 25 + random.integers(25, size=count)}
    columns |= {f"w{n}": number % TOPICS * 40 + random.zipf(1.5, count) % 400 for n in range(4)}
    columns["price"] = (number % TOPICS + random.gamma(2, 10, count)).round(2)
    query = "SELECT id, concat('w', w0, ' w', w1, ' w', w2, ' w', w3) AS title, brand, price FROM t"
    duckdb.register("t", columns).sql(query).write_csv(str(folder / "items.csv"))
    fields = {"title": "text", "brand": "category", "price": "number"}
    return {"source": str(folder / "items.csv"), "id": "id", "fields": fields}


def write_likes(folder: Path, count: int, items: int, random: np.random.Generator) -> dict:
    """Each user's come from three topics, with a long tail of items."""
    users = count // LIKES_A_USER
    user = random.integers(users, size=count)
    topic = random.integers(TOPICS, size=(users, 3))[user, random.integers(3, size=count)]
    item = (random.random(count) ** 3 * (items // TOPICS)).astype(int) * TOPICS + topic
    likes = duckdb.register("t", {"user": user, "item": item}).table("t")
    likes.write_csv(str(folder / "likes.csv"))
    return {"source": str(folder / "likes.csv"), "fields": REFS}


def write_text(folder: Path, lines: int, random: np.random.Generator) -> dict:
    words = random.integers(TOPICS, size=(lines, 1)) * 40 + random.zipf(1.5, (lines, 20)) % 400
    np.savetxt(folder / "corpus.txt", words, "w%d")
    return {"source": str(folder / "corpus.txt")}
