"""Runs the code of docs/recipes.md against one server, on a shop whose structure is known."""

import csv
import os
import random
import re
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest

from tests import data
from tests.programs import Postgres, Site

PAGE = (Path(__file__).parent.parent / "docs/recipes.md").read_text()
SECTIONS = dict(part.split("\n", 1) for part in re.split(r"^##? ", PAGE, flags=re.MULTILINE)[1:])

# Each hobby's gear, accessory and supply. No attribute says which categories share a hobby.
HOBBIES = [
    ("tent", "mat", "gas"),
    ("grinder", "kettle", "beans"),
    ("racket", "bag", "balls"),
    ("easel", "brush", "paint"),
    ("printer", "cable", "ink"),
    ("aquarium", "pump", "flakes"),
    ("guitar", "strap", "strings"),
    ("grill", "tongs", "charcoal"),
]
CAMPING, COFFEE = map(set, HOBBIES[:2])
DEMAND = {1: 8, 2: 3, 3: 3, 4: 2, 5: 2, 6: 2, 7: 2, 8: 2}  # by a product's number in its category
SOLD_OUT = 5
CUSTOMERS = {f"c{number}": HOBBIES[(number + 1) % len(HOBBIES)] for number in range(480)}


def generate():
    """A customer compares gear, orders one with its accessory and supply, and reorders that."""
    chance = random.Random(0)
    products = [
        {
            "id": f"{category}-{number}",
            "name": f"{chance.choice(['Basic', 'Classic', 'Compact', 'Pro'])} {category}",
            "category": category,
            "brand": f"Brand {chance.randrange(6)}",
            "in_stock": number != SOLD_OUT,
        }
        for hobby in HOBBIES
        for category in hobby
        for number in DEMAND
    ]
    views, purchases = [], []

    def pick(category):
        return f"{category}-{chance.choices(list(DEMAND), list(DEMAND.values()))[0]}"

    for customer, hobby in CUSTOMERS.items():
        now = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=chance.randrange(90 * 24 * 60))
        order = [pick(category) for category in hobby]
        stray = chance.choice(products)["id"]
        for product in [stray, pick(hobby[0]), pick(hobby[0]), *order]:
            now += timedelta(minutes=2)
            views.append({"customer": customer, "product": product, "at": now.isoformat()})
        now += timedelta(minutes=5)
        for basket in [order, *[order[-1:]] * chance.randint(1, 3)]:
            purchases += [
                {"customer": customer, "product": product, "at": now.isoformat()}
                for product in basket
            ]
            now += timedelta(days=chance.randint(20, 30))
    return {"products": products, "views": views, "purchases": purchases}


TABLES = generate()


def had(customer, tables=("views", "purchases")):
    return {row["product"] for t in tables for row in TABLES[t] if row["customer"] == customer}


def ids(results):
    return [result["id"] for result in results]


def categories(results):
    return [key.split("-")[0] for key in ids(results)]


def available(results, count):
    return len(results) == count and not any(key.endswith(f"-{SOLD_OUT}") for key in ids(results))


def blocks(heading, language):
    return re.findall(rf"^```{language}\n(.*?)^```", SECTIONS[heading], re.MULTILINE | re.DOTALL)


class Shop:
    def __init__(self, site):
        self.site, self._names = site, {}
        for table, rows in TABLES.items():
            data.write_lines(site.folder / f"{table}.jsonl", rows)
        [config], [setup] = (blocks("Recipes for a shop", each) for each in ("toml", "python"))
        (site.folder / "feat2vec.toml").write_text(config)
        site.train()
        exec(setup.replace("http://127.0.0.1:8000", site.serve().url), self._names)
        self.client = self._names["client"]

    def python(self, heading, **given):
        """Runs a recipe's Python, and returns its variables."""
        names = self._names | given
        exec("".join(blocks(heading, "python")), names)
        return names

    def shell(self, heading, *programs, **variables):
        path = os.pathsep.join(map(str, [Path(sys.executable).parent, *programs]))
        done = subprocess.run(
            ["bash", "-ec", "".join(blocks(heading, "sh"))],
            cwd=self.site.folder,
            env=self.site.environment
            | variables
            | {"PATH": path + os.pathsep + os.environ["PATH"]},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("recipes"))
    try:
        made = Shop(site)
        with made.client:
            yield made
    finally:
        site.close()


@pytest.fixture
def pgvector():
    cluster = Postgres(pgvector=True)
    yield cluster
    cluster.remove()


def test_the_home_page_suits_a_customer(shop):
    for_you = shop.python("Home page")["for_you"]
    assert available(for_you, 6)
    assert Counter(categories(for_you)) == dict.fromkeys(CAMPING, 2)
    assert not set(ids(for_you)) & had("c7")


def test_the_home_page_shows_a_stranger_best_sellers(shop):
    popular = shop.python("Home page")["popular"]
    assert [key.split("-")[1] for key in ids(popular)] == ["1"] * 6
    assert shop.client.recommend(user="unknown", k=6, filter={"in_stock": True}) == popular


def test_other_tents_are_like_a_tent(shop):
    alike = shop.python("Product page")["alike"]
    assert available(alike, 4) and "tent-1" not in ids(alike)
    assert categories(alike) == ["tent"] * 4


def test_mats_and_gas_go_with_a_tent(shop):
    goes_with = shop.python("Product page")["goes_with"]
    assert available(goes_with, 4)
    assert set(categories(goes_with)) <= {"mat", "gas"}, goes_with


def test_a_basket_gets_what_it_lacks(shop):
    add_ons = shop.python("Basket")["add_ons"]
    assert available(add_ons, 3)
    assert categories(add_ons) == ["gas"] * 3, add_ons


def test_the_supply_is_the_first_to_buy_again(shop):
    again = shop.python("Buy it again")["again"]
    assert set(ids(again)) == had("c7", ["purchases"]) != had("c7")
    assert categories(again)[0] == "gas", again


def test_candidates_of_the_customers_hobby_come_first(shop):
    names = shop.python("Ranking your own candidates")
    assert set(names["candidates"]) & had("c7")
    assert sorted(ids(names["ranked"])) == sorted(names["candidates"])
    assert set(categories(names["ranked"])[:2]) == {"tent", "gas"}


def test_a_visitor_keeps_their_taste_on_signing_in(shop):
    for _ in range(2):
        names = shop.python("A visitor who then signs in")
        clicked = {click["product"] for click in names["clicks"]}
        for results in names["as_visitor"], names["signed_in"]:
            assert len(results) == 4 and set(categories(results)) <= COFFEE
            assert not clicked & set(ids(results))
        assert len(shop.client.interactions("views", {"customer": "c9000"})) == len(clicked)


def test_every_email_suits_its_customer(shop):
    emails = shop.python("A nightly email batch", subscribers=list(CUSTOMERS))["emails"]
    for customer, hobby in CUSTOMERS.items():
        assert available(emails[customer], 4)
        assert set(categories(emails[customer])) <= set(hobby), (customer, emails[customer])
        assert not set(ids(emails[customer])) & had(customer)


def test_the_exported_picks_are_the_servers(shop):
    shop.shell("A nightly email batch")
    picks = {}
    with (shop.site.folder / "export/customers-top-products.csv").open() as file:
        for row in csv.DictReader(file):
            picks.setdefault(row["id"], []).append(row["neighbour"])
    served = shop.client.recommend_batch({"user": customer, "k": 4} for customer in CUSTOMERS)
    assert [picks[customer] for customer in CUSTOMERS] == list(map(ids, served))


def test_pgvector_ranks_as_the_server_does(pgvector, shop):
    url, [query] = pgvector.new_database(), blocks("Vectors into pgvector", "sql")
    shop.shell("Vectors into pgvector", pgvector.programs, SHOP_DATABASE_URL=url)
    served = shop.client.recommend_batch({"user": customer} for customer in CUSTOMERS)
    with psycopg.connect(url) as connection:
        for table in "views", "purchases":
            connection.execute(f"CREATE TABLE {table} (customer text, product text)")
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in TABLES[table]:
                    copy.write_row((row["customer"], row["product"]))
            connection.execute(f"CREATE INDEX ON {table} (customer)")
        for customer, results in zip(CUSTOMERS, served):
            keys, scores = zip(*connection.execute(query, {"customer": customer}))
            assert list(keys) == ids(results), customer
            assert scores == pytest.approx([result["score"] for result in results], abs=1e-5)
