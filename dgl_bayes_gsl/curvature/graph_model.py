"""Graph-level prediction in the form laplace-torch and BackPACK expect."""

from typing import Any

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.id_model import IdModel, Outputs, as_rows
from dgl_bayes_gsl.curvature.signature import parameters_of, signature_of
from dgl_bayes_gsl.data import as_ids
from dgl_bayes_gsl.data.adapters import library_of


class GraphModel(IdModel):
    """Maps graph ids to the outputs of ``gnn`` on those graphs, batched, so that one is a sample.

    Example:
        >>> import dgl
        >>> import torch
        >>> from dgl_bayes_gsl import GraphModel
        >>> class BySize(torch.nn.Linear):
        ...     def forward(self, batch):
        ...         return super().forward(batch.batch_num_nodes()[:, None].float())
        >>> graphs = GraphModel(BySize(1, 2), [dgl.rand_graph(size, 4) for size in (3, 4, 5)])
        >>> graphs(torch.tensor([0, 2])).shape
        torch.Size([2, 2])

    Args:
        gnn: Called as ``gnn(batch)``. If its second parameter is ``edge_index``, it gets the
            attributes of PyG's batch that its parameters name, as in ``gnn(x, edge_index, batch)``.
            It returns one row a graph; ``(B,)`` counts as ``(B, 1)``.
        graphs: DGL graphs or PyG ``Data`` that hold their own features: a list, a dataset or a
            batch. A dataset may pair each graph with its label. Each batch is brought to the
            device and the dtype of the parameters.
    """

    def __init__(self, gnn: nn.Module, graphs: Any) -> None:
        super().__init__()
        if library := library_of(graphs):
            graphs = library.unbatch(graphs)
        if not (hasattr(graphs, "__len__") and hasattr(graphs, "__getitem__")):
            raise TypeError(f"graphs must be a list or a dataset, not {type(graphs).__name__}.")
        if len(graphs) == 0:
            raise ValueError("graphs is empty.")
        self.gnn, self.graphs = gnn, graphs
        _library_of(self._graph(0))

    def count(self) -> int:
        return len(self.graphs)

    def read_ids(self, ids: Any) -> Tensor:
        return as_ids(ids, self.count(), of="graphs")

    @property
    def is_sampled(self) -> bool:
        return True

    def _outputs(self, ids: Any) -> Outputs:
        chosen = [self._graph(i) for i in self.read_ids(ids).tolist()]
        if not chosen:
            raise ValueError("ids selects no graph.")
        like = next(self.parameters(), torch.empty(0))
        outputs = _call_on_batch(self.gnn, _library_of(chosen[0]).batch(chosen, like))
        if len(chosen) == 1 and isinstance(outputs, Tensor) and outputs.ndim == 1:
            outputs = outputs[None]  # A network that ends with squeeze() has dropped the row.
        return as_rows(outputs, len(chosen), "gnn", "graphs", " Does it pool each graph's nodes?")

    def _graph(self, index: int) -> Any:
        item = self.graphs[index]
        return item[0] if isinstance(item, tuple | list) else item


def _call_on_batch(gnn: nn.Module, batch: Any) -> Any:
    """Run ``gnn`` on a batch of graphs that hold their own features."""
    first, *others = parameters_of(gnn)
    others = [a for a in others if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
    by_name = signature_of(gnn).form == "edge_index" and hasattr(batch, "edge_stores")
    found = {a.name: getattr(batch, a.name, None) if by_name else None for a in others}
    if missing := [a.name for a in others if found[a.name] is None and a.default is a.empty]:
        raise TypeError(
            f"gnn takes {missing[0]}, which a batch does not give. Let it take the batched graph "
            "alone, and read the features from that."
        )
    named = {name: value for name, value in found.items() if value is not None}
    if not by_name:
        return gnn(batch)
    feat = getattr(batch, first.name if hasattr(batch, first.name) else "x")
    return gnn(feat, named.pop(others[0].name), **named)


def _library_of(graph: Any) -> Any:
    if (library := library_of(graph)) is None:
        raise TypeError(f"graphs must hold DGL graphs or PyG Data, not {type(graph).__name__}.")
    return library
