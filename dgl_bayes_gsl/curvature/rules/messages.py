"""DGL's message passing: ``update_all`` with ``copy_u`` or ``u_mul_e``, summed or averaged."""

import torch

from dgl_bayes_gsl.curvature.operation import NoFastRule, Operation


def aggregate(op: Operation) -> None:
    graph, message, reduction, _, _, dtype, device, _ = op.node.backward_cache
    if reduction != "sum" or message not in ("copy_lhs", "mul") or not op.varies(0):
        raise NoFastRule
    src, dst, ids = graph.edges(0)
    weight = torch.ones(len(ids), dtype=dtype, device=device)
    if message == "mul":
        weight = op.node.saved_tensors[1]
        if weight.shape[1:].numel() != 1:
            raise NoFastRule
        weight = weight.flatten().index_select(0, ids)
    op.pass_along_edges(0, src, dst, weight)


def weighted_sum(op: Operation) -> None:
    _, weight, src, dst = op.node.saved_tensors
    op.pass_along_edges(0, src, dst, weight)
