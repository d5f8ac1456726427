"""A year of a small shop, on SQLite and PostgreSQL: writes by day, and each night an export and a
`train` without flags, during which writes go on. Every morning the records and the search results
must equal those of the tests' reference. It runs in one process, without HTTP."""

import argparse
import random
import time
from collections import Counter

from benchmarks import harness
from feat2vec import workflows
from tests.programs import Postgres, Site
from tests.service.store.shop import Killed, Shop, item

ITEMS, USERS = 60, [f"u{number}" for number in range(8)]


class Year:
    def __init__(self, site: Site, seed: int) -> None:
        self.draw, self.events, self.next_item = random.Random(seed), Counter[str](), ITEMS
        self.items = {key: self.new_record(key) for key in (f"i{n}" for n in range(ITEMS))}
        self.likes, self.clicks = [self.pair() for _ in range(60)], []
        self.shop = Shop(site, self.items, self.likes, window=7)

    def new_record(self, key: str) -> dict:
        return item(key, self.draw.randrange(100), self.draw.randrange(10))

    def key(self) -> str:
        """Mostly one that the source has, and at times one that it had or will have."""
        if self.draw.random() < 0.9:
            return self.draw.choice(list(self.items)[3:])
        return f"i{self.draw.randrange(max(3, self.next_item - 100), self.next_item + 3)}"

    def pair(self) -> tuple[str, str]:
        return self.draw.choice(USERS), self.key()

    def write(self) -> None:
        shop, draw = self.shop, self.draw
        kinds = {"patch": 10, "put": 3, "click": 10, "like": 3, "unlike": 1, "erase": 1, "back": 2}
        (kind,) = draw.choices(list(kinds), list(kinds.values()))
        key = draw.choice(USERS) if kind == "erase" and draw.random() < 0.3 else self.key()
        if kind == "back":
            key = draw.choice(sorted(shop.promises.deleted & {*USERS, *self.items}) or [key])
        if kind == "patch":
            shop.patch(key, {draw.choice(["price", "stock", "stock"]): draw.randrange(100)})
        elif kind == "click":
            self.clicks.append(self.pair())
            shop.interact("views", *self.clicks[-1])
        elif kind == "like":
            self.likes.append(self.pair())
            shop.interact("likes", *self.likes[-1])
        elif kind == "unlike":
            shop.delete_pair("likes", *draw.choice(self.likes))
        elif kind == "erase":
            shop.delete("users" if key in USERS else "items", key)
        elif key in USERS:
            shop.put_user(key)
        else:
            shop.put(key, self.new_record(key))
        self.events["writes"] += 1

    def export(self) -> None:
        for key in self.draw.sample(list(self.items), 6):
            field = self.draw.choice(["price", "stock"])
            self.items[key] = self.items[key] | {field: self.draw.randrange(100)}
        del self.items[self.draw.choice(list(self.items)[3:])]
        self.items[key := f"i{self.next_item}"] = self.new_record(key)
        self.next_item += 1
        self.likes = [*self.likes, self.pair()][-200:]
        self.shop.export_items(self.items)
        self.shop.export_likes(self.likes)
        self.shop.export_views(self.clicks)
        self.clicks = []

    def night(self) -> None:
        kill = self.draw.randrange(16) if self.draw.random() < 0.1 else None

        def meanwhile(step: int) -> None:
            if self.draw.random() < 0.2:
                self.write()
                self.events["during train"] += 1
            if step == kill:
                self.events["kills"] += 1
                raise Killed

        for _ in range(25):
            self.write()
        self.export()
        for _ in range(5):
            self.write()
        self.shop.train(meanwhile)
        workflows.prune(self.shop.home)
        if self.draw.random() < 0.05 and self.shop.can_roll_back():
            self.shop.roll_back()
            self.events["rollbacks"] += 1
        self.shop.check_records()
        self.shop.check_searches(USERS)
        self.events["mornings as promised"] += 1


def run(name: str, database_url: str, nights: int, seed: int) -> dict:
    started = time.perf_counter()
    with harness.scratch() as folder:
        year = Year(site := Site(folder, database_url), seed)
        for _ in range(nights):
            year.night()
        site.close()
    counts = ("mornings as promised", "writes", "during train", "kills", "rollbacks")
    row = {"database": name} | {count: year.events[count] for count in counts}
    return row | {"s": time.perf_counter() - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=0)
    given, postgres = parser.parse_args(), Postgres()
    try:
        databases = {"SQLite": "", "PostgreSQL": postgres.new_database()}
        rows = [run(name, url, given.nights, given.seed) for name, url in databases.items()]
    finally:
        postgres.remove()
    harness.print_table("Nights", rows)


if __name__ == "__main__":
    main()
