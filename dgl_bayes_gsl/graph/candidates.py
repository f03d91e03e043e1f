"""The edges that a structure learner may switch on."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.graph.edges import Edges, check_graph, merge_edges
from dgl_bayes_gsl.graph.neighbours import nearest_neighbours

MAX_NODES_FOR_EVERY_PAIR = 4000

CandidateChoice: TypeAlias = int | Literal["all"] | dgl.DGLGraph
CandidateFunction: TypeAlias = Callable[[dgl.DGLGraph | None, Tensor], dgl.DGLGraph]


def resolved(
    choice: CandidateChoice | CandidateFunction, graph: dgl.DGLGraph | None, feat: Tensor
) -> CandidateChoice:
    """``choice`` for this input, refused at once if it does not suit it."""
    n_nodes = len(feat)
    if callable(choice):
        choice = choice(graph, feat)
        check_graph(choice, n_nodes, "What candidates returned")
    elif isinstance(choice, dgl.DGLGraph):
        check_graph(choice, n_nodes, "candidates")
    elif choice == "all" and n_nodes > MAX_NODES_FOR_EVERY_PAIR:
        raise ValueError(
            f'candidates="all" would learn {n_nodes * (n_nodes - 1):,} edges, and is limited '
            f"to {MAX_NODES_FOR_EVERY_PAIR:,} nodes. Pass a number of nearest neighbours."
        )
    return choice


def candidate_edges(
    start: Edges,
    feat: Tensor,
    choice: CandidateChoice,
    symmetric: bool,
    metric: str,
    parts: Tensor | None = None,
) -> Edges:
    """The starting edges with their weights, and the further ones in ``choice`` with weight 0.

    ``choice`` is ``resolved``. No further edge joins two ``parts``, the sizes of runs of nodes.
    """
    if isinstance(choice, dgl.DGLGraph):
        src, dst = (ends.to(start.src) for ends in choice.edges())
    elif isinstance(choice, str):
        nodes = torch.arange(start.n_nodes, device=feat.device)
        src, dst = torch.cartesian_prod(nodes, nodes).T
    else:
        src, dst, _, _ = nearest_neighbours(feat, choice, False, metric, parts)
    if parts is not None:
        part = torch.repeat_interleave(parts.to(src))
        is_inside = part[src] == part[dst]
        src, dst = src[is_inside], dst[is_inside]
    return merge_edges(
        torch.cat([start.src, src]),
        torch.cat([start.dst, dst]),
        torch.cat([start.weight, start.weight.new_zeros(len(src))]),
        start.n_nodes,
        symmetric,
    )
