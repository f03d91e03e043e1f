"""DGL's ``DataLoader`` in the form that ``Laplace.fit`` reads."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.targets import as_targets
from dgl_bayes_gsl.data import Batch, adapter, as_data


class LabelledLoader:
    """Pairs the blocks of a ``dgl.dataloading.DataLoader`` with their labels.

    ``Laplace.fit`` wants ``(inputs, targets)`` and counts samples by ``len(loader.dataset)``,
    where DGL's loader yields three things and counts batches. The loader keeps its sampler and
    workers. ``drop_last`` and ``use_ddp`` are refused and, on an int32 graph, so is the fused
    sampler, which makes wrong blocks in DGL 1.1.3.

    Example:
        >>> import dgl
        >>> import torch
        >>> from dgl_bayes_gsl.curvature import LabelledLoader
        >>> sampler, labels = dgl.dataloading.NeighborSampler([3]), torch.arange(20) % 2
        >>> loader = dgl.dataloading.DataLoader(dgl.rand_graph(20, 60), torch.arange(8), sampler)
        >>> len(LabelledLoader(loader, labels).dataset)
        8

    Args:
        loader: Over the graph of the ``NodeModel`` to be fitted, with a block sampler.
        labels: One class, or one row of regression targets, for every node of the graph.
    """

    def __init__(self, loader: Any, labels: Any) -> None:
        adapter("dgl_blocks").check_loader(loader)
        self.dataset = torch.as_tensor(loader.indices)
        self._loader, self._labels = loader, as_data(labels, "labels")
        self._graph = adapter("dgl_graph").unrestricted(loader.graph)
        if len(self._labels) != loader.graph.num_nodes():
            raise ValueError(
                f"labels has {len(self._labels)} rows for {loader.graph.num_nodes()} nodes. "
                "Pass the labels of all nodes; only the loader's are read."
            )
        if len(self.dataset.unique()) != len(self.dataset):
            raise ValueError("The loader's node ids repeat, which DGL's samplers do not allow.")

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Batch, Tensor]]:
        loader, with_degrees = self._loader, adapter("dgl_blocks").with_whole_degrees
        for _, ids, blocks in loader:
            rows = torch.arange(len(ids), device=ids.device)
            batch = Batch(with_degrees(blocks, self._graph, loader.graph_sampler), rows)
            targets = self._labels[ids.to(self._labels.device)]
            yield batch, targets if targets.is_floating_point() else as_targets(targets, True)
