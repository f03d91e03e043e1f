"""The edges that a structure learner may switch on."""

from typing import Any

import torch
from torch import Tensor

from dgl_bayes_gsl.data import Graph, Inputs, list_edges
from dgl_bayes_gsl.data.adapters import check_rows
from dgl_bayes_gsl.structure.options import Options
from dgl_bayes_gsl.training.options import is_code

MAX_NODES_FOR_EVERY_PAIR = 4000


def resolved(choice: Any, given: Inputs) -> Graph | int | str:
    """``choice`` for this input, refused at once if it does not suit it."""
    n_nodes = given.graph.n_nodes
    if not isinstance(choice, int | str):
        name = "What candidates returned" if is_code(choice) else "candidates"
        graph = choice(given.graph.origin, given.feat) if is_code(choice) else choice
        check_rows(graph, given.graph.origin, name)
        return list_edges(graph, n_nodes, name=name)
    if choice == "all" and n_nodes > MAX_NODES_FOR_EVERY_PAIR:
        raise ValueError(
            f'candidates="all" would learn {n_nodes * (n_nodes - 1):,} edges, and is limited '
            f"to {MAX_NODES_FOR_EVERY_PAIR:,} nodes. Pass a number of nearest neighbours."
        )
    return choice


def with_candidates(
    start: Graph, feat: Tensor, choice: Graph | int | str, options: Options
) -> Graph:
    """``start``, and the further edges in the ``resolved`` choice with weight 0.

    No further edge joins two parts of a batch.
    """
    from dgl_bayes_gsl.data.neighbours import nearest_neighbours  # scikit-learn is slow to import.

    if isinstance(choice, Graph):
        src, dst = choice.src.to(start.src), choice.dst.to(start.src)
    elif isinstance(choice, str):
        nodes = torch.arange(start.n_nodes, device=feat.device)
        src, dst = torch.cartesian_prod(nodes, nodes).T
    else:
        src, dst = nearest_neighbours(feat, choice, options.metric, start.parts)
    is_inside = start.part_of(src) == start.part_of(dst)
    return start.plus(src[is_inside], dst[is_inside], 0).merged(options.symmetric)
