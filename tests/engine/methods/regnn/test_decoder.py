"""The sampled reconstruction loss, against the exact one."""

import pytest
import scipy.sparse as sp
import torch

from engine.methods.regnn.decoder import SAMPLED_NODES, Decoder, Target, sampled_cross_entropy
from engine.nn.sparse import SparseMatrix

OUTPUTS, DRAWS = 60, 300


def problem(nodes, sparse=True, generated=0):
    """Return a decoder, two encodings, a target whose weights do not sum to 1, and labels."""
    torch.manual_seed(0)
    decoder, hidden = Decoder(5, OUTPUTS), torch.randn(2, nodes, 5, requires_grad=True)
    decoder.bias.data.normal_(-2)
    rows = torch.rand(nodes - generated, OUTPUTS) * (torch.rand(nodes - generated, OUTPUTS) < 0.1)
    given = SparseMatrix(sp.csr_array(rows.numpy()), rows.device) if sparse else rows
    target = Target(given, torch.rand(generated, OUTPUTS) ** 4, torch.rand(nodes) ** 2)
    return decoder, hidden, target, torch.randint(4, (nodes,))


def with_gradients(losses, decoder, hidden):
    total = losses @ torch.tensor([0.3, 2.0])
    return losses.detach(), *torch.autograd.grad(total, [hidden, *decoder.parameters()])


def exact(decoder, hidden, target):
    return with_gradients(decoder.cross_entropy(hidden, target), decoder, hidden)


def sampled(decoder, hidden, *rest):
    return with_gradients(sampled_cross_entropy(decoder, hidden, *rest), decoder, hidden)


@pytest.mark.parametrize(
    ("nodes", "sparse", "generated"), [(40, True, 0), (40, False, 0), (3, True, 0), (40, True, 20)]
)
def test_the_loss_and_each_gradient_are_unbiased(nodes, sparse, generated):
    *given, labels = problem(nodes, sparse, generated)
    draws = [sampled(*given, labels, 12) for _ in range(DRAWS)]
    for truth, *estimates in zip(exact(*given), *draws, strict=True):
        stacked = torch.stack(estimates)
        error, deviation = (stacked.mean(0) - truth).abs(), stacked.std(0)
        assert deviation.max() > 0
        assert (error <= 4.5 * deviation / DRAWS**0.5 + 1e-4).all()


def test_a_sample_of_everything_is_exact():
    decoder, hidden, target, labels = problem(SAMPLED_NODES)
    given = decoder, hidden, target._replace(weights=torch.ones(SAMPLED_NODES))
    torch.testing.assert_close(sampled(*given, labels, 10**5), exact(*given), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("bias", [-1e4, 1e4])
def test_extreme_logits_stay_finite(bias):
    decoder, *rest = problem(40)
    decoder.bias.data.fill_(bias)
    assert all(part.isfinite().all() for part in sampled(decoder, *rest, 12))
