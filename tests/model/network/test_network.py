import numpy as np
import torch

from feat2vec.model.arrays.bags import Bags
from feat2vec.model.extractors.sums import RowSum
from feat2vec.model.network.network import Network
from feat2vec.model.network.normalise import normalise
from feat2vec.model.training.objectives.softmax import softmax_loss
from tests import data
from tests.model.helpers import plan_of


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


def test_the_gradient_of_pooling_matches_autograd():
    vectors, factors = torch.randn(4, 3, requires_grad=True), torch.rand(4, 1)
    direct = factors * vectors / (vectors.square().sum(1, keepdim=True) + 2).sqrt()
    ours, theirs = (
        torch.autograd.grad(each.exp().sum(), vectors)
        for each in (normalise(vectors, 2, factors), direct)
    )
    torch.testing.assert_close(ours, theirs)
