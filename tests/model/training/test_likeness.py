import random

import numpy as np
import pytest

import feat2vec
from feat2vec.model.fields.words import without_accents
from tests import data
from tests.model.helpers import NEW, ids, purity, with_likes

BEST_SELLERS = [f"i{number}" for number in range(12)]


def sparse_likes():
    """Everyone likes most of the best-sellers, two of each aisle, and a few items of one aisle."""
    draw, rows = random.Random(0), []
    for user in range(240):
        own = [f"i{n}" for n in draw.sample(range(12 + user % 6, 600, 6), 2)]
        rows += [{"user": f"u{user}", "item": key} for key in draw.sample(BEST_SELLERS, 8) + own]
    return rows


@pytest.fixture(scope="module")
def shop():
    return feat2vec.train(with_likes(sparse_likes(), data.items(600)))


def test_popularity_does_not_decide_neighbours(shop):
    found = [
        (key, near) for key in BEST_SELLERS for near in ids(shop.similar(table="items", id=key))
    ]
    assert np.mean([data.aisle(key) == data.aisle(near) for key, near in found]) > 0.85


def test_interactions_do_not_worsen_a_new_items_neighbours(shop):
    """A new record that repeats an old one's title and brand finds it, however well that sells."""

    def recall(model):
        asked = [{key: data.item(n)[key] for key in ("title", "brand")} for n in range(60)]
        return np.mean(
            [f"i{n}" in ids(model.similar(table="items", record=r)) for n, r in enumerate(asked)]
        )

    without = feat2vec.train(data.catalogue(data.items(600)))
    assert recall(without) > 0.95
    assert recall(shop) >= recall(without) - 0.05


def test_random_interactions_do_not_worsen_neighbours():
    draw = random.Random(0)
    likes = [{"user": f"u{n % 600}", "item": f"i{draw.randrange(300)}"} for n in range(9000)]
    model = feat2vec.train(with_likes(likes))
    found = [(n, near) for n in range(60) for near in ids(model.similar(table="items", id=f"i{n}"))]
    assert np.mean([data.aisle(f"i{n}") == data.aisle(near) for n, near in found]) > 0.95


def test_a_best_sellers_nearest_tag_is_its_own(shop):
    for number in range(12):
        (nearest,) = ids(shop.similar(table="items", id=f"i{number}", target="items.tags", k=1))
        assert nearest in data.item(number)["tags"]


def test_nearly_every_items_nearest_tag_is_its_own(shop):
    """Its title outweighs its tags, and says nothing of which tags of the aisle it has."""
    nearest = (shop.similar(table="items", id=f"i{n}", target="items.tags") for n in range(600))
    assert (
        np.mean([ids(found)[0] in data.item(n)["tags"] for n, found in enumerate(nearest)]) > 0.95
    )


def test_what_is_chosen_together_is_alike_and_the_report_says_so():
    """Users keep to one of two styles, which no attribute shows."""
    draw = random.Random(0)
    likes = [
        {"user": f"u{user}", "item": f"i{n}"}
        for user in range(900)
        for n in draw.sample(
            [n for n in range(user % 6, 300, 6) if n // 6 % 2 == user // 6 % 2], 10
        )
    ]
    model = feat2vec.train(with_likes(likes))
    for number in range(12):
        near = ids(model.similar(table="items", id=f"i{number}"))
        assert {int(key[1:]) % 12 for key in near} == {number}
    tasks = {task["name"]: task["methods"] for task in model.report["tasks"]}
    old, new = (tasks[f"items: neighbours of {kind} items"] for kind in ("old", "new"))
    assert old["feat2vec"]["precision10"] > 0.9 > 0.7 > old["tf-idf"]["precision10"]
    assert new["feat2vec"]["precision10"] > 3 * new["popularity"]["precision10"]


def test_ids_alone_find_their_neighbours():
    config = with_likes(data.likes())
    config["tables"]["items"] = {}
    near = ids(feat2vec.train(config).similar(table="items", id="i0"))
    assert {data.aisle(key) for key in near} <= {0, 3}


SPELLED = {
    "café": "cafe",
    "İzmir": "izmir",
    "kırmızı": "KIRMIZI",
    "οδός": "ΟΔΟΣ",
    "كِتَاب": "كتاب",
    "שָׁלוֹם": "שלום",
    "Wasser\xadkocher": "wasserkocher",
    "Łódź": "lodz",
}
RELATED = {
    "Fahrrad": "Damenfahrrad",
    "Gartenschlauchwagen": "schlauchwagen",
    "DSC-W120B": "dscw120b",
}


@pytest.fixture(scope="module")
def products():
    titles = [*SPELLED, *RELATED]
    records = [
        item | {"title": titles[n]}
        if n < len(titles)
        else item | {"title": f"{item['title']} xk{n}q"}
        for n, item in enumerate(data.items())
    ]
    return feat2vec.train(data.catalogue(records, dim=128))


@pytest.mark.parametrize(
    ("number", "typed"), list(enumerate([*SPELLED.values(), *RELATED.values()]))
)
def test_case_accents_and_compounds_do_not_hide_a_word(products, number, typed):
    query = {"record": {"title": typed}, "k": 1}
    assert ids(products.similar(**query)) == [f"i{number}"]


def test_marks_that_tell_words_apart_stay():
    assert len({without_accents(word) for word in ("かき", "かぎ", "कल", "काल")}) == 4


def test_a_model_number_outweighs_the_wrong_brand(products):
    for number in range(100, 120):
        record = {"title": f"XK{number}Q", "brand": "brand0x0"}
        assert f"i{number}" in ids(products.similar(record=record, k=3))


def test_two_new_items_of_one_new_brand_are_neighbours(model):
    one, two, other, nothing = model.embed(
        [{"brand": "Novel", "price": 5}, {"brand": "Novel"}, {"brand": "Unheard"}, {"title": "?!"}]
    )
    assert one @ two > 0.5 > abs(two @ other)
    assert not nothing.any()


def test_random_fields_count_for_little_unless_the_config_weighs_them():
    def with_noise(record):
        draw = random.Random(record["id"])
        return record | {"few": draw.randrange(10), "many": draw.randrange(200), "n": draw.random()}

    noise = {"few": "category", "many": "category", "n": "number"}
    fields = data.FIELDS | noise | {"kept": {"type": "category", "weight": 1}}
    records = [with_noise(item) | {"kept": "a"} for item in data.items(900)]
    model = feat2vec.train(data.catalogue(records, fields, epochs=5))
    assert model.report["noise"] == {"items": sorted(noise)}
    assert max(model.report["contributions"]["items"][name] for name in noise) < 0.01
    assert purity(model, list(map(with_noise, NEW)), ["brand", *noise]) > 0.95


def test_a_lone_vector_field_keeps_its_cosines():
    vectors = np.random.default_rng(0).normal(size=(200, 24))
    vectors -= vectors.mean(axis=0)
    records = [{"id": f"i{n}", "clip": vector.tolist()} for n, vector in enumerate(vectors)]
    embedded = feat2vec.train(data.catalogue(records, {"clip": "vector"})).embed(records)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(embedded @ embedded.T, vectors @ vectors.T, atol=1e-4)
