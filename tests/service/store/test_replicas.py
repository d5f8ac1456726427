import fsspec
import httpx
import pytest

from feat2vec import workflows
from feat2vec.service.store.bucket import CHECKSUMS
from tests import data
from tests.cluster import cluster, lost, s3_server, traffic
from tests.programs import Site, eventually


@pytest.fixture(scope="module", autouse=True)
def s3():
    with s3_server():
        yield


@pytest.fixture(params=["s3", "file"])
def hosts(request, tmp_path, postgres):
    """A trainer with a model, a host with an empty home, and the bucket's files."""
    url = {"s3": f"s3://shop/{tmp_path.name}", "file": f"file://{tmp_path}/bucket"}[request.param]
    database = postgres.new_database()
    trainer, host = (Site(tmp_path, database, home, url) for home in ("trainer", "host"))
    trainer.fill().train()
    yield trainer, host, fsspec.get_mapper(url, use_listings_cache=False)
    trainer.close()
    host.close()


def test_a_promotion_and_a_killed_replica_lose_no_write(tmp_path, postgres):
    with cluster(tmp_path, postgres.new_database()) as (trainer, (first, second), url):
        with traffic(url) as (written, failures):
            eventually(lambda: len(written) > 10)
            version = trainer.train(force=True)
            for replica in (first, second):
                eventually(lambda r=replica: r.ask("GET", "/readyz")["model"] == version)
            first.kill()
            count = len(written)
            eventually(lambda: len(written) > count + 10)
        assert failures == []
        assert lost(second, written) == set()


def test_the_balancer_goes_on_searching_while_writes_fail(tmp_path, postgres):
    with cluster(tmp_path, postgres.new_database()) as (_, _, url):
        postgres.stop()
        try:
            for _ in range(3):
                assert httpx.delete(f"{url}/tables/items/records/i0").status_code == 503
            assert httpx.post(f"{url}/similar", json={"id": "i0"}).status_code == 200
        finally:
            postgres.start()


def test_a_host_copies_the_model_and_index_and_mends_its_copy(hosts):
    trainer, host, _ = hosts
    server = host.serve()
    answer = server.results(id="i0")
    assert len(list(host.home.indexes.glob(f"*/*/{CHECKSUMS}"))) == 1
    server.kill()
    (weights,) = host.home.models.glob("*/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    assert host.serve().results(id="i0") == answer == trainer.serve().results(id="i0")


def test_damage_in_the_bucket_is_never_served(hosts):
    _, host, files = hosts
    (index,) = (name for name in files if name.endswith("/0.safetensors"))
    files[index] = files[index][:-4] + b"oops"
    assert data.aisle(host.serve().ids(id="i0")[0]) == 0
    assert not list(host.home.indexes.glob(f"*/*/{CHECKSUMS}"))

    (weights,) = (name for name in files if name.endswith("weights.safetensors"))
    files[weights] = b"oops"
    (host.home.path / weights).unlink()
    assert "is damaged in the bucket" in host.run("serve", status=1)


def test_any_host_rolls_back_and_pruning_reaches_all(hosts):
    trainer, host, files = hosts
    server = host.serve()
    oldest = server.ask("GET", "/readyz")["model"]
    versions = [trainer.train(force=True) for _ in range(3)]
    assert workflows.prune(trainer.home) == [oldest]
    assert not any(oldest in name for name in files)
    eventually(lambda: server.ask("GET", "/readyz")["model"] == versions[2])
    host.run("models", "rollback")
    assert server.ask("GET", "/readyz")["model"] == versions[1]
    eventually(lambda: not (host.home.models / oldest).exists())


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("s3://mistyped/x", 1, "bucket does not exist"),
        ("shop", 2, "s3://name"),
        ("nope://x", 2, "nope"),
    ],
)
def test_a_wrong_bucket_is_named_before_training(sqlite_site, url, status, cause):
    assert cause in sqlite_site.fill().run("train", "--bucket-url", url, status=status)
    assert not list(sqlite_site.home.models.iterdir())
