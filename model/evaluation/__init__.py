"""Scores a model on held-out data, next to popularity and TF-IDF baselines."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from feat2vec.model.arrays.columns import Column
from feat2vec.model.errors import BadInput
from feat2vec.model.evaluation.fields import FieldEvaluator
from feat2vec.model.evaluation.labels import LabelEvaluator
from feat2vec.model.evaluation.metrics import Evaluator
from feat2vec.model.evaluation.ranking import RankingEvaluator
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.network.data import Encoded, encode_table, keys_in
from feat2vec.model.network.network import Network
from feat2vec.model.network.sequences import Sequences
from feat2vec.model.records import Dataset, Rows
from feat2vec.model.report.tasks import Task


def with_held_out(
    network: Network, seen: dict[str, Encoded], unseen: Dataset
) -> dict[str, Encoded]:
    """For a table that refs name, its training records followed by its held-out ones. For a table
    of interactions, the held-out rows."""
    schema = network.schema
    whole = {name: _followed_by(network, name, seen[name], unseen) for name in schema.linked}
    keys = keys_in({name: data.rows for name, data in whole.items()})
    for name, table in schema.tables.items():
        if table.refs:
            rows = unseen[name] if name in unseen else Rows.of(table, [])
            whole[name] = encode_table(network.towers[name].encoding, rows, keys)
    return whole


def table_evaluators(
    network: Network,
    seen: dict[str, Encoded],
    whole: dict[str, Encoded],
    unseen: Dataset,
    tables: Collection[str],
) -> list[Evaluator]:
    """For labels and catalogues. A recommender has a `RankingEvaluator`."""
    found: list[Evaluator] = []
    for name, table in network.schema.tables.items():
        if name not in tables or not len(unseen.get(name, ())):
            continue
        tower = network.towers[name]
        own = whole[name] if table.refs else encode_table(tower.encoding, unseen[name], {})
        if table.label:
            found.append(LabelEvaluator(name, network, seen, whole | {name: own}))
        elif len(table.embedded) > 1 and (
            name not in network.schema.labelled_targets or len(unseen) == 1
        ):
            found.append(FieldEvaluator(name, tower, seen[name], own))
    return found


def overall_score(evaluators: Sequence[Evaluator]) -> float | None:
    scores = [score for evaluator in evaluators for score in evaluator.scores()]
    return float(np.mean(scores)) if scores else None


def report(evaluators: Sequence[Evaluator]) -> list[Task]:
    return [task for evaluator in evaluators for task in evaluator.report()]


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
    network.towers[name].remove_taste()  # as in the report, where fields are scored without it
    unseen, table = {name: test}, model.schema.tables[name]
    if table.refs and (users := table.refs[table.roles[0]]) in model.schema.tables_with_histories:
        strangers = sorted(set(test.columns[table.roles[0]]).difference(known[users].keys))
        unseen[users] = Rows.of(model.schema.tables[users], ((key, {}) for key in strangers))
    whole = with_held_out(network, seen, unseen)
    for group in model.schema.interaction_groups:
        if name in group.tables:
            if group not in network.recommenders:
                raise BadInput(
                    f"the model {model.version} has no recommender to score: train again"
                )
            return RankingEvaluator(group, network, Sequences.of(group, seen), seen, whole).report()
    return report(table_evaluators(network, seen, whole, {name: test}, [name]))


def _followed_by(network: Network, name: str, seen: Encoded, unseen: Dataset) -> Encoded:
    if name not in unseen:
        return seen
    more = encode_table(network.towers[name].encoding, unseen[name], {})
    bags = {field: each + more.bags[field] for field, each in seen.bags.items()}
    return Encoded(seen.table, Rows(Column.of(chain(seen.rows.keys, more.rows.keys)), {}), bags, {})
