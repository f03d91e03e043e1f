"""Link prediction in the form laplace-torch and BackPACK expect."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.curvature.id_model import IdModel, Outputs, as_rows
from dgl_bayes_gsl.curvature.node_model import NodeModel
from dgl_bayes_gsl.data.batches import Sampler
from dgl_bayes_gsl.data.targets import as_indices


class LinkModel(IdModel):
    """Maps ``(B, 2)`` pairs of nodes to ``head(h[u], h[v])``, so that a pair is a sample.

    Its parameters are those of ``gnn``, then any of ``head``. The other arguments are
    ``NodeModel``'s. A pair that is an edge of ``graph`` stays in it.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import LinkModel
        >>> graph, feat = torch.tensor([[0, 1, 2], [1, 2, 0]]), torch.eye(3)
        >>> links = LinkModel(GCN(3, 4, 2), graph, feat, lambda u, v: (u * v).sum(dim=1))
        >>> links(torch.tensor([[0, 1], [0, 2]])).shape
        torch.Size([2, 1])

    Args:
        gnn: Returns the states ``h``, one row a node.
        head: A module or a function that returns one row a pair; ``(B,)`` counts as ``(B, 1)``.
        ntype: In a heterogeneous graph, the type of both ends, or a pair of types.
    """

    def __init__(
        self,
        gnn: torch.nn.Module,
        graph: Any,
        feat: Any,
        head: Callable[[Tensor, Tensor], Outputs],
        edge_weight: Any | None = None,
        *,
        sampler: Sampler | None = None,
        ntype: str | tuple[str, str] | None = None,
    ) -> None:
        super().__init__()
        if not callable(head):
            raise TypeError(f"head must be a module or a function, not {type(head).__name__}.")
        first, second = ntype if isinstance(ntype, tuple | list) else (ntype, ntype)
        self.nodes = NodeModel(gnn, graph, feat, edge_weight, sampler=sampler, ntype=first)
        self.head, self._ntypes = head, (first, second)
        self._n_nodes = [self.nodes.count(end) for end in self._ntypes]

    def read_ids(self, ids: Any) -> Tensor:
        pairs = as_tensor(ids, "ids")
        if pairs.shape[1:] != (2,):
            raise ValueError(
                f"ids must be pairs of nodes in shape (B, 2), not {tuple(pairs.shape)}. "
                "Transpose an edge_index."
            )
        ends = zip(pairs.T, self._n_nodes, strict=True)
        return torch.stack([as_indices(end, n_nodes, "ids") for end, n_nodes in ends], dim=1)

    def is_mask(self, ids: Tensor) -> bool:
        return False

    def _outputs(self, ids: Any) -> Outputs:
        pairs = self.read_ids(ids)
        states = self.nodes.rows(self._ntypes, pairs.unbind(dim=1))
        if not all(isinstance(end, Tensor) for end in states):
            raise TypeError("gnn must return the nodes' states alone, not a pair.")
        return as_rows(self.head(*states), len(pairs), "head", "pairs")

    def sources(self) -> list[Tensor]:
        return self.nodes.sources()

    def detached(self) -> Self:
        twin = copy.copy(self)
        twin._modules = self._modules | {"nodes": self.nodes.detached()}
        return twin

    def shared_data(self) -> dict[str, list[Tensor]]:
        return self.nodes.shared_data() | super().shared_data()

    @property
    def is_sampled(self) -> bool:
        return self.nodes.is_sampled
