"""Scores a recommender's top ten against held-out interactions, and tunes its settings on them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from feat2vec.model.arrays.disk import slices
from feat2vec.model.arrays.types import AnyArray, Floats, Ints
from feat2vec.model.evaluation import baselines
from feat2vec.model.evaluation.cases import (
    AGAIN,
    BASKETS,
    BY_ATTRIBUTES,
    KNOWN_USERS,
    NEW_ITEMS,
    Cases,
    cases_of,
)
from feat2vec.model.evaluation.metrics import SCORES_PER_CHUNK, K, chunks, top_figures
from feat2vec.model.extractors.sums import weighted_sums
from feat2vec.model.inference.recommender import (
    REPEAT_DECAY,
    RecommenderSettings,
    predicted_counts,
)
from feat2vec.model.network.data import Encoded
from feat2vec.model.network.features import Matrix, bags_of, matrix, unit_rows
from feat2vec.model.network.network import Network
from feat2vec.model.network.sequences import Queries, Sequences, context_bags
from feat2vec.model.report.tasks import MODEL, POPULARITY, TF_IDF, Figures, Task, task
from feat2vec.model.schema import InteractionGroup

Scorer = Callable[[Ints], torch.Tensor]
"""Scores every item for the cases at the given positions."""

DEPTH = 50
"""Early stopping and tuning use NDCG at this depth, which is less noisy than at ten."""
NEW_ITEMS_WEIGHT = 0.2
HALF_LIFE_SHARES, MIN_HALF_LIFE = (0.01, 0.02, 0.04, 0.08, 0.16, 0.4), 500
POPULARITY_FACTORS = (0.3, 0.5, 0.7, 1.3, 1.7)
REPEAT_WEIGHTS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
MIN_REPEAT_SHARE = 0.02
NEIGHBOURHOOD_DECAY, MAX_NEIGHBOURHOOD_USERS = 0.7, 30_000


class RankingEvaluator:
    """`seen` holds the data of training, and `trained` its interactions. `whole` holds the held-out
    interactions, and the records of training followed by the held-out ones."""

    def __init__(
        self,
        group: InteractionGroup,
        network: Network,
        trained: Sequences,
        seen: dict[str, Encoded],
        whole: dict[str, Encoded],
    ) -> None:
        self._group, self._network = group, network.recommenders[group]
        self._seen, self._whole = seen, whole
        self._counts_by_half_life: dict[float | None, Floats] = {}
        self._items = items = whole[group.items]
        self._trained = replace(trained, users=len(whole[group.users]), items=len(items))
        self._is_old = items.bags[str(items.table.id)].lengths > 0
        has_values = np.any([bags.lengths > 0 for bags in items.bags.values()], axis=0)
        self._is_new = has_values & ~self._is_old
        cases = cases_of(self._trained, Sequences.of(group, whole), self._is_old, self._is_new)
        new, all_targets = (len(cases[kind].truth.rows) for kind in (KNOWN_USERS, AGAIN))
        if new >= (1 - MIN_REPEAT_SHARE) * all_targets:
            del cases[AGAIN]
        settings = self._network.settings
        if not (group.is_timed and (settings.has_baskets or settings.has_orders)):
            del cases[BASKETS]
        if not self._network.users:
            del cases[BY_ATTRIBUTES]
        self._cases = {k: c for k, c in cases.items() if len(c) and c.candidates.sum() > K}

    def scores(self) -> list[float]:
        items, found = self._item_vectors(), []
        for kind, cases in self._cases.items():
            if kind in (KNOWN_USERS, BASKETS, NEW_ITEMS) or KNOWN_USERS not in self._cases:
                scorer = self._model(cases, items)(self._network.settings)
                weight = NEW_ITEMS_WEIGHT if kind == NEW_ITEMS else 1
                found.append(weight * float(_figures(cases, scorer, DEPTH)["ndcg10"].mean()))
        return found

    def tune(self) -> None:
        """Sets how recent and how strong popularity is, and the bonus for buying again."""
        network, items = self._network, self._item_vectors()
        if not (cases := self._cases.get(KNOWN_USERS) or next(iter(self._cases.values()), None)):
            return
        if self._group.is_timed:
            network.settings = self._with_half_life(self._cases.get(AGAIN, cases))
        weight = network.settings.popularity_weight
        self._choose(cases, items, "popularity_weight", (weight * f for f in POPULARITY_FACTORS))
        if AGAIN in self._cases:
            # People buy again, so the bonus is never zero, even if few cases cannot show its gain.
            least, *larger = REPEAT_WEIGHTS
            self._network.settings = self._network.settings._replace(repeat_weight=least)
            self._choose(self._cases[AGAIN], items, "repeat_weight", larger)
        if BASKETS in self._cases:
            self._choose(self._cases[BASKETS], items, "basket_popularity", POPULARITY_FACTORS)

    def report(self) -> list[Task]:
        items, tasks = self._item_vectors(), []
        for kind, cases in self._cases.items():
            popularity = f"recent {POPULARITY}" if self._group.is_timed else POPULARITY
            scorers = {
                MODEL: self._model(cases, items)(self._network.settings),
                popularity: self._popularity(),
            }
            if kind == NEW_ITEMS:
                scorers[TF_IDF] = self._tf_idf(cases)
            elif kind != BY_ATTRIBUTES:
                scorers["item neighbourhood"] = self._neighbourhood(cases)
            figures = {method: _figures(cases, scorer, K) for method, scorer in scorers.items()}
            candidates = int(cases.candidates.sum())
            about = f"{self._group.users} pick from {candidates:,} {self._group.items}"
            name = f"{' and '.join(self._group.tables)}: {kind}"
            skill, baseline = (figures[method]["ndcg10"] for method in (MODEL, popularity))
            tasks.append(task(name, about, figures, skill, baseline, candidates))
        return tasks

    def _with_half_life(self, cases: Cases) -> RecommenderSettings:
        """The one under which popularity alone gives the held-out items the highest likelihood."""

        def likelihood(settings: RecommenderSettings) -> float:
            counts = self._recent_counts(settings) + 0.5
            return float(np.log(counts[cases.truth.rows] / counts.sum()).mean())

        lives = (max(share * len(self._trained), MIN_HALF_LIFE) for share in HALF_LIFE_SHARES)
        options = [self._network.settings._replace(half_life=life) for life in (None, *lives)]
        return max(options, key=likelihood)

    def _choose(self, cases: Cases, items: torch.Tensor, key: str, values: Iterable[float]) -> None:
        """Changes one setting, to the value whose gain is largest less its standard error."""
        scorer, current = self._model(cases, items), self._network.settings
        before, best = _figures(cases, scorer(current), DEPTH)["ndcg10"], 0.0
        for value in values:
            settings = current._replace(**{key: value})  # type: ignore[arg-type]
            gains = _figures(cases, scorer(settings), DEPTH)["ndcg10"] - before
            if (gain := gains.mean() - gains.std() / len(gains) ** 0.5) > best:
                self._network.settings, best = settings, gain

    def _item_vectors(self) -> torch.Tensor:
        return self._network.items.all_records(self._items.bags, np.arange(len(self._items)))

    @cached_property
    def _priors(self) -> Floats:
        """The counts that attributes predict for the new items."""
        encoders, weights = self._network.items.encoding.encoders, self._network.export_weights()
        fields = [matrix(self._items.bags[n], encoders[n].size) for n in self._items.table.embedded]
        if not fields:
            return np.zeros(len(self._items), np.float32)
        sums = sparse.hstack(fields, "csr") @ weights["popularity"][:, 0]
        return np.where(self._is_new, predicted_counts(sums, weights), np.float32(0))

    def _recent_counts(self, settings: RecommenderSettings) -> Floats:
        """Cached, as it sorts every like's time and tuning asks again for each value it tries."""
        if settings.half_life not in self._counts_by_half_life:
            likes = self._trained.likes
            counts = settings.recent_counts(likes.items, likes.times, len(self._items))
            self._counts_by_half_life[settings.half_life] = counts
        return self._counts_by_half_life[settings.half_life]

    @torch.no_grad()
    def _user_vectors(self, cases: Cases, items: torch.Tensor) -> torch.Tensor:
        histories, found = cases.histories, []
        for rows in chunks(len(cases), 256 * len(histories) // len(cases) + 1):
            positions, lengths = histories.latest(rows, len(histories))
            own = histories.take(positions)
            contexts = context_bags(self._group, self._whole, cases.first_targets.take(rows))
            queries = Queries(
                own,
                cases.users[rows],
                np.cumsum(lengths),
                lengths > 0,
                cases.is_open[rows],
                contexts,
            )
            inputs = items.index_select(0, self._network.tensor(own.events.items))
            found.append(
                self._network.user_vectors(queries, inputs, self._whole[self._group.users])
            )
        return torch.cat(found)

    def _model(self, cases: Cases, items: torch.Tensor) -> Callable[[RecommenderSettings], Scorer]:
        users = self._user_vectors(cases, items)
        repeats = None if cases.excludes_seen else bags_of(cases.decayed(REPEAT_DECAY).log1p())

        def with_settings(settings: RecommenderSettings) -> Scorer:
            popularity = settings.popularity_scores(self._recent_counts(settings), self._priors)
            factors = np.where(cases.is_open, settings.basket_popularity, 1).astype(np.float32)
            queries, keys = (
                torch.column_stack([vectors, self._network.tensor(column)])
                for vectors, column in ((users, factors), (items, popularity))
            )

            def score(rows: Ints) -> torch.Tensor:
                scores = (queries[rows] @ keys.T).cpu()
                if repeats is not None:
                    had = repeats.take(rows)
                    scores.numpy()[had.bag_indices, had.rows] += (
                        settings.repeat_weight * had.weights
                    )
                return scores

            return score

        return with_settings

    def _popularity(self) -> Scorer:
        shuffle = np.random.default_rng(0).random(len(self._items), np.float32)  # new items all tie
        scores = torch.from_numpy(self._recent_counts(self._network.settings) + 1e-3 * shuffle)
        return lambda rows: scores.repeat(len(rows), 1)

    def _neighbourhood(self, cases: Cases) -> Scorer:
        """Sums the cosines between each item and the history's, as columns of who liked what."""
        return _by_features(cases.decayed(NEIGHBOURHOOD_DECAY), self._choosers)

    def _tf_idf(self, cases: Cases) -> Scorer:
        seen = self._seen[self._group.items].bags
        fields = baselines.by_field(self._network.items.encoding, self._items.bags, seen)
        return _by_features(cases.decayed(1), baselines.joined(fields.values()))

    @cached_property
    def _choosers(self) -> Matrix:
        liked = self._trained.matrix()
        return unit_rows(liked[:: liked.shape[0] // MAX_NEIGHBOURHOOD_USERS + 1].T.tocsr())


def _by_features(histories: Matrix, features: Matrix) -> Scorer:
    """`histories @ features @ features.T`. The products are nearly full, so they are made dense."""
    by_item, by_feature = (bags_of(m.astype(np.float32).tocsr()) for m in (features, features.T))

    def score(rows: Ints) -> torch.Tensor:
        scores = []
        for part in slices(len(rows), max(SCORES_PER_CHUNK // max(len(by_feature), 1), 1)):
            had = torch.from_numpy(histories[rows[part]].T.toarray("C"))
            scores.append(weighted_sums(weighted_sums(had, by_feature), by_item).T)
        return torch.cat(scores).contiguous()

    return score


def _figures(cases: Cases, scorer: Scorer, depth: int) -> Figures:
    tops: list[AnyArray] = []
    columns = np.flatnonzero(cases.candidates)
    for rows in chunks(len(cases), len(cases.candidates)):
        scores = scorer(rows)
        if cases.excludes_seen:
            seen = cases.seen.take(rows)
            scores.numpy()[seen.bag_indices, seen.rows] = -np.inf
        if len(columns) < len(cases.candidates):
            scores = scores.index_select(1, torch.from_numpy(columns))
        tops.append(scores.topk(min(depth, len(columns))).indices.numpy())
    truth = replace(cases.truth, rows=columns.searchsorted(cases.truth.rows).astype(np.int32))
    return top_figures(np.concatenate(tops), truth, len(columns))
