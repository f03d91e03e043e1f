"""An estimate of the GGN's diagonal whose cost does not depend on receptive fields."""

from typing import Any, NoReturn

import torch
from laplace.curvature import GGNInterface
from torch import Tensor

from dgl_bayes_gsl.checks import check_count
from dgl_bayes_gsl.curvature.autograd_graph import check_reachable
from dgl_bayes_gsl.curvature.backends import GraphCurvature
from dgl_bayes_gsl.curvature.backward_passes import BackwardPasses
from dgl_bayes_gsl.curvature.roots import hessian_root, random_mixtures

DEFAULT_PROBES = 2


class GraphProbes(GraphCurvature, GGNInterface):
    """An unbiased diagonal GGN from ``n_probes`` plain backward passes, on any model.

    Each pass gives every node and class a random sign, so that the terms between nodes cancel on
    average. The log determinant of the estimate is too low, the more so the fewer the probes.

    Example:
        >>> import torch
        >>> from laplace import Laplace
        >>> from torch.utils.data import DataLoader
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import NodeModel
        >>> from dgl_bayes_gsl.curvature import GraphProbes
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> nodes = NodeModel(GCN(2, 4, 2, out_channels=2), graph, torch.eye(2)[labels])
        >>> la = Laplace(nodes, "classification", "all", "diag", backend=GraphProbes)
        >>> la.fit(DataLoader([(node, labels[node]) for node in range(4)], batch_size=4))
        >>> la.posterior_precision.shape
        torch.Size([22])
    """

    def __init__(self, *args: Any, n_probes: int = DEFAULT_PROBES, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        check_count("n_probes", n_probes)
        self.n_probes = n_probes

    def diag(self, x: Any, y: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        outputs, y, _ = samples = self._samples(x, y)
        check_reachable(outputs)
        with torch.set_grad_enabled(self.differentiable):
            passes = BackwardPasses(
                outputs, self.params, "give it a rule and pass backend=GraphGGN"
            )
            loss = self._summed_loss(samples)
            mixtures = random_mixtures(outputs, self.n_probes)
            roots = (hessian_root(self.likelihood, outputs, y, m) for m in mixtures)
            probes = (self._held(samples.weighted(root)) for root in roots)
            squares = (torch.cat(passes.gradients(probe[:, 0])).square() for probe in probes)
            diagonal = sum(squares, next(squares))
        subset = self.subnetwork_indices
        return loss, diagonal if subset is None else diagonal[subset]

    def full(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError('GraphProbes gives hessian_structure="diag" alone. Use GraphGGN.')

    kron = full
