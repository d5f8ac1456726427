import numpy as np
import pytest
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.network.network import Network
from feat2vec.model.network.normalise import normalise
from feat2vec.model.network.scan import NEW_BASKET, NEW_USER, SAME_BASKET, decayed_sums
from feat2vec.model.network.sequences import Queries, context_bags
from feat2vec.model.training.objectives.resampled_softmax import resampled_softmax_loss
from feat2vec.model.training.objectives.sampled_softmax import sampled_softmax_loss
from feat2vec.model.training.objectives.softmax import softmax_loss
from tests import data
from tests.model.helpers import plan_of, with_likes


def test_numpy_and_torch_give_the_same_vectors():
    plan = plan_of(data.catalogue(data.items()))
    served = plan.network.export()
    vectors = served.tables["items"].embed(list(plan.data["items"].rows.records()))
    for network in (plan.network, Network.of(served)):
        trained = network.towers["items"].all_records(plan.data["items"].bags, np.arange(300))
        np.testing.assert_allclose(vectors, trained.numpy(), atol=1e-6)


def test_hand_written_gradients_match_autograd():
    torch.manual_seed(0)
    extractor, keys = RowSum(6, 4), torch.randn(5, 4, requires_grad=True)
    bags = Bags.of([([0, 3], [1, 0.5]), ([], []), ([3, 5, 3], [2, 1, 1])])
    wanted, bias = Bags.of([([1], [1]), ([0, 4], [0.5, 2]), ([2], [3])]), np.arange(5) / 4
    loss = softmax_loss(extractor(bags), keys, wanted, bias, margin=0.3)

    inputs, targets = torch.zeros(3, 6), torch.zeros(3, 5)
    for dense, each in ((inputs, bags), (targets, wanted)):
        at = torch.tensor(each.bag_indices), torch.tensor(each.rows).long()
        dense.index_put_(at, torch.tensor(each.weights), accumulate=True)
    logits = inputs @ extractor.rows @ keys.T + torch.tensor(bias).float() - 0.3 * (targets > 0)
    direct = -(targets * logits.log_softmax(1)).sum()

    torch.testing.assert_close(loss, direct)
    ours, theirs = (torch.autograd.grad(each, [extractor.rows, keys]) for each in (loss, direct))
    torch.testing.assert_close([ours[0].to_dense(), ours[1]], list(theirs))


@pytest.mark.parametrize(
    ("count", "repeats", "error"), [(20, 1, 1e-3), (301, 1, 0.2), (301, 99, 0.02)]
)
def test_the_resampled_softmax_has_the_exact_loss_and_an_unbiased_gradient(count, repeats, error):
    """With fewer keys than draws, every key is drawn."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    inputs = [
        normalise(torch.randn(rows, 16), factor=length).requires_grad_()
        for rows, length in ((300, 14), (count, 1))
    ]
    targets, bias = random.integers(count, size=300, dtype=np.int32), -3 * random.random(count)
    exact = softmax_loss(*inputs, Bags.singles(targets), bias, 4)
    drawn = sum(resampled_softmax_loss(*inputs, targets, bias, 4, random) for _ in range(repeats))
    assert drawn.item() / repeats == pytest.approx(exact.item(), rel=1e-4)
    for ours, theirs in zip(*(torch.autograd.grad(e, inputs) for e in (drawn / repeats, exact))):
        assert (ours - theirs).norm() < error * theirs.norm()


def test_no_random_number_is_drawn_without_dropout():
    plan = plan_of(with_likes(data.likes(4)))
    (network,), bags = plan.network.recommenders.values(), plan.data["items"].bags
    before = torch.get_rng_state()
    whole = network.items.records(bags, id_dropout=0.0)
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(network.items.records(bags, id_dropout=0.5), whole)


def test_the_gradient_of_pooling_matches_autograd():
    vectors, factors = torch.randn(4, 3, requires_grad=True), torch.rand(4, 1)
    direct = factors * vectors / (vectors.square().sum(1, keepdim=True) + 2).sqrt()
    ours, theirs = (
        torch.autograd.grad(each.exp().sum(), vectors)
        for each in (normalise(vectors, 2, factors), direct)
    )
    torch.testing.assert_close(ours, theirs)


def test_decayed_sums_and_their_gradient_match_a_plain_loop():
    vectors, decays = torch.randn(6, 3, requires_grad=True), np.array([1, 0.5, 0], np.float32)
    starts = np.array([NEW_USER, SAME_BASKET, NEW_BASKET, NEW_USER, NEW_BASKET, NEW_BASKET], "i1")
    ends, running, direct = np.array([1, 2, 2, 5]), torch.zeros(3, 3), []
    for vector, start in zip(vectors, starts):
        kept = {NEW_USER: 0, SAME_BASKET: 1, NEW_BASKET: torch.tensor(decays)[:, None]}[start]
        direct.append(running := kept * running + vector)
    sums = decayed_sums(vectors, starts, decays, ends), torch.stack(direct)[ends]
    torch.testing.assert_close(*sums)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), vectors) for each in sums))


def test_the_sampled_softmax_matches_autograd():
    inputs = [torch.randn(*shape, requires_grad=True) for shape in ((2, 4), (5, 4))]
    (queries, keys), biases = inputs, torch.randn(5)
    targets = Bags.of([([1, 2], [1, 0.5]), ([4], [2])])
    negatives, corrections = np.array([0, 2, 3]), np.array([0.1, 0.7, 0], np.float32)
    masked = np.array([1, 3])
    loss = sampled_softmax_loss(queries, keys, biases, targets, (negatives, corrections), masked)

    logits = queries @ keys.T + biases
    kept = torch.tensor([[1, 0, 1], [0, 1, 1]])
    others = (logits[:, negatives] + torch.tensor(corrections) + kept.log()).logsumexp(1)[[0, 0, 1]]
    own = logits[[0, 0, 1], [1, 2, 4]]
    direct = (torch.logaddexp(own, others) - own) @ torch.tensor(targets.weights)

    torch.testing.assert_close(loss, direct)
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs) for each in (loss, direct)))


def test_numpy_and_torch_give_the_same_user_vectors():
    likes = [
        like | {"at": 1_700_000_000 + n // 3, "w": [2, 5, -1][n % 3], "device": f"d{n % 2}"}
        for n, like in enumerate(data.likes(4))
    ]
    users = [{"id": f"u{n}", "club": f"club{n}"} for n in range(4)]
    more = {"device": "category"}
    plan = plan_of(with_likes(likes, users=users, more=more, time="at", weight="w"))
    ((group, network),) = plan.network.eval().recommenders.items()
    history, served = plan.sequences[group], network.export()
    ends, is_open = history.offsets[1:], np.array([True, False, True, False])
    contexts = context_bags(group, plan.data, history.take(ends - 1))
    queries = Queries(history, np.arange(4), ends, np.ones(4, bool), is_open, contexts)
    items = torch.randn(len(history), 32)
    trained = network.user_vectors(queries, items, plan.data["users"]).detach().numpy()
    for user, own in enumerate(map(slice, history.offsets, ends)):
        context = {"device": likes[history.rows[own][-1]]["device"]}
        inputs = history.events.take(own), items[own].numpy(), is_open[user], users[user], context
        np.testing.assert_allclose(
            served.user_vector(*inputs).vector[:32], trained[user], atol=1e-5
        )
