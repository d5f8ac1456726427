"""The model that is shipped is the one that is checked."""

import pytest
import torch

import feat2vec
from feat2vec import workflows
from feat2vec.model.errors import BadInput
from feat2vec.model.training.job import Job
from feat2vec.model.training.objectives.supervised import Supervised
from feat2vec.model.training.options import RunOptions
from feat2vec.model.training.plan import Plan
from feat2vec.workflows.errors import Refused
from feat2vec.workflows.promotion import promote
from tests import data

LABEL = {"field": "stars", "task": "regression"}
ITEMS = [item | {"stars": data.aisle(item["id"])} for item in data.items()]


def train(items=ITEMS, fields=data.FIELDS):
    config = data.catalogue(items, fields)
    config["tables"]["items"]["label"] = LABEL
    return feat2vec.train(config)


def damage_final_fit(monkeypatch, key, factor):
    finish = Plan.finish

    def damaged(plan):
        plan.network.towers["items"].head[key].data.mul_(factor)
        finish(plan)

    monkeypatch.setattr(Plan, "finish", damaged)


def test_a_fit_recovers_from_predicting_the_highest_label_for_everything(monkeypatch):
    start = Supervised.__init__

    def saturated(objective, network, *others):
        start(objective, network, *others)
        tower = network.towers["items"]
        with torch.no_grad():  # where one large step can leave it
            tower.head["classes"][0] = 0.2
            tower.extractors["title"].output[1].bias += 5

    monkeypatch.setattr(Supervised, "__init__", saturated)
    model = train(fields={"title": {"type": "text", "extractor": "cnn"}})
    found = model.predict([{"title": data.item(600 + aisle)["title"]} for aisle in range(6)])
    assert found == pytest.approx(range(6), abs=0.7)


@pytest.mark.parametrize(
    ("key", "factor", "problem"),
    [("gains", 0, "predicts the same for every"), ("classes", -1, "is far worse than its trial")],
)
def test_python_returns_no_failed_model(monkeypatch, key, factor, problem):
    damage_final_fit(monkeypatch, key, factor)
    with pytest.raises(BadInput, match=f"items: label stars: the final model {problem}"):
        train()


@pytest.mark.parametrize("count", [20, 100], ids=["without a trial", "with one"])
def test_a_label_that_never_varies_is_named(count):
    with pytest.raises(BadInput, match="see that the label and fields vary"):
        train([item | {"stars": 5} for item in ITEMS[:count]])


def test_a_failed_model_is_not_promoted_even_as_the_first(sqlite_site, monkeypatch):
    site = sqlite_site.fill(ITEMS, model="")
    config, home = site.folder / "feat2vec.toml", site.home
    label = 'label = { field = "stars", task = "regression" }'
    config.write_text(config.read_text().replace('id = "id"', f'id = "id"\n{label}'))
    damage_final_fit(monkeypatch, "classes", -1)
    model, _, refusal = workflows.train(home, config, workflows.Options(), lambda *_: None)
    assert "far worse than its trial" in str(refusal) and home.catalogue.state().served is None
    page = (home.models / model.version / "report.html").read_text()
    assert "<h1>The final model failed" in page and "far worse than its trial" in page
    with pytest.raises(Refused, match="far worse than its trial"):
        promote(home, model.version)

    monkeypatch.undo()
    assert (served := site.train()) == home.catalogue.state().served

    damage_final_fit(monkeypatch, "classes", -1)
    config.write_text(config.read_text().replace('id = "id"', ""))  # the served model needs ids
    with pytest.raises(Refused, match=r"nothing was changed: .*far worse than its trial"):
        site.train(allow_schema_change=True)
    assert home.catalogue.state().served == served


def test_a_warm_start_does_not_overfit_a_label_beyond_its_trial():
    config = data.catalogue(ITEMS)
    config["tables"]["items"]["label"] = LABEL
    cold = feat2vec.train(config)
    job = Job(config, None, RunOptions(earlier=cold._trained))
    warm = feat2vec.Model(job.train(job.sources.dataset()), None)
    assert warm.predict(data.items(30)) == pytest.approx(cold.predict(data.items(30)), abs=1e-4)
