"""The edges that a structure learner may switch on."""

from typing import Literal, TypeAlias

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.edges import Edges, check_graph, merge_edges
from dgl_bayes_gsl.graph.neighbours import nearest_neighbours

MAX_NODES_FOR_EVERY_PAIR = 4000

CandidateChoice: TypeAlias = int | Literal["all"] | dgl.DGLGraph


def candidate_edges(
    start: Edges, feat: Tensor, choice: CandidateChoice, symmetric: bool, metric: str
) -> Edges:
    """The starting edges with their weights, and the further ones in ``choice`` with weight 0."""
    n_nodes = start.n_nodes
    if isinstance(choice, dgl.DGLGraph):
        check_graph(choice, n_nodes, "candidates")
        src, dst = (ends.to(start.src) for ends in choice.edges())
    elif choice == "all":
        if n_nodes > MAX_NODES_FOR_EVERY_PAIR:
            raise ValueError(
                f'candidates="all" would learn {n_nodes * (n_nodes - 1):,} edges, and is limited '
                f"to {MAX_NODES_FOR_EVERY_PAIR:,} nodes. Pass a number of nearest neighbours."
            )
        nodes = torch.arange(n_nodes, device=feat.device)
        src, dst = nodes.repeat_interleave(n_nodes), nodes.repeat(n_nodes)
    else:
        src, dst, _, _ = nearest_neighbours(feat, choice, symmetric, metric)
    return merge_edges(
        torch.cat([start.src, src]),
        torch.cat([start.dst, dst]),
        torch.cat([start.weight, start.weight.new_zeros(len(src))]),
        n_nodes,
        symmetric,
    )
