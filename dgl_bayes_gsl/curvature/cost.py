"""What exact curvature will cost, known before any of it is computed."""

import dgl
import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.arguments import as_ids
from dgl_bayes_gsl.graph.inputs import check_count

MAX_PARAMETERS_FOR_FULL = 20_000


def check_full_fits(n_parameters: int, element_size: int) -> None:
    """Refuse a full Hessian that is too large to hold and factorise."""
    if n_parameters > MAX_PARAMETERS_FOR_FULL:
        raise ValueError(
            f'hessian_structure="full" is limited to {MAX_PARAMETERS_FOR_FULL:,} parameters. These '
            f"{n_parameters:,} would take {n_parameters**2 * element_size / 2**30:,.1f} GiB a "
            'copy. Use "kron" or "diag", a subnetwork, or freeze some layers.'
        )


def count_pairs(graph: dgl.DGLGraph, ids: Tensor, n_hops: int) -> int:
    """An upper bound on the (node in ``ids``, node within ``n_hops`` of it) pairs.

    Exact curvature takes time in proportion to them. ``n_hops`` is the number of aggregations
    after the first non-linearity, which for a GCN is one less than its layers. The bound counts
    walks, at most N for a node, in one pass over the edges a hop.
    """
    check_count("n_hops", n_hops, 0)
    n_nodes = graph.num_nodes()
    src, dst = graph.edges()
    distinct = src != dst
    src, dst = src[distinct], dst[distinct]
    walks = own = torch.ones(n_nodes, dtype=torch.long, device=graph.device)
    for _ in range(n_hops):
        walks = own.index_add(0, dst, walks.index_select(0, src)).clamp(max=n_nodes)
    return int(walks[as_ids(ids, n_nodes).to(graph.device)].sum())
