"""The two experiments of the attr2vec poster, on public data."""

import re
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, precision_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

import feat2vec
from benchmarks import datasets, harness
from feat2vec.model.arrays.columns import chunked
from feat2vec.model.corpus.words import words_model
from feat2vec.model.fields.words import tagged_words
from feat2vec.model.inference import storage
from feat2vec.model.inference.pooling import unit
from feat2vec.model.inference.tagging import Tagger, find_pipeline
from feat2vec.model.schema import ModelSettings

DIM, SHARDS = 50, 5
Vectors = tuple[list[str], np.ndarray]


def train_words(folder: Path, lines, dim: int, **corpus):
    (folder / "corpus.txt").write_text("\n".join(lines), "utf-8")
    source = {"source": str(folder / "corpus.txt")}
    return feat2vec.train({"model": {"dim": dim}, "corpus": source | corpus})


def similarity(data: Path, folder: Path) -> None:
    """Ranks WordSim353's similar pairs above its related ones."""
    similar, related = (
        datasets.word_pairs(data, f"wordsim_{kind}_goldstandard").keys()
        for kind in ("similarity", "relatedness")
    )
    pairs, cosines = sorted(similar ^ related), {}
    for context in ("window", "dependency"):
        model = train_words(folder, datasets.wikipedia(data, SHARDS), 100, context=context)
        one, other = (model.embed([{"word": word} for word in side]) for side in zip(*pairs))
        cosines[context] = np.vecdot(one, other)
    known = np.all([scores != 0 for scores in cosines.values()], axis=0)
    truth, rows = np.array([pair in similar for pair in pairs])[known], []
    for context, scores in cosines.items():
        places = np.flatnonzero(truth[np.argsort(-scores[known])]) + 1
        found = {tenth: round(len(places) * tenth / 10) for tenth in range(1, 11)}
        curve = {f"{tenth / 10}": count / places[count - 1] for tenth, count in found.items()}
        average = average_precision_score(truth, scores[known])
        rows.append({"contexts": context, **curve, "average": average})
    title = f"Precision by recall: {truth.sum()} similar and {(~truth).sum()} related pairs"
    harness.print_table(title, rows)


def conllu(sentences: list[list[tuple[str, str]]]):
    for sentence in sentences:
        for number, (form, tag) in enumerate(sentence, 1):
            yield f"{number}\t{form}\t_\t_\t{tag}\t_\t_\t_\t_\t_"
        yield ""


def variants(folder: Path, texts: list[str]) -> dict[str, tuple[Vectors, Vectors | None]]:
    """Word vectors and perhaps tag vectors: random, trained separately, or trained jointly."""
    sentences = [[piece.rpartition("/")[::2] for piece in text.split()] for text in texts]

    def trained(sentences, **corpus) -> dict[str, Vectors]:
        table = train_words(folder, conllu(sentences), DIM, **corpus)._trained.tables["words"]
        encoders = table.encoding.encoders
        return {name: (list(encoders[name].entities), table.rows_of(name)) for name in encoders}

    def random(like: Vectors) -> Vectors:
        return like[0], np.random.default_rng(len(like[0])).normal(size=like[1].shape).astype("f")

    joint, words = trained(sentences, attributes=["xpos"]), trained(sentences)["word"]
    names, vectors = trained([[(tag, "_") for _, tag in each] for each in sentences])["word"]
    spelled = {tag.lower(): tag for tag in joint["xpos"][0]}
    tags = [spelled[name] for name in names], vectors
    return {
        "random words": (random(words), None),
        "random words, random tags": (random(words), random(tags)),
        "separate words": (words, None),
        "separate words, random tags": (words, random(tags)),
        "separate words, separate tags": (words, tags),
        "joint words": (joint["word"], None),
        "joint words, joint tags": (joint["word"], joint["xpos"]),
    }


def mean_vectors(stories: list[dict], vectors: Vectors, prefix: str = "") -> np.ndarray:
    rows, units = {prefix + name: row for row, name in enumerate(vectors[0])}, unit(vectors[1])
    found = ([rows[t] for t in tagged_words(story["text"]) if t in rows] for story in stories)
    return np.array([units[each].sum(axis=0) / max(len(each), 1) for each in found])


def by_regression(seen, unseen, labels, words: Vectors, tags: Vectors | None) -> np.ndarray:
    known, asked = (
        np.hstack([mean_vectors(side, words), *([mean_vectors(side, tags, "/")] if tags else [])])
        for side in (seen, unseen)
    )
    scale = StandardScaler().fit(known).transform
    model = OneVsRestClassifier(LogisticRegression(max_iter=300))
    return model.fit(scale(known), labels.transform(s["topics"] for s in seen)).predict(
        scale(asked)
    )


def by_cnn(seen, unseen, labels, words: Vectors, tags: Vectors | None, freeze: bool) -> np.ndarray:
    def text(story: dict) -> str:
        return story["text"] if tags else " ".join(tagged_words(story["text"])[::2])

    fields = {"word": words} | ({"xpos": tags} if tags else {})
    names, vectors = zip(*fields.values())
    with harness.scratch() as folder:
        start = words_model(ModelSettings(dim=DIM), dict(zip(fields, names)), np.vstack(vectors))
        storage.save(start, folder / "words")
        field = {
            "type": "text",
            "extractor": "cnn",
            "init": str(folder / "words"),
            "freeze": freeze,
        }
        table = {
            "source": [{"text": text(story), "topics": story["topics"]} for story in seen],
            "label": {"field": "topics", "task": "multilabel"},
            "fields": {"text": field | ({"tags": "xpos", "tagger": False} if tags else {})},
        }
        model = feat2vec.train({"tables": {"stories": table}})
    guesses = model.predict([{"text": text(story)} for story in unseen])
    return labels.transform([g["class"] for g in top if g["probability"] > 0.5] for top in guesses)


def topics(data: Path, folder: Path) -> None:
    """Reuters-21578's topics from word vectors, with and without their tags'."""
    stories, tagger = (
        datasets.reuters(data),
        Tagger(find_pipeline("en_core_web_sm", folder), "xpos"),
    )
    for batch in chunked(stories, 64):
        for story, text in zip(batch, tagger([story["text"] for story in batch])):
            story["text"] = " ".join(re.findall(r"(?<!\S)[A-Za-z0-9]+/[^\s/]+(?!\S)", text))
    sides = [[story for story in stories if story["side"] == side] for side in ("TRAIN", "TEST")]
    shared = set.intersection(*({t for story in side for t in story["topics"]} for side in sides))
    seen, unseen = (
        [story | {"topics": own} for story in side if (own := sorted(shared & {*story["topics"]}))]
        for side in sides
    )
    labels, rows = MultiLabelBinarizer().fit([shared]), []
    truth = labels.transform(story["topics"] for story in unseen)
    for name, vectors in variants(
        folder, [s["text"] for s in stories if s["side"] != "TEST"]
    ).items():
        guesses = {
            "logistic regression": by_regression(seen, unseen, labels, *vectors),
            "static CNN": by_cnn(seen, unseen, labels, *vectors, freeze=True),
            "non-static CNN": by_cnn(seen, unseen, labels, *vectors, freeze=False),
        }
        rows.append({"vectors": name})
        for method, guessed in guesses.items():
            f1, precision = (
                f(truth, guessed, average="micro") for f in (f1_score, precision_score)
            )
            rows[-1][method] = f"{100 * f1:.1f} ({100 * precision:.1f})"
        print(rows[-1], flush=True)
    title = f"F1 (precision) on {len(shared)} topics: {len(seen)} and {len(unseen)} stories"
    harness.print_table(title, rows)


if __name__ == "__main__":
    experiments = {run.__name__: run for run in (topics, similarity)}
    options = harness.arguments(__doc__, only={"choices": experiments})
    for experiment in [options.only] if options.only else experiments:
        with harness.scratch() as scratch:
            experiments[experiment](options.data, scratch)
