"""The table `words` and its model, which is stored and served like any other."""

import time
from typing import Any

import numpy as np

from feat2vec.model.arrays.types import Floats
from feat2vec.model.corpus.alignment import align_with_tags
from feat2vec.model.corpus.counts import WORD, Counts, Vocabularies, field_for
from feat2vec.model.corpus.fitting import fit
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.pooling import unit
from feat2vec.model.inference.table_model import Encoding, TableModel
from feat2vec.model.progress import Progress
from feat2vec.model.records import Rows
from feat2vec.model.report.tasks import SHOWN, sample_neighbours
from feat2vec.model.schema import ModelSettings, Schema, Table
from feat2vec.model.sources import Exported, Sources

TABLE = "words"


def words_schema(settings: ModelSettings, vocabularies: Vocabularies) -> Schema:
    table = Table(id="id", fields={name: field_for(name) for name in vocabularies})
    return Schema(model=settings, tables={TABLE: table})


def words_source(settings: ModelSettings, vocabularies: Vocabularies) -> Sources:
    """A record for each word, which is also its id."""
    schema = words_schema(settings, vocabularies)
    rows = Rows.of(schema.tables[TABLE], ((word, {WORD: word}) for word in vocabularies[WORD]))
    return Sources(schema, {TABLE: rows}, {TABLE: Exported(time.time())})


def words_model(
    settings: ModelSettings, vocabularies: Vocabularies, vectors: Floats
) -> TrainedModel:
    schema = words_schema(settings, vocabularies)
    states = {field: {"tokens": list(names)} for field, names in vocabularies.items()}
    encoding = Encoding(schema.tables[TABLE], states, {})
    table = TableModel(encoding, np.ascontiguousarray(vectors), dict.fromkeys(states, 1.0), {}, {})
    return TrainedModel(schema, {TABLE: table}, {})


def train_words(
    counts: Counts, settings: ModelSettings, cutoff: float, progress: Progress
) -> TrainedModel:
    started = time.perf_counter()
    vectors, report = fit(counts, settings, cutoff, progress)
    align_with_tags(vectors, counts)
    model = words_model(settings, counts.vocabularies, vectors)
    model.check_finite()
    model.report = report | {
        "scores": {task["name"]: task["score"] for task in report["tasks"]},
        "tables": {TABLE: {"records": len(counts.vocabularies[WORD]), "unknown_ids": {}}},
        "neighbours": {TABLE: _neighbours(counts.vocabularies, vectors)},
        "contributions": {},
        "seconds": round(time.perf_counter() - started, 1),
    }
    return model


def _neighbours(vocabularies: Vocabularies, vectors: Floats) -> list[dict[str, Any]]:
    words, samples = vocabularies[WORD], []
    units = unit(vectors[: len(words)])
    for row in np.random.default_rng(0).permutation(len(words))[:SHOWN]:
        scores = units @ units[row]
        nearest = ((words[at], float(scores[at])) for at in np.argsort(-scores) if at != row)
        samples.append(sample_neighbours(words[row], nearest))
    return samples
