"""Random exports, writes, imports, kills, rollbacks and restarts, against the promises."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.programs import Site
from tests.service.store.shop import Killed, Shop, item

USERS = ["u0", "u1"]
KEYS, USER, TABLE = map(st.sampled_from, (["i3", "i4", "i5"], USERS, ["likes", "views"]))
VALUE = st.sampled_from([10, 60, None])
CHANGES = st.dictionaries(st.sampled_from(["price", "stock"]), VALUE)
PAIRS = st.lists(st.tuples(USER, KEYS), max_size=4)
WRITES = st.lists(
    st.one_of(
        st.tuples(st.just("put"), KEYS, CHANGES),
        st.tuples(st.just("patch"), KEYS, CHANGES),
        st.tuples(st.just("delete"), st.just("items"), KEYS),
        st.tuples(st.just("delete"), st.just("users"), USER),
        st.tuples(st.just("put_user"), USER),
        st.tuples(st.just("interact"), TABLE, USER, KEYS),
        st.tuples(st.just("delete_pair"), TABLE, USER, KEYS),
    ),
    min_size=1,
    max_size=4,
)
STEPS = st.integers(0, 12)
"""Which of an import's transactions."""


class History(RuleBasedStateMachine):
    def __init__(self, site):
        super().__init__()
        self.source = {f"i{number}": item(f"i{number}", 10, 10) for number in range(5)}
        self.shop = Shop(site, self.source, [("u0", "i3"), ("u1", "i4")], window=2)

    def teardown(self):
        self.shop.site.close()

    @rule(writes=WRITES)
    def write(self, writes):
        for method, *arguments in writes:
            if method == "put":
                arguments[1] = {"title": "thing"} | {
                    field: value for field, value in arguments[1].items() if value is not None
                }
            getattr(self.shop, method)(*arguments)
            self.shop.check_records()

    @rule(edits=st.dictionaries(KEYS, st.none() | CHANGES), likes=st.none() | PAIRS, views=PAIRS)
    def export(self, edits, likes, views):
        for key, changes in edits.items():
            record = self.source.pop(key, item(key, 10, 10))
            if changes is not None:
                self.source[key] = record | changes
        self.shop.export_items(self.source)
        self.shop.export_views(views)
        if likes is not None:
            self.shop.export_likes(likes)

    @rule(
        how=st.sampled_from(["import", "import", "import", "train", "train --no-promote"]),
        source_wins=st.sampled_from([False, False, False, True]),
        writes=st.dictionaries(STEPS, WRITES, max_size=3),
        kill=st.none() | st.none() | STEPS,
    )
    def train(self, how, source_wins, writes, kill):
        def meanwhile(step):
            self.write(writes.get(step, []))
            self.shop.check_records()
            if step == kill:
                raise Killed

        if how == "import":
            self.shop.import_only(meanwhile, source_wins)
        else:
            self.shop.train(meanwhile, source_wins=source_wins, promote=how == "train", force=True)

    @precondition(lambda self: self.shop.can_roll_back())
    @rule()
    def roll_back(self):
        self.shop.roll_back()

    @rule(compact=st.booleans())
    def restart(self, compact):
        self.shop.restart(compact)

    @invariant()
    def records_and_searches_are_as_promised(self):
        self.shop.check_records()
        self.shop.check_searches(USERS)


def test_any_history_keeps_the_promises(tmp_path_factory, new_database):
    run_state_machine_as_test(
        lambda: History(Site(tmp_path_factory.mktemp("history"), new_database())),
        settings=settings(max_examples=15, stateful_step_count=30),
    )


def leave_delete_and_roll_back(history):
    history.export({"i3": None}, [], [])
    for _ in range(2):
        history.export({}, None, [])
    history.train("train", False, {}, None)
    history.write([("delete", "items", "i3")])
    history.roll_back()
    history.write([("put", "i3", {})])


def delete_an_id_that_is_being_imported(history):
    history.export({"i5": {}}, [("u0", "i5"), ("u1", "i5")], [("u0", "i5")])
    history.train("train", False, {4: [("delete", "items", "i5")]}, None)


def delete_import_put_and_change(history):
    history.write([("delete", "items", "i3")])
    history.train("import", False, {}, None)
    history.write([("put", "i3", {"price": 60, "stock": 60})])
    history.export({"i3": {"price": None}}, None, [])
    history.train("import", False, {}, None)


@pytest.mark.parametrize(
    "steps",
    [leave_delete_and_roll_back, delete_an_id_that_is_being_imported, delete_import_put_and_change],
)
def test_a_rare_history_keeps_the_promises(site, steps):
    steps(history := History(site))
    history.records_and_searches_are_as_promised()
