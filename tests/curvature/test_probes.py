import pytest
import torch

from dgl_bayes_gsl import log_evidence
from dgl_bayes_gsl.curvature import GraphProbes
from tests import reference
from tests.models import problem


@pytest.mark.parametrize(
    ("name", "likelihood"), [("norm-both", "classification"), ("gat", "regression")]
)
def test_the_diagonal_and_its_edge_gradient_are_unbiased(name, likelihood):
    p = problem(name, likelihood=likelihood)
    H = reference.curvature(p.outputs(), p.parameters, p.targets, likelihood, create_graph=True)
    mixture = torch.rand_like(H.diag())
    backend = GraphProbes(p.nodes, likelihood, n_probes=3)
    backend.differentiable = True

    def with_gradient(diagonal):
        return torch.cat([diagonal.detach(), torch.autograd.grad(diagonal @ mixture, p.weight)[0]])

    draws = torch.stack([with_gradient(backend.diag(p.ids, p.targets)[1]) for _ in range(100)])
    expected = with_gradient(H.diag())
    for part in (slice(len(H)), slice(len(H), None)):
        error = (draws.mean(0) - expected)[part].norm()
        assert error < 4 * draws[:, part].std(0).norm() / 10 < expected[part].norm()


def test_refuses_what_it_cannot_give():
    p = problem("norm-both")
    with pytest.raises(ValueError, match="GraphGGN"):
        log_evidence(p.nodes, p.ids, p.targets, 1.0, "kron", GraphProbes)
