import asyncio
import threading

import numpy as np
import pytest

import feat2vec
from tests import data


def test_a_client_splits_what_is_too_large_for_one_request(sqlite_site):
    sqlite_site.fill().train()
    server = sqlite_site.serve("--write-keys", "secret")
    with feat2vec.Client(server.url, key="secret") as client:
        assert client.upsert("items", map(data.item, range(1000, 3500))) == 3
        assert client.info()["tables"]["items"]["records"] == 2800
        vectors = client.embed(data.items(1500))
        assert len(vectors) == 1500 and vectors[1200] == client.embed([data.item(1200)])[0]
        assert len(client.embed([{"title": "thing " * 16_000}] * 200)) == 200
        batch = client.similar_batch({"id": f"i{n}", "k": 1} for n in range(150))
        assert batch[120] == client.similar(id="i120", k=1)
        assert client.similar(vector=np.float32(vectors[5]), k=1)[0]["id"] == "i5"
        for key in ("a/b?c#d", "..", "100%"):
            client.upsert("items", [{"id": key}])
            client.patch("items", key, {"price": 2})
            assert client.get("items", key) == {"id": key, "price": 2}
            client.delete("items", key)
        with pytest.raises(feat2vec.ServiceError, match="no record with the id") as failure:
            client.get("items", "..")
    assert (failure.value.status, failure.value.field) == (404, "id")


@pytest.mark.parametrize("is_async", [False, True])
def test_both_clients_retry_until_the_server_is_ready(sqlite_site, is_async):
    server = sqlite_site.fill().serve(until="/healthz")
    with pytest.raises(feat2vec.ServiceError, match="model") as failure:
        feat2vec.Client(server.url, retries=1).similar(id="i1")
    assert failure.value.status == 503

    async def ask():
        async with feat2vec.AsyncClient(server.url, retries=20) as client:
            return await client.similar(id="i1")

    trainer = threading.Thread(target=sqlite_site.train)
    trainer.start()
    results = (
        asyncio.run(ask()) if is_async else feat2vec.Client(server.url, retries=20).similar(id="i1")
    )
    trainer.join()
    assert results == server.results(id="i1")
