"""The default prior on the weights of a user's network, whose features come at any scale."""

import torch
from torch import Tensor

from dgl_bayes_gsl.curvature.autograd_graph import Node, inputs_first
from dgl_bayes_gsl.curvature.node_model import NodeModel, eval_mode
from dgl_bayes_gsl.ops.sparse import row_lengths
from dgl_bayes_gsl.randomness import seeded

# The default prior suits features this far from their mean, as words that add up to 1 a row are.
_USUAL_SPREAD = 1 / 6
# Beside the mean loss, a stronger weight decay would flatten a network that has few labels, or
# that normalises its input itself.
_MAX_DECAY = 0.02
_PRODUCTS = "MmBackward", "AddmmBackward", "BmmBackward", "SparseProduct"


def scaled_precision(usual: float, nodes: NodeModel, ids: Tensor) -> float:
    """The prior precision that holds the outputs at the labelled ``ids`` as firmly as usual.

    If the features are c times as large, each of L layers in a row gives the same outputs with
    weights that are c^(1/L) times as small. An unchanged prior would let them memorise the labels,
    and the evidence could then no longer tell good edges from bad ones.
    """
    feat = nodes.feat
    if feat.is_sparse_csr:
        sums = feat.col_indices().bincount(feat.values(), feat.shape[1])
        variance = row_lengths(feat).square().mean() - (sums / len(feat)).square().sum()
    else:
        variance = feat.var(dim=0, correction=0).sum()
    ratio = float(variance.clamp(min=0).sqrt()) / _USUAL_SPREAD
    scaled = usual * ratio ** (2 / max(_n_layers(nodes, ids), 2))
    return max(usual, min(scaled, _MAX_DECAY * len(ids)))


def _n_layers(nodes: NodeModel, ids: Tensor) -> int:
    """The most matrix products in a row between the features and the outputs."""
    with torch.enable_grad(), eval_mode(nodes), seeded(0, lends=True):
        last = nodes(ids[:1]).grad_fn
    counts: dict[Node | None, int] = {None: 0}
    for node in inputs_first(last):
        before = max((counts[earlier] for earlier, _ in node.next_functions), default=0)
        counts[node] = before + node.name().startswith(_PRODUCTS)
    return counts[last]
