"""Training on several ranks, checkpoints, and the memory that training may use."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import feat2vec
from feat2vec import workflows
from feat2vec.model.arrays import disk
from feat2vec.model.errors import BadInput, TooLarge
from feat2vec.model.evaluation import holdout
from feat2vec.model.progress import silently
from feat2vec.model.training import memory
from feat2vec.model.training.objectives.hidden_field import HiddenField
from tests import data
from tests.model.helpers import NEW
from tests.programs import eventually, free_port

LABELLED = """
[tables.reviews]
source = "reviews.jsonl"
label = { field = "stars", task = "regression" }
fields = { title = { type = "text", extractor = "cnn" }, brand = "category" }
"""


def torchrun(site, *flags):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    address = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    return subprocess.Popen(
        [*launcher, *address, "-m", "feat2vec", "train", "feat2vec.toml", *flags],
        cwd=site.folder,
        env=site.environment | {"GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finished(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def served(site):
    return site.home.load(workflows.served_version(site.home))


@pytest.mark.parametrize("with_likes", [False, True])
def test_two_ranks_learn_catalogues_interactions_and_labels(sqlite_site, with_likes):
    site = sqlite_site.fill(likes=data.likes() if with_likes else None, model="")
    if not with_likes:
        reviews = [item | {"stars": data.aisle(item["id"])} for item in data.items()]
        data.write_lines(site.folder / "reviews.jsonl", reviews)
        with (site.folder / "feat2vec.toml").open("a") as config:
            config.write(LABELLED)
    assert finished(torchrun(site)).count("promoted") == 1
    report, server = served(site).report, site.serve()
    assert report["ranks"] == 2 and report["bytes_a_step"] > 0
    if with_likes:
        assert set(map(data.aisle, server.ids(table="users", id="u1", target="items"))) <= {1, 4}
    else:
        assert set(map(data.aisle, server.ids(table="items", record={"brand": "brand2x0"}))) == {2}
        assert report["scores"]["reviews: label stars"]["value"] > 0.8


def test_only_touched_rows_are_sent(sqlite_site):
    items = [item | {"brand": item["id"]} for item in data.items(1600)]
    finished(torchrun(sqlite_site.fill(items, model="epochs = 1")))
    model = served(sqlite_site)
    # A batch has 100 brands and up to 200 other rows, of 32 16-bit numbers and a row number.
    assert 100 * 68 < model.report["bytes_a_step"] < 300 * 68
    assert len(model.tables["items"].embeddings) > 1600


def test_a_lost_rank_leaves_serving_as_it_was_and_training_resumes(sqlite_site):
    site = sqlite_site.fill()
    before = site.train()
    launcher = torchrun(site.fill(model="epochs = 12"), "--checkpoint-seconds", "0")
    eventually(site.home.checkpoint.exists, 120)
    ranks = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    os.kill(int(ranks[-1]), signal.SIGKILL)
    launcher.communicate(timeout=120)
    assert launcher.returncode != 0 and served(site).version == before

    assert "resuming the trial" in finished(torchrun(site, "--resume", "--force"))
    assert served(site).version != before and not site.home.checkpoint.exists()


def interrupt(site, stage):
    def progress(title, done, _):
        if title.startswith(stage) and done == 5:
            raise KeyboardInterrupt

    options = workflows.Options(checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        workflows.train(site.home, site.folder / "feat2vec.toml", options, progress)


@pytest.mark.parametrize("stage", ["trial: epoch 2", "training: epoch 2"])
@pytest.mark.parametrize("likes", [None, data.likes()], ids=["catalogue", "likes"])
def test_a_resumed_run_ends_with_the_same_model(sqlite_site, stage, likes):
    site, titles = sqlite_site.fill(likes=likes), []
    site.train()
    whole = served(site)
    interrupt(site, stage)
    options = workflows.Options(resume=True)
    config = site.folder / "feat2vec.toml"
    resumed = workflows.train(site.home, config, options, lambda *told: titles.append(told)).model
    assert next(told for told in titles if ": epoch" in told[0])[:2] == (f"{stage} of 2", 5)
    assert np.array_equal(resumed.tables["items"].embeddings, whole.tables["items"].embeddings)
    assert resumed.report["tasks"] == whole.report["tasks"]


def test_a_continued_final_fit_resumes_to_the_same_model(sqlite_site, monkeypatch):
    monkeypatch.setattr(holdout, "MAX_RECORDS", 10)
    monkeypatch.setattr(HiddenField, "min_steps", 48)
    monkeypatch.setattr(HiddenField, "min_trial_steps", 48)
    monkeypatch.setattr(HiddenField, "patience", 0)
    site = sqlite_site.fill(model="")
    config, options = site.folder / "feat2vec.toml", workflows.Options(resume=True)
    whole = workflows.train(site.home, config, options, silently).model
    interrupt(site, "training: epoch 2")
    resumed = workflows.train(site.home, config, options, silently).model
    assert resumed.report["epochs"] == 2
    assert np.array_equal(resumed.tables["items"].embeddings, whole.tables["items"].embeddings)


def test_a_checkpoint_outlives_new_records_but_not_a_new_config(sqlite_site):
    interrupt(site := sqlite_site.fill(), "training: epoch 1")
    with pytest.raises(BadInput, match="config has changed"):
        site.fill(model="epochs = 3").train(resume=True)
    site.fill([*data.items(), data.item(900) | {"brand": "new"}]).train(resume=True)
    assert data.aisle(site.serve().ids(id="i900")[0]) == 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_refused(model):
    automatic = feat2vec.train(data.catalogue(data.items()), device="auto")
    assert np.array_equal(automatic.embed(NEW), model.embed(NEW))
    with pytest.raises(BadInput, match="finds no GPU"):
        feat2vec.train(data.catalogue(data.items()), device="cuda")


def test_data_on_disk_gives_the_same_model_as_in_memory(model, monkeypatch):
    monkeypatch.setattr(disk, "IN_MEMORY_BYTES", 16)
    mapped = feat2vec.train(data.catalogue(data.items()))
    assert np.array_equal(mapped.embed(NEW), model.embed(NEW))
    assert mapped.similar(id="i0", include=["record"]) == model.similar(id="i0", include=["record"])


def test_a_trial_on_a_sample_still_ends_with_a_fit_on_everything(monkeypatch):
    monkeypatch.setattr(holdout, "MAX_SEEN", 100)
    records = [item | {"brand": item["id"]} for item in data.items()]
    model = feat2vec.train(data.catalogue(records))
    assert model.embed([{"brand": item["id"]} for item in records]).any(axis=1).all()


def test_training_that_cannot_fit_says_what_to_lower(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (memory.FIXED_BYTES + (8 << 20),) * 2)
    records = [item | {"brand": item["id"]} for item in data.items()]
    with pytest.raises(
        TooLarge, match=r"lower `dim` to \d+, or raise `min_count` on items.brand"
    ) as told:
        feat2vec.train(data.catalogue(records, dim=4096, epochs=1))
    dim = int(str(told.value).split(" to ")[1].split(",")[0])
    fields = data.FIELDS | {"brand": {"type": "category", "min_count": 2}}
    for config in (
        data.catalogue(records, dim=dim, epochs=1),
        data.catalogue(records, fields, dim=4096, epochs=1),
    ):
        assert feat2vec.train(config).embed(NEW).any()
