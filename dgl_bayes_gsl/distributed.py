"""What several processes under ``torch.distributed`` need to agree on one result.

Without a process group every function acts as it would in a group of one. In a group, all but
``own_share`` must be called by every process, in the same order.
"""

from collections.abc import Iterable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

__all__ = ["average_gradients", "broadcast_parameters", "own_share", "rank_and_size", "summed"]


def rank_and_size() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def own_share(items: Tensor) -> Tensor:
    """This process's rows of ``items``. Nothing is padded, so a share may be empty."""
    rank, size = rank_and_size()
    return items[rank::size]


def summed(tensor: Tensor) -> Tensor:
    """The sum of ``tensor`` over the processes, detached."""
    total = tensor.detach().clone(memory_format=torch.contiguous_format)
    if rank_and_size()[1] > 1:
        dist.all_reduce(total)
    return total


def mean_over_processes(tensor: Tensor) -> Tensor:
    return summed(tensor) / rank_and_size()[1]


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each ``.grad`` by its mean over the processes, as DistributedDataParallel does.

    A missing gradient counts as zero, and stays missing only if no process has one.
    """
    size, trained = rank_and_size()[1], [p for p in parameters if p.requires_grad]
    if size == 1 or not trained:
        return
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in trained]
    present = trained[0].new_tensor([p.grad is not None for p in trained])
    flat = summed(torch.cat([*(gradient.flatten() for gradient in gradients), present])) / size
    *means, present = flat.split([*(p.numel() for p in trained), len(trained)])
    for parameter, mean, is_present in zip(trained, means, present.tolist(), strict=True):
        if is_present:
            parameter.grad = mean.view_as(parameter).to(parameter)


@torch.no_grad()
def broadcast_parameters(module: nn.Module) -> None:
    """Give every process the parameters and the persistent buffers of rank 0."""
    if rank_and_size()[1] == 1:
        return
    # A learner's recipe is a copy, of its own length, so it has to be loaded.
    recipes = [{k: v.cpu() for k, v in module.state_dict().items() if k.split(".")[-1] == "recipe"}]
    if recipes[0]:
        dist.broadcast_object_list(recipes, 0)
        module.load_state_dict(recipes[0], strict=False)
        _resize_as_rank_0(module)
    for tensor in module.state_dict().values():
        if isinstance(tensor, Tensor):
            received = tensor.clone(memory_format=torch.contiguous_format)
            dist.broadcast(received, 0)
            tensor.copy_(received)


def _resize_as_rank_0(module: nn.Module) -> None:
    """Some of a learner's buffers have the sizes of the graph that it was fitted on."""
    own = {name: value for name, value in module.state_dict().items() if torch.is_tensor(value)}
    shapes = [{name: tensor.shape for name, tensor in own.items()}]
    dist.broadcast_object_list(shapes, 0)
    blanks = {k: own[k].new_zeros(shape) for k, shape in shapes[0].items() if own[k].shape != shape}
    module.load_state_dict(blanks, strict=False)


def check_disjoint(ids: Tensor, n_nodes: int) -> None:
    """Refuse, on every process at once, a node that two of them hold."""
    held = torch.zeros(n_nodes, dtype=torch.int32, device=ids.device).index_fill(0, ids, 1)
    if n_shared := int((summed(held) > 1).sum()):
        raise ValueError(
            f"{n_shared} labelled nodes are on more than one process and would count twice. DGL's "
            "use_ddp and torch's DistributedSampler pad like that. Split with own_share instead."
        )


def check_same(name: str, tensors: Sequence[Tensor], device: torch.device) -> None:
    """Refuse, on every process at once, tensors whose sizes or norms differ between them."""
    facts = torch.zeros(3, dtype=torch.float64, device=device)
    for tensor in tensors:
        norms = [torch.linalg.vector_norm(tensor.detach().double(), order) for order in (1, 2)]
        facts += facts.new_tensor([tensor.numel(), *norms])
    low, high = facts.clone(), facts.clone()
    if rank_and_size()[1] > 1:
        dist.all_reduce(low, dist.ReduceOp.MIN)
        dist.all_reduce(high, dist.ReduceOp.MAX)
    if low[0] != high[0] or not torch.allclose(low, high, rtol=1e-6, atol=0, equal_nan=True):
        raise ValueError(
            f"The processes disagree on {name}. Each needs the same graph, weights and parameters: "
            "start with broadcast_parameters, and average the gradients before every step."
        )
