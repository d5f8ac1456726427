"""How good a model is on data that it has not seen, beside what needs no training."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from feat2vec.model.arrays.columns import Column
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation.fields import FieldSuite
from feat2vec.model.evaluation.labels import LabelSuite
from feat2vec.model.evaluation.metrics import Suite
from feat2vec.model.evaluation.ranking import RankingSuite
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.network.data import Encoded, encode_table, keys_in
from feat2vec.model.network.towers import Network
from feat2vec.model.records import Dataset, Rows
from feat2vec.model.report.tasks import Task


def suites(
    network: Network, seen: dict[str, Encoded], unseen: Dataset, tables: Collection[str]
) -> list[Suite]:
    schema = network.schema
    whole = {name: _followed_by(network, name, seen[name], unseen) for name in schema.linked}
    referenced = keys_in({name: data.rows for name, data in whole.items()})
    found: list[Suite] = []
    for name, table in schema.tables.items():
        if name not in tables or not len(unseen.get(name, ())):
            continue
        tower = network.towers[name]
        own = encode_table(tower.encoding, unseen[name], referenced)
        if table.label:
            found.append(LabelSuite(name, network, seen, whole | {name: own}))
        elif table.refs:
            found.append(RankingSuite(name, network, seen, whole | {name: own}))
        elif len(table.embedded) > 1 and (not seen[name].has_history or len(unseen) == 1):
            found.append(FieldSuite(name, tower, seen[name], own))
    return found


def overall_score(suites: Sequence[Suite]) -> float | None:
    scores = [score for suite in suites for score in suite.scores()]
    return float(np.mean(scores)) if scores else None


def report(suites: Sequence[Suite]) -> list[Task]:
    return [task for suite in suites for task in suite.report()]


def evaluate(model: TrainedModel, catalogue: Dataset, name: str, test: Rows) -> list[Task]:
    """Scores a trained model on new rows of one table. The baselines learn from the catalogue,
    less any of those rows."""
    is_other = ~np.isin(catalogue[name].keys.hashes, test.keys.hashes)
    known = {**catalogue, name: catalogue[name].where(is_other)}
    network = Network.of(model)
    seen = {
        n: encode_table(t.encoding, known[n], keys_in(known)) for n, t in network.towers.items()
    }
    if not len(seen[name]):
        raise BadInput(f"the file holds every record of {name}: test on data that is new")
    return report(suites(network, seen, {name: test}, [name]))


def _followed_by(network: Network, name: str, seen: Encoded, unseen: Dataset) -> Encoded:
    if name not in unseen:
        return seen
    more = encode_table(network.towers[name].encoding, unseen[name], {})
    bags = {field: each + more.bags[field] for field, each in seen.bags.items()}
    return Encoded(seen.table, Rows(Column.of(chain(seen.rows.keys, more.rows.keys)), {}), bags, {})
