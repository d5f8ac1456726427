"""The database loses its latest writes, by a restore or a failover, while servers run."""

import sqlite3
from contextlib import closing

import psutil
import pytest

from feat2vec import workflows
from feat2vec.model.errors import Conflict
from feat2vec.service.index import versions
from feat2vec.service.store import staging, timeline
from tests import data
from tests.programs import eventually
from tests.service.store.store import Store
from tests.service.store.test_staging import commit, plan_prices, prices


@pytest.fixture
def back_up(request):
    """Backs a site's database up, and returns a function that restores it."""

    def postgresql(site):
        postgres, dump = request.getfixturevalue("postgres"), site.folder / "dump.sql"
        postgres.dump(site.database_url, dump, "--schema", "feat2vec", "--clean")
        return lambda: postgres.restore(site.database_url, dump)

    def copy(source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
            one.backup(other)

    def sqlite(site):
        live, backup = site.home.path / "catalogue.sqlite", site.folder / "backup.sqlite"
        copy(live, backup)
        return lambda: copy(backup, live)

    return lambda site: postgresql(site) if site.database_url else sqlite(site)


def write(site, *numbers):
    """As another host would: one revision for each."""
    catalogue = site.home.catalogue
    for number in numbers:
        catalogue.put("items", catalogue.schema().tables["items"], [data.item(number)])
    return catalogue.state().revision


def written(server, **options):
    found = server.ids(record=data.item(0), k=1000, **options)
    return sorted(number for key in found if (number := int(key[1:])) >= 1000)


def test_running_workers_forget_lost_writes_and_find_every_later_one(site, back_up):
    site.fill(data.items(30)).train()
    server = site.serve("--workers", "2", "--compact-after", "10")
    server.put(data.item(1000))
    restore = back_up(site)
    server.ask("DELETE", "/tables/items/records/i1000")
    for number in range(2000, 2010):
        server.put(data.item(number))
    eventually(lambda: not list(site.home.indexes.glob("*/*-0")))  # no index is left to reopen
    restore()
    for number in range(3000, 3015):
        server.put(data.item(number))
        for _ in range(3):
            assert written(server) == [1000, *range(3000, number + 1)]
    eventually(lambda: server.metric("current") == 1)


def test_a_host_notices_although_the_revision_has_passed_its_own(postgres, new_site, back_up):
    url, bucket = postgres.new_database(), f"file://{new_site().folder}/bucket"
    trainer, host = (new_site(url, home, bucket) for home in ("trainer", "host"))
    trainer.fill(data.items(30)).train()
    server, restore = host.serve(), back_up(trainer)
    assert written(server, min_revision=write(trainer, 1000, 1001)) == [1000, 1001]
    process = psutil.Process(server.process.pid)
    with trainer.home.database.writing() as connection:  # paused between two reads, not within one
        connection.exec_driver_sql("LOCK TABLE state")
        process.suspend()
        connection.exec_driver_sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid != pg_backend_pid()"
        )
    restore()
    revision = write(trainer, 2000, 2001, 2002)
    process.resume()
    assert written(server, min_revision=revision) == [2000, 2001, 2002]


def test_no_index_with_lost_writes_is_used_from_the_home_or_the_bucket(new_site, back_up, tmp_path):
    site = new_site(bucket_url=f"file://{tmp_path}/bucket").fill(data.items(30))
    version, restore = site.train(), back_up(site)
    lost = versions.rebuild(site.home, version, write(site, 1000))
    site.home.upload(lost)
    (first,) = site.home.indexes.glob("*/*-0")
    site.home.remove(first)
    restore()
    write(site, 2000, 2001)
    assert written(site.serve()) == [2000, 2001]


def test_an_import_planned_on_lost_writes_is_not_applied(sqlite_site, back_up):
    site = sqlite_site.fill(data.items(30))
    first, restore = site.train(), back_up(site)
    write(site, 1000)

    def progress(stage, *_):
        if stage == "saving":
            restore()
            write(site, 2000)

    with pytest.raises(Conflict, match="restored"):
        workflows.train(site.home, site.folder / "feat2vec.toml", workflows.Options(), progress)
    assert site.home.catalogue.state().served == first


def test_an_import_that_lost_staged_rows_is_not_applied(site, back_up, monkeypatch):
    for limit in ("MIN_BATCH", "MAX_BATCH"):
        monkeypatch.setattr(staging, limit, 20)
    store, backups = Store(site), []
    store.apply(plan_prices(store, 1))

    def fail_over(step):
        if step == 5:
            backups.append(back_up(site))
        elif step == 7:
            backups[0]()

    with pytest.raises(Conflict, match="restore"):
        commit(store, plan_prices(store, 2), fail_over)
    assert prices(store) == {1}
    store.apply(plan_prices(store, 2))
    assert prices(store) == {2}


def test_stamps_take_bounded_room_and_the_oldest_count_as_held(sqlite_site):
    database = sqlite_site.home.migrate().database

    def stamp(revision):
        with database.writing() as connection:
            connection.exec_driver_sql(f"UPDATE state SET revision = {revision}")
            timeline.add_stamp(connection, revision)
        return sqlite_site.home.catalogue.state().stamp

    def successor(old):
        with database.reading() as connection:
            return timeline.successor(connection, old)

    initial, lost, kept = sqlite_site.home.catalogue.state().stamp, stamp(1), stamp(1)
    assert [successor(old) for old in (initial, lost, kept, "2")] == [kept, None, kept, None]
    newest = stamp(timeline.KEPT + 1)
    assert successor(kept) == newest
    with database.reading() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM stamps").scalar() == 1
