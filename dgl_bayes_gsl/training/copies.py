"""A copy of a network with its weights drawn anew, so that it has seen no label."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.trial import copied
from dgl_bayes_gsl.randomness import generator, seeded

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
            nn.init.xavier_uniform_(new, generator=generator(new))
    return twin


@contextmanager
def own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from ``seed``, on a GPU too, and leave the user's generators as they were."""
    with seeded(seed), ExitStack() as stack:
        if device.type == "cuda":
            of_gpu = torch.cuda.default_generators[device.index]
            stack.callback(of_gpu.set_state, of_gpu.get_state())
            of_gpu.manual_seed(seed)
        yield
