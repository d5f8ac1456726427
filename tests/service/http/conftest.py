"""One small shop for the tests of finding, of the pages and of the generated client."""

from pathlib import Path

import pytest

from tests import data
from tests.programs import Site, missing

MARKUP = "<img src=x onerror=\"document.title='hacked'\"> it's Ünïque"
ODD_ID = "x'y/#&z"
TITLES = {
    ODD_ID: MARKUP,
    "matrix": "Matrix, The",
    "reloaded": "Matrix Reloaded, The",
    "spider": "Spider-Man",
    "spider2": "Spider-Man 2",
    "disaster": "2012",
    "2012": "Back to the Future",
    "clown": "It (2017)",
    "wonderful": "It's a Wonderful Life",
    "85123A": "WHITE HANGING HEART",
    "amelie": "Amélie",
    "ocean": "Ocean's Eleven",
    "spirited": "千と千尋の神隠し",
    "stalker": "Сталкер",
    "hamlet1": "Hamlet",
    "hamlet2": "Hamlet",
}
REVIEWS = """
[tables.reviews]
source = "reviews.jsonl"
label = { field = "stars", task = "regression" }
fields = { text = "text" }
"""


def films():
    """The items, and records with the titles that are hard to find. Only `hamlet2` is liked."""
    named = [
        data.item(300 + at) | {"id": key, "title": title, "price": 1990 + at}
        for at, (key, title) in enumerate(TITLES.items())
    ]
    named[1]["tags"], named[2]["tags"] = ["Action", "Sci-Fi"], ["Action", "Horror"]
    # More records than a shortlist holds have `it` in their title, and 2012 in another field.
    crowd = [
        item | {"title": f"{item['title']} with kit", "added": "2012-01-15"}
        for item in data.items()
    ]
    return crowd + named


@pytest.fixture(scope="session")
def cinema_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("cinema"))
    site.fill(films(), [*data.likes(users=60, each=20), {"user": "u1", "item": "hamlet2"}])
    reviews = [{"text": f"rated {n % 5}", "stars": n % 5} for n in range(20)]
    data.write_lines(site.folder / "reviews.jsonl", reviews)
    with (site.folder / "feat2vec.toml").open("a") as config:
        config.write(REVIEWS)
    site.train()
    yield site
    site.close()


@pytest.fixture(scope="session")
def cinema(cinema_site):
    """A server without keys. A test that writes to it deletes what it wrote."""
    return cinema_site.serve()


@pytest.fixture(scope="session")
def node_modules():
    folder = Path(__file__).parents[2] / "node" / "node_modules"
    if not folder.is_dir():
        missing("tests/node/package.json (`npm install` in that folder)")
    return folder
