"""A project shares PostgreSQL with others, works through PgBouncer, and outlasts a freeze."""

import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from feat2vec.model.errors import BadInput, Unavailable
from feat2vec.service.store import postgresql
from feat2vec.service.store.database import Database, Timeouts, Unreachable
from feat2vec.service.store.registry import Registry
from tests import data
from tests.cluster import pgbouncer
from tests.programs import eventually

PATH = "/tables/items/records"
NEIGHBOUR = """
CREATE TABLE state (id int, revision int);
CREATE TABLE records (key text, data text);
CREATE TABLE models (version text, created float8, scores json, promotion int);
CREATE TABLE alembic_version (version_num varchar(32) PRIMARY KEY);
INSERT INTO state VALUES (1, 7);
INSERT INTO records VALUES ('i1', 'theirs');
INSERT INTO models VALUES ('theirs', 1, '{}', 1);
"""


def execute(url, statements):
    with psycopg.connect(url) as connection:
        connection.execute(statements)


def contents(url, schema):
    """Each table's rows, as dicts."""
    with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as connection:
        found = connection.execute("SELECT * FROM pg_tables WHERE schemaname = %s", [schema])
        return {
            name: connection.execute(
                f'SELECT * FROM "{schema}".{name} t ORDER BY t::text'
            ).fetchall()
            for name in [row["tablename"] for row in found]
        }


@pytest.fixture
def url(postgres):
    made = postgres.new_database()
    yield made
    postgres.drop(made)


@pytest.fixture
def old_url(url, postgres, tmp_path):
    """A database of release 0.1, whose home is `postgresql/home`."""
    with tarfile.open(Path(__file__).parents[2] / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    postgres.restore(url, tmp_path / "postgresql.sql")
    return url


@pytest.mark.parametrize("version", [None, "1", "2", "ae1027a6acf"])
def test_another_applications_tables_are_left_alone(url, new_site, version):
    execute(url, NEIGHBOUR + f"INSERT INTO alembic_version VALUES ('{version}')" * bool(version))
    before = contents(url, "public")
    home = new_site(url).home.migrate()
    assert (home.catalogue.state().revision, Registry(home.database).entries()) == (0, [])
    with pytest.raises(BadInput, match="public holds another application's table"):
        new_site(url, schema="public").home.migrate()
    assert contents(url, "public") == before


def test_two_projects_share_a_database_and_no_lock(url, new_site):
    first, second = new_site(url, "first"), new_site(url, "second", schema="Second-shop")
    first.fill(data.items(30)).train()
    before = contents(url, "feat2vec")
    with first.home.database.writing():
        second.fill(data.items(20)).train()
    assert contents(url, "feat2vec") == before
    assert [len(contents(url, name)["records"]) for name in ("feat2vec", "Second-shop")] == [30, 20]
    listed = first.run("models", "list", "--database-schema", "Second-shop")
    assert second.home.catalogue.state().served in listed


@pytest.mark.parametrize("name", ['a"; DROP SCHEMA public; --', "pg_catalog", "x" * 64, "$user"])
def test_a_bad_schema_name_is_refused(url, name):
    with pytest.raises(BadInput, match="the database schema must be"):
        Database(url, name)


def test_a_role_that_may_not_create_the_schema_is_told_how(url, new_site):
    role = f"guest_{url.rpartition('/')[2]}"
    execute(url, f"CREATE ROLE {role} LOGIN")
    home = new_site(url.replace("tester:", f"{role}:")).home
    with pytest.raises(BadInput, match='CREATE SCHEMA "feat2vec" AUTHORIZATION'):
        home.migrate()
    execute(url, f"CREATE SCHEMA feat2vec AUTHORIZATION {role}")
    assert home.migrate().catalogue.state().revision == 0


@pytest.mark.parametrize(
    ("home", "schema", "neighbour"),
    [
        ("replica", "feat2vec", False),
        ("replica", "feat2vec", True),
        ("postgresql/home", "shop", False),
    ],
)
def test_the_tables_of_release_0_1_move_whole(old_url, new_site, home, schema, neighbour):
    before = contents(old_url, "public")
    if neighbour:
        execute(old_url, "CREATE TABLE orders AS SELECT 1 AS id")
    for _ in range(2):
        new_site(old_url, home, schema=schema).home.migrate()
    left = {"orders": [{"id": 1}], "alembic_version": []} if neighbour else {}
    assert contents(old_url, "public") == left
    after = contents(old_url, schema)
    for table, columns in {
        "state": ["revision", "schema", "served"],
        "records": ["table_name", "key", "data", "revision", "written_at", "erased_revision"],
        "models": ["version", "created", "scores", "promotion"],
    }.items():
        old, new = ([[row[c] for c in columns] for row in rows[table]] for rows in (before, after))
        assert old and sorted(old, key=str) == sorted(new, key=str)


def test_a_second_project_leaves_the_tables_of_release_0_1(old_url, new_site):
    before = contents(old_url, "public")
    assert new_site(old_url, schema="second").home.migrate().catalogue.state().served is None
    assert contents(old_url, "public") == before


def test_an_old_dump_beside_a_project_is_not_ignored(url, postgres, new_site, request):
    home = new_site(url).home.migrate()
    request.getfixturevalue("old_url")
    with pytest.raises(BadInput, match="pass --database-schema public"):
        home.migrate()
    served = contents(url, "public")["state"][0]["served"]
    assert new_site(url, schema="public").home.migrate().catalogue.state().served == served
    assert home.migrate().catalogue.state().served is None


def test_everything_works_through_pgbouncer_and_leaves_its_sessions_clean(url, new_site):
    execute(url, NEIGHBOUR)
    before = contents(url, "public")
    with pgbouncer(url) as pooled:
        site = new_site(pooled).fill(likes=data.likes())
        site.train()
        server = site.serve()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(server.put, map(data.item, range(1000, 1020))))
        server.ask("DELETE", f"{PATH}/i2")
        site.fill([item | {"price": item["price"] + 1} for item in data.items()], data.likes())
        assert site.train(force=True) == server.ask("GET", "/readyz")["model"]
        assert server.record("i1")["price"] == data.item(1)["price"] + 1
        assert len(server.ids(table="items", id="i1019", k=1000)) == 300 + 20 - 2
        assert "cannot refresh" not in server.log.read_text()
        server.kill()

        with psycopg.connect(pooled) as one, psycopg.connect(pooled) as other:
            for session in (one, other):
                assert session.execute("SELECT data FROM records").fetchall() == [("theirs",)]
                assert session.execute("SHOW lock_timeout").fetchone() == ("0",)
                assert not session.execute("SELECT FROM pg_prepared_statements").fetchall()
    assert contents(url, "public") == before


@pytest.mark.parametrize("is_pooled", [False, True], ids=["direct", "pgbouncer"])
def test_a_slow_statement_goes_on_and_a_frozen_one_ends(url, postgres, monkeypatch, is_pooled):
    monkeypatch.setattr(postgresql._Connection, "patience", 0.1)
    with pgbouncer(url) as pooled:
        database = Database(pooled if is_pooled else url, timeouts=Timeouts(lock=1, probe=2))
        with pytest.raises(Unreachable, match="does not answer"), database.reading() as connection:
            assert connection.exec_driver_sql("SELECT 7, pg_sleep(0.5)").scalar() == 7
            with postgres.frozen():
                connection.exec_driver_sql("SELECT 8")
        with database.reading() as connection:
            assert connection.exec_driver_sql("SELECT 9").scalar() == 9
        database.engine.dispose()


def test_an_error_from_a_running_database_is_no_outage(url, new_site):
    with pytest.raises(Unavailable, match="does not exist") as raised:
        new_site(url).home.catalogue.state()
    assert not isinstance(raised.value, Unreachable)


def test_while_postgresql_is_frozen_searches_go_on_and_the_rest_is_503(url, postgres, new_site):
    site = new_site(url).fill(data.items(30))
    site.train()
    server = site.serve()
    server.put(data.item(1000))
    with postgres.frozen(), ThreadPoolExecutor() as pool:
        put = pool.submit(server.ask, "PUT", PATH, {"records": [data.item(1001)]}, 503)
        get = pool.submit(server.ask, "GET", f"{PATH}/i1", None, 503)
        eventually(lambda: server.ids(id="i1000") and not server.is_current())
        assert put.result()["code"] == get.result()["code"] == "unavailable"
    eventually(server.is_current)
    assert server.record("i1001") is None


def test_writes_that_wait_for_the_lock_give_up_and_hold_up_no_read(site):
    site.fill(data.items(30)).train()
    site.preface("""
        from feat2vec.service.store import database
        database.REQUEST_TIMEOUTS = database.Timeouts(lock=2, probe=3)
    """)
    server, new = site.serve(), list(map(data.item, range(1000, 1012)))
    with site.home.database.writing(), ThreadPoolExecutor(len(new)) as pool:
        puts = [pool.submit(server.ask, "PUT", PATH, {"records": [each]}, 503) for each in new]
        reads = 0
        while not any(put.done() for put in puts):
            assert server.record("i1") == data.item(1)
            reads += 1
        assert {put.result()["code"] for put in puts} == {"unavailable"}
    assert reads > len(new) and server.is_current()
    assert server.put(data.item(2000))["revision"] == 1
