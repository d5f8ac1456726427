"""The CPU time of finding a record and listing a field's values, in a large generated table."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np

from benchmarks import harness
from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.files import save_arrays
from feat2vec.model.records import Record, to_json
from feat2vec.model.schema import Schema, Table
from feat2vec.service.index.folded import folded_arrays
from feat2vec.service.index.segment import Segment, concatenate_segments, hash_order, segment_arrays
from feat2vec.service.index.view import LiveSegment, View
from feat2vec.service.search.browse import browse
from feat2vec.service.search.values import field_values

TABLE = Table(id="id", fields={"title": "text", "brand": "category", "price": "number"})
SYLLABLES = [first + second for first in "bdfghklmnprstv" for second in "aeiou"]
TITLES = ["Matrix, The", "It", "Amélie"]
TEXTS = {"the matrix": "0", "It": "1", "amelie": "2", "123456": "123456", "a": None, "qqq": None}


def records(count: int) -> list[Record]:
    random = np.random.default_rng(0)
    words = ["The", "Café", *map("".join, random.choice(SYLLABLES, (50_000, 3)))]
    chosen = (random.zipf(1.2, (count, 6)) - 1) % len(words)
    titles = [*TITLES, *(" ".join(words[at] for at in row[:5]) for row in chosen[len(TITLES) :])]
    return [
        {"title": title, "brand": words[row[5]].title(), "price": int(row.sum() % 9000) / 100}
        for title, row in zip(titles, chosen)
    ]


def cpu_ms(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return 1000 * (time.process_time() - started)


def write_segment(path: Path, count: int) -> dict:
    """As an index build does, but without a model, whose vectors finding never reads."""
    parts, seconds, size = [], 0.0, 0
    for chunk in chunked(enumerate(records(count))):
        ids, own = [str(number) for number, _ in chunk], [record for _, record in chunk]
        started = time.process_time()
        folded = folded_arrays(TABLE, ids, own)
        seconds += time.process_time() - started
        size += sum(array.nbytes for array in folded.values())
        vectors, documents = np.ones((len(ids), 2), np.float32), list(map(to_json, own))
        parts.append(segment_arrays(ids, vectors, TABLE.stored, own, documents) | folded)
    arrays = concatenate_segments(parts)
    save_arrays(path, arrays | hash_order(arrays["hashes"]))
    return {"records": f"{count:,}", "CPU s": seconds, "MB": size / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=int, nargs="?", default=1_000_000)
    with harness.scratch() as folder:
        path = folder / "items.safetensors"
        harness.print_table("Added to an index", [write_segment(path, parser.parse_args().records)])
        views = {"items": View(LiveSegment.of(Segment.open(path)))}
        snapshot = SimpleNamespace(
            views=views, schema=Schema(tables={"items": TABLE}), relations=[]
        )
        asks = {f"find {text}": partial(browse, snapshot, "items", text, 8) for text in TEXTS}
        for text in ("", "ba"):
            asks[f"brands {text}"] = partial(field_values, snapshot, "items", "brand", text, 8)
        rows = []
        for name, ask in asks.items():
            first, *later = (cpu_ms(ask) for _ in range(6))
            rows.append({"request": name, "first CPU ms": first, "later CPU ms": median(later)})
        harness.print_table("Finding", rows)
        for text, wanted in TEXTS.items():
            assert wanted is None or browse(snapshot, "items", text, 8)[0]["id"] == wanted, text


if __name__ == "__main__":
    main()
