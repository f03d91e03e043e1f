"""What exact curvature will cost, known before any of it is computed."""

from typing import Any

from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor, check_count
from dgl_bayes_gsl.data import as_ids, list_edges
from dgl_bayes_gsl.data.targets import is_mask

STRUCTURES = ["diag", "kron", "full"]
MAX_PARAMETERS_FOR_FULL = 20_000


def check_full_fits(n_parameters: int, element_size: int) -> None:
    """Refuse a full Hessian that is too large to hold and factorise."""
    if n_parameters > MAX_PARAMETERS_FOR_FULL:
        raise ValueError(
            f'hessian_structure="full" is limited to {MAX_PARAMETERS_FOR_FULL:,} parameters. These '
            f"{n_parameters:,} would take {n_parameters**2 * element_size / 2**30:,.1f} GiB a "
            'copy. Use "kron" or "diag", a subnetwork, or freeze some layers.'
        )


def count_pairs(graph: Any, ids: Tensor, n_hops: int) -> int:
    """An upper bound on the (node in ``ids``, node within ``n_hops`` of it) pairs.

    Exact curvature takes time in proportion to them. ``n_hops`` is the number of aggregations
    after the first non-linearity, which for a GCN is one less than its layers. The bound counts
    walks, at most N for a node, in one pass over the edges a hop.
    """
    check_count("n_hops", n_hops, 0)
    ids = as_tensor(ids, "ids")
    named = ids.numel() if is_mask(ids, ids.numel()) or not ids.any() else int(ids.max()) + 1
    edges = list_edges(graph, None, at_least=named)
    edges, n_nodes = edges.where(edges.src != edges.dst), edges.n_nodes
    walks = own = edges.src.new_ones(n_nodes)
    for _ in range(n_hops):
        walks = own.index_add(0, edges.dst, walks.index_select(0, edges.src)).clamp(max=n_nodes)
    return int(walks[as_ids(ids, n_nodes).to(walks.device)].sum())
