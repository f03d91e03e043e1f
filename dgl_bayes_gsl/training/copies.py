"""A copy of a network with its weights drawn anew, so that it has seen no label."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.trial import copied
from dgl_bayes_gsl.ops.noise import seeded

Module = TypeVar("Module", bound=nn.Module)


@torch.no_grad()
def untrained(module: Module, trained: Iterable[Tensor]) -> Module:
    """Return a copy in which the ``trained`` parameters are initialised again, unless frozen.

    Layers do that by ``reset_parameters``. A matrix that none resets gets Glorot's initialisation.
    """
    twin, chosen = copied(module), {id(p) for p in trained if p.requires_grad}
    originals = dict(zip(twin.parameters(), module.parameters(), strict=True))
    # Inner layers come first, since an outer one may initialise them in its own way.
    for layer in reversed(list(twin.modules())):
        is_trained = any(id(originals.get(p)) in chosen for p in layer.parameters())
        if is_trained and hasattr(layer, "reset_parameters"):
            with suppress(TypeError):  # It needs arguments.
                layer.reset_parameters()  # type: ignore[operator]
    for new, old in originals.items():
        if id(old) not in chosen:
            new.copy_(old)
        elif sum(size > 1 for size in new.shape) > 1 and new.equal(old):
            nn.init.xavier_uniform_(new)
    return twin


@contextmanager
def own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from ``seed``, on a GPU too, and leave the user's generators as they were."""
    gpus = [device] if device.type == "cuda" else []
    with seeded(seed), torch.random.fork_rng(gpus):
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
