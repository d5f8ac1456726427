import random
import re
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch

import feat2vec
from feat2vec.model.arrays.bags import Bags
from feat2vec.model.corpus import counting, read_corpus, sentences
from feat2vec.model.corpus.counts import Counts
from feat2vec.model.corpus.fitting import Sampler
from feat2vec.model.corpus.machine import FactorizationMachine
from feat2vec.model.errors import BadInput
from feat2vec.model.schema import Corpus
from tests import data
from tests.model.helpers import ids

TELESCOPE = """\
# text = She can't see stars with telescopes
1 She she PRON PRP _ 4 nsubj _ Mood=calm
2-3 can't _ _ _ _ _ _ _ _
2 ca can AUX MD _ 4 aux _ _
3 n't not PART RB _ 4 advmod _ _
4 see see VERB VB _ 0 root _ _
4.1 see see VERB VB _ _ _ 0:root _
5 stars star NOUN NNS _ 4 obj _ SpaceAfter=No|Mood=bright
6 with with ADP IN _ 7 case _ _
7 telescopes telescope NOUN NNS _ 4 obl _ _
""".replace(" ", "\t")
NAMES = '"dog",0,0\n"NN",1,2\n",",2,0\n"nsubj_dog",3,5\n"Cat",4,0\n'


def counted(folder, text, name="corpus.txt", **keys):
    """Each row's variables, by name and in order, and its count."""
    (folder / name).write_bytes(text.encode())
    counts = read_corpus(Corpus(source=name, **keys), folder, seed=0)
    names = [name for each in counts.vocabularies.values() for name in each]
    rows = Counter()
    for left, right, count in zip(counts.left, counts.right, counts.counts):
        variables = counts.groups.take(np.array([left, right])).rows
        rows[" ".join(sorted(names[variable] for variable in variables))] += float(count)
    return rows


def test_windows_weigh_by_distance_and_end_with_the_line(tmp_path):
    rows = counted(tmp_path, "A b, c d\r\n\r\nd C", window=2)
    assert rows == {"a b": 1, "a c": 0.5, "b c": 1, "b d": 0.5, "c d": 2}


def test_counting_in_blocks_equals_counting_directly(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "BLOCK_ROWS", 100)
    draw, direct = random.Random(0), Counter()
    lines = [[f"w{int(draw.paretovariate(0.7))}" for _ in range(12)] for _ in range(300)]
    totals = Counter(word for line in lines for word in line)
    for line in ([word for word in line if totals[word] >= 3] for line in lines):
        for at, word in enumerate(line):
            for distance, other in enumerate(line[at + 1 : at + 6], 1):
                direct[" ".join(sorted([word, other]))] += (1 + (word == other)) / distance
    text = "\n".join(map(" ".join, lines))
    assert counted(tmp_path, text, min_count=3, smoothing=False) == pytest.approx(direct)


def test_an_endless_line_is_cut_between_words(tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "MAX_LINE", 37)
    assert set(counted(tmp_path, "alpha beta " * 100, window=1)) == {"alpha beta"}


@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
def test_conllu_gives_words_and_their_attributes(tmp_path, name):
    rows = counted(tmp_path, TELESCOPE, name, window=1, attributes=["upos", "Mood"])
    assert len(rows) == 6
    assert {"AUX PRON ca calm she", "NOUN VERB bright see stars"} < rows.keys()


def test_dependency_contexts_collapse_prepositions(tmp_path):
    rows = counted(tmp_path, TELESCOPE, "a.conllu", context="dependency")
    assert len(rows) == 10
    expected = {
        "nsubj_she see",
        "nsubjI_see she",
        "prep_with_telescopes see",
        "prep_withI_see telescopes",
    }
    assert expected < rows.keys()


def test_spacy_tags_and_parses_plain_text(tmp_path, pipeline):
    text = "The scientist discovers stars with telescopes."
    rows = counted(tmp_path, text, context="dependency", attributes=["upos"], pipeline=pipeline)
    assert "VERB discovers nsubj_scientist" in rows
    assert any("prep_with_telescopes" in row for row in rows)


def test_a_word_that_stands_alone_is_unknown(tmp_path):
    (tmp_path / "a.txt").write_text("b c\na\nc d")
    model = feat2vec.train({"corpus": {"source": str(tmp_path / "a.txt")}})
    assert model.embed([{"word": word} for word in "abcd"]).any(axis=1).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("separator", ",;\t")
def test_libfm_counts_are_read_as_they_are(tmp_path, separator):
    names = re.sub(r",(?=\d)", separator, NAMES + '"JJ",9,2\n')
    (tmp_path / "names.csv").write_text(names.replace("\n", f"{separator}\n"))
    rows = counted(tmp_path, "2.5 0:1.0 4:1.0 1:2.0\n\n1 2:1 3:1\n", names="names.csv")
    assert rows == {"NN cat dog": 2.5, ", nsubj_dog": 1}
    model = feat2vec.train(
        {"corpus": {"source": str(tmp_path / "corpus.txt"), "names": str(tmp_path / "names.csv")}}
    )
    assert [r["id"] for r in model.similar(id="dog", target="words.pos")] == ["NN"]
    assert [r["id"] for r in model.similar(id="dog", target="words.context")] == ["nsubj_dog"]


@pytest.mark.parametrize(
    ("name", "text", "keys", "cause"),
    [
        ("a.conllu", TELESCOPE.replace("\tMD", " MD"), {}, "a.conllu, line 4: expected 10 col"),
        ("a.conllu", TELESCOPE.replace("5\tstars", "9\tstars"), {}, "line 8: expected the word n"),
        ("a.conllu", TELESCOPE.replace("7\tcase", "8\tcase"), {}, "line 9: the head '8'"),
        ("a.conllu", TELESCOPE, {"attributes": ["Colour"]}, "no 'Colour' is there"),
        ("a.txt", "a b c", {"min_count": 2}, "lower `min_count`"),
        ("a.txt", "a\nb\nc", {}, "no sentence has two known words"),
        ("a.txt", "", {}, "no 'word' is there"),
        ("a.txt", "a b\nc\0d", {}, "line 2: a NUL"),
        ("a.txt", "a b", {"attributes": ["Colour"]}, "spaCy gives no 'Colour'"),
        ("a.txt", "a b", {"context": "dependency", "pipeline": "xx_none"}, "neither installed"),
        ("a.csv", "1.0 0:1.0 4:1.0\n", {}, "say which file has their `names`"),
        (
            "a.csv",
            "1 0:1\n1 0:1 9:1\n",
            {"names": "names.csv"},
            "line 2: the names file has no id 9",
        ),
        ("a.csv", "1 0:1 4\n", {"names": "names.csv"}, "line 1: expected `count id:value"),
        ("a.csv", "0 0:1 4:1\n", {"names": "names.csv"}, "line 1: a row needs a count above"),
        ("a.csv", "1 0:nan 4:1\n", {"names": "names.csv"}, "line 1: a variable's value"),
        ("a.csv", "1 0:1 4:1\n", {"names": "a.csv"}, 'line 1: expected `"symbol",id,type`'),
    ],
)
def test_bad_input_is_named(tmp_path, name, text, keys, cause):
    (tmp_path / "names.csv").write_text(NAMES)
    with pytest.raises(BadInput, match=cause):
        counted(tmp_path, text, name, **keys)


@pytest.mark.parametrize("sizes", [(1, 1), (2, 3), (5, 0)])
def test_the_gradient_matches_autograd(sizes):
    draw, rate = np.random.default_rng(0), 0.01
    machine = FactorizationMachine.start(draw.normal(0, 0.1, 8).astype(np.float32), 5, draw)
    machine.factors[:] *= 30
    variables, values = draw.permutation(8)[: sum(sizes)], draw.uniform(0.5, 2, sum(sizes))
    groups = Bags(variables.astype(np.int32), values.astype(np.float32), np.cumsum([0, *sizes]))
    factors, biases = (
        torch.tensor(array, requires_grad=True)
        for array in (machine.factors, machine.scalars[:, 0])
    )
    scaled = factors[variables] * torch.tensor(values)[:, None]
    error = biases[variables] @ torch.tensor(values).float() + (scaled @ scaled.T).triu(1).sum() - 1
    (error**2 / 2).backward()

    (found,) = machine.step(groups, np.int32([0]), np.int32([1]), np.float32([1]), rate)
    assert found == pytest.approx(error.item(), abs=1e-5)
    for after, before in ((machine.factors, factors), (machine.scalars[:, 0], biases)):
        np.testing.assert_allclose((before.detach().numpy() - after) / rate, before.grad, atol=1e-4)


def test_rows_are_drawn_by_their_weight():
    numbers, draw = np.arange(30_000, dtype=np.int32) % 3, np.random.default_rng(0)
    counts = Counts({}, Bags.of([]), numbers, numbers, np.float32([1, 50, 400])[numbers], None)
    left, _, targets = Sampler(counts, 100, draw).draw(slice(30_000), draw)
    assert np.bincount(left) / 10_000 == pytest.approx([0.01**0.75, 0.5**0.75, 1], abs=0.015)
    assert targets[left == 2][0] - targets[left == 0][0] == pytest.approx(np.log(400))


@pytest.mark.parametrize(
    "keys",
    [{}, {"smoothing": False, "cutoff": 100}, {"attributes": ["xpos"]}, {"context": "dependency"}],
)
def test_words_of_a_topic_become_neighbours(tmp_path, keys):
    (tmp_path / "a.conllu").write_text(data.conllu())
    corpus = {"source": str(tmp_path / "a.conllu")} | keys
    model = feat2vec.train({"model": {"dim": 16}, "corpus": corpus})
    for topic in range(data.AISLES):
        nearest = model.similar(id=f"word{topic}x0", k=5)
        assert all(result["id"].startswith(f"word{topic}") for result in nearest)
    assert np.array_equal(*model.embed([{"word": "word1x1"}, {"word": " WORD1x1"}]))


TAGS = ["NOUN", "VERB", "ADJ", "ADV", "PRON"]


def tagged_sentences():
    """Word n has the tag n % 5, and if n is even, the next tag for one time in four."""
    draw, lines = random.Random(0), []
    for _ in range(800):
        topic = draw.randrange(4)
        for at in range(1, 7):
            number = 15 * topic + draw.randrange(15)
            tag = TAGS[(number + (number % 2 == 0 and draw.random() < 0.25)) % 5]
            mood = f"Mood=m{number}" if number < 2 else "_"
            lines.append(f"{at}\tw{number}\t_\t{tag}\t_\t_\t{int(at > 1)}\tobj\t_\t{mood}\n")
        lines.append("\n")
    return "".join(lines)


@pytest.mark.parametrize("context", ["window", "dependency"])
def test_a_words_nearest_tags_are_its_likely_tags(tmp_path, context):
    (source := tmp_path / "a.conllu").write_text(tagged_sentences())
    corpus = {"source": str(source), "context": context, "attributes": ["upos", "Mood"]}
    model = feat2vec.train({"model": {"dim": 32, "epochs": 40}, "corpus": corpus})
    for number in range(60):
        likely = [TAGS[number % 5], TAGS[(number + 1) % 5]][: 2 - number % 2]
        assert ids(model.similar(id=f"w{number}", target="words.upos", k=len(likely))) == likely
        (nearest,) = ids(model.similar(id=f"w{number}", k=1))
        assert int(nearest[1:]) // 15 == number // 15
    assert ids(model.similar(id="w1", target="words.Mood")) == ["m1", "m0"]


def test_libfm_words_are_nearest_to_their_own_tags(tmp_path):
    """Each row has two words and their two tags."""
    names = [f'"w{n}",{n},0\n' for n in range(30)] + [f'"{TAGS[n]}",{30 + n},2\n' for n in range(5)]
    pairs = [(a, b) for a, b in combinations(range(30), 2) if a % 5 != b % 5]
    rows = [f"{1 + a * b % 7} {a}:1 {b}:1 {30 + a % 5}:1 {30 + b % 5}:1\n" for a, b in pairs]
    (tmp_path / "names").write_text("".join(names))
    (tmp_path / "rows").write_text("".join(rows))
    corpus = {"source": str(tmp_path / "rows"), "names": str(tmp_path / "names")}
    model = feat2vec.train({"model": {"dim": 16, "epochs": 20}, "corpus": corpus})
    nearest = [ids(model.similar(id=f"w{n}", target="words.pos", k=1))[0] for n in range(30)]
    assert nearest == TAGS * 6


@pytest.mark.parametrize("context", ["window", "dependency"])
def test_min_count_counts_occurrences_and_not_arcs(tmp_path, context):
    """`see` occurs twice, with four arcs each time."""
    text = "\n".join([TELESCOPE] * 2 + [TELESCOPE.replace("see", "hear").replace("VERB", "X")] * 3)
    (tmp_path / "a.conllu").write_text(text)
    corpus = Corpus(source="a.conllu", context=context, min_count=3, attributes=["upos"])
    vocabularies = read_corpus(corpus, tmp_path, seed=0).vocabularies
    assert {"see", "hear"} & {*vocabularies["word"]} == {"hear"}
    assert {"VERB", "X"} & {*vocabularies["upos"]} == {"X"}


def test_the_default_min_count_goes_by_words_and_not_arcs(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "WORDS_PER_MIN_COUNT", 8)
    assert len(counted(tmp_path, TELESCOPE, "a.conllu", context="dependency")) == 10


def test_a_config_has_tables_or_a_corpus():
    for config in ({}, data.catalogue([]) | {"corpus": {"source": "a.txt"}}):
        with pytest.raises(BadInput, match=r"either \[tables\] or a \[corpus\]"):
            feat2vec.train(config)
