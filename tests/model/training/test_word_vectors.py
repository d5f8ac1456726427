"""Text fields that start from a corpus's vectors."""

import numpy as np
import pytest

import feat2vec
from feat2vec.model.errors import BadInput
from tests import data


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    (folder / "a.conllu").write_text(data.conllu())
    corpus = {"source": str(folder / "a.conllu"), "attributes": ["xpos"]}
    feat2vec.train({"model": {"dim": 16}, "corpus": corpus}).save(folder / "model", records=False)
    return str(folder / "model")


def classifier(texts, dim=32, **options):
    table = {
        "source": [{"text": text, "kind": kind} for text, kind in texts] * 3,
        "label": {"field": "kind", "task": "multiclass"},
        "fields": {"text": {"type": "text"} | options},
    }
    return feat2vec.train({"model": {"dim": dim, "epochs": 40}, "tables": {"t": table}})


def guesses(model, texts):
    return [top[0]["class"] for top in model.predict([{"text": text} for text in texts])]


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(("extractor", "dim"), [("bag", 32), ("bag", 12), ("cnn", 32)])
def test_words_that_only_the_corpus_had_are_understood(words, extractor, dim, freeze, tmp_path):
    seen = [(f"word{n}x{k}", str(n)) for n in range(data.AISLES) for k in range(8)]
    classifier(seen, dim, extractor=extractor, init=words, freeze=freeze).save(tmp_path / "saved")
    new = [f"word{n}x{k}" for n in range(data.AISLES) for k in range(8, 12)]
    found = guesses(feat2vec.load(tmp_path / "saved"), new)
    assert np.mean([word[4] == kind for word, kind in zip(new, found)]) > 0.8


def test_frozen_words_keep_their_cosines(words):
    model = classifier([("word0x0", "a"), ("word0x1", "b")], init=words, freeze=True)
    before = feat2vec.load(words).embed([{"word": "word0x0"}, {"word": "word0x1"}])
    after = model.embed([{"text": "word0x0"}, {"text": "word0x1"}])
    assert np.dot(*after) == pytest.approx(np.dot(*before), abs=1e-5)


@pytest.mark.parametrize("extractor", ["bag", "cnn"])
def test_a_tag_tells_the_uses_of_a_word_apart(words, extractor):
    seen = [(f"word0x{k}/{tag}", tag) for k in range(8) for tag in ("NN", "VB")]
    model = classifier(seen, extractor=extractor, init=words, tags="xpos", tagger=False)
    assert guesses(model, ["word0x9/VB", "word0x9/NN", "unheard/VB"]) == ["VB", "NN", "VB"]


def test_a_tagger_travels_with_the_model(words, pipeline, tmp_path):
    seen = [("the table", "NN"), ("a dog", "NN"), ("to eat", "VB"), ("please sing", "VB")]
    classifier(seen, init=words, tags="xpos", tagger=pipeline, freeze=True).save(tmp_path / "saved")
    assert list(tmp_path.glob("saved/encoders/*/config.cfg"))
    assert guesses(feat2vec.load(tmp_path / "saved"), ["to swim", "the kettle"]) == ["VB", "NN"]


def test_a_wrong_start_is_named(words, model, tmp_path):
    model.save(tmp_path / "items", records=False)
    for options, cause in [
        ({"init": "nowhere"}, "init: .*nowhere is not a model folder"),
        ({"init": str(tmp_path / "items")}, "was not trained on a"),
        ({"init": words, "tags": "upos"}, "has no 'upos'; it has: word, xpos"),
        ({"freeze": True}, "need `init`"),
    ]:
        with pytest.raises(BadInput, match=cause):
            classifier([("a", "b")], **options)
