"""A DGL model in the form laplace-torch and BackPACK expect: samples in, outputs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import dgl
from torch import Tensor, nn

from dgl_bayes_gsl.graph.edges import check_graph


class NodeModel(nn.Module):
    """Maps node ids to the outputs of ``gnn`` on one graph, so that a node is a sample.

    Its parameters are those of ``gnn``. The graph, the features and the weights are used as given;
    the last two are buffers, which follow ``.to()`` and stay out of the posterior and of
    ``state_dict``.

    Args:
        gnn: Called as ``gnn(graph, feat)``, or ``gnn(graph, feat, edge_weight=edge_weight)``.
            It returns one row a node; ``(N,)`` counts as ``(N, 1)``.
        graph: The graph.
        feat: ``(N, D)`` node features.
        edge_weight: One weight an edge, or None.
    """

    feat: Tensor
    edge_weight: Tensor | None

    def __init__(
        self, gnn: nn.Module, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> None:
        super().__init__()
        check_graph(graph, len(feat))
        if edge_weight is not None and len(edge_weight) != graph.num_edges():
            raise ValueError(
                f"edge_weight has {len(edge_weight)} rows for {graph.num_edges()} edges."
            )
        self.gnn = gnn
        self.graph = graph
        self.register_buffer("feat", feat, persistent=False)
        self.register_buffer("edge_weight", edge_weight, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        """The ``(len(ids), C)`` outputs of these nodes."""
        weights = {} if self.edge_weight is None else {"edge_weight": self.edge_weight}
        outputs = self.gnn(self.graph.local_var(), self.feat, **weights)
        if outputs.ndim not in (1, 2) or len(outputs) != len(self.feat):
            raise ValueError(
                f"gnn must return one row for each of {len(self.feat)} nodes, "
                f"not shape {tuple(outputs.shape)}."
            )
        return outputs.reshape(len(outputs), -1)[ids]


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode, then give each submodule its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
