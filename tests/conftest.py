import os
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import feat2vec
from feat2vec.model.threads import configure_libraries
from tests import data
from tests.programs import Postgres, Site, missing

configure_libraries()  # before a test uses torch, so that all processes round alike
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SLOWEST_FILES = ("test_lifecycle.py", "test_cli.py", "test_docs.py", "test_recipes.py")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


@pytest.fixture(scope="session")
def postgres():
    cluster = Postgres()
    yield cluster
    cluster.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request):
    if request.param == "sqlite":
        return lambda: ""
    return request.getfixturevalue("postgres").new_database


@pytest.fixture
def site(tmp_path, new_database):
    """An empty site, on each database in turn."""
    made = Site(tmp_path, new_database())
    yield made
    made.close()


@pytest.fixture
def sqlite_site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.close()


@pytest.fixture
def new_site(tmp_path):
    """Makes sites in the test's folder, and closes them."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            closing(Site(tmp_path, *arguments, **options))
        )


@pytest.fixture(scope="session")
def shop_site(tmp_path_factory):
    """A trained catalogue that tests only read."""
    made = Site(tmp_path_factory.mktemp("shop")).fill(model="")
    made.train()
    yield made
    made.close()


@pytest.fixture(scope="session")
def shop(shop_site):
    return shop_site.serve()


@pytest.fixture(scope="session")
def model():
    return feat2vec.train(data.catalogue(data.items()))


@pytest.fixture(scope="session")
def pipeline():
    """spaCy's small English pipeline: its package, or the folder in SPACY_PIPELINE."""
    name = os.environ.get("SPACY_PIPELINE", "en_core_web_sm")
    if not (Path(name).is_dir() or find_spec("en_core_web_sm")):
        missing("en_core_web_sm")
    return name
