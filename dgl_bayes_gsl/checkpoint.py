"""The file from which an interrupted fit goes on."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgl_bayes_gsl import saving
from dgl_bayes_gsl.distributed import mean_over_processes, rank_and_size, summed
from dgl_bayes_gsl.graph.inputs import check_count


class Checkpoint:
    """One fit's checkpoint file. Make it before changing the model, since it may refuse the file.

    Args:
        path: The file. If it exists, the fit goes on from it.
        every: The epochs between writes.
        learner: The name of the learner.
        depends_on: The data and options that decide the fit, by the names that users know. Each
            is a tensor, a number, a string, None, a function or class, or a tuple, list or dict of
            those. Functions and classes are compared by name, and modules by their repr.
        distributed: Whether each process keeps a file of its own, beside ``path``.
    """

    def __init__(
        self,
        path: saving.FilePath,
        every: int,
        learner: str,
        depends_on: Mapping[str, Any],
        distributed: bool = False,
    ) -> None:
        check_count("checkpoint_every", every)
        self.path, self.every = saving.writable(path), every
        if distributed:
            rank, size = rank_and_size()
            self.path = self.path.with_name(f"{self.path.name}.{rank}-of-{size}")
        self._kind = f"{learner} checkpoint"
        self._digests = {name: digest(value) for name, value in depends_on.items()}
        #: What the file held at the start, if there was one.
        self.found: dict[str, Any] | None = None
        if self.path.exists():
            digests, self.found = saving.read(self.path, self._kind)
            names = digests | self._digests
            if other := [name for name in names if digests.get(name) != self._digests.get(name)]:
                raise ValueError(
                    f"checkpoint {self.path} belongs to a fit with other {', '.join(other)}. "
                    "Repeat that call to resume it, or delete the file or pass another path."
                )

    def write(self, state: Mapping[str, Any]) -> None:
        saving.write(self.path, self._kind, self._digests, state)


def check_same_epoch(checkpoint: Checkpoint | None, device: torch.device) -> None:
    """Refuse, on every process at once, checkpoints from which they would not go on together."""
    found = None if checkpoint is None else checkpoint.found
    done = torch.tensor(0 if found is None else len(found["history"]), device=device)
    if summed((done != mean_over_processes(done)).long()):
        raise ValueError("The processes' checkpoints are of different epochs. Delete them all.")


def digest(value: Any) -> str:
    """A short text that differs whenever the content of ``value`` does."""
    if isinstance(value, np.generic | Tensor) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Tensor) and value.is_sparse_csr:
        value = value.crow_indices(), value.col_indices(), value.values(), value.shape
    if isinstance(value, Tensor):
        raw = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return f"{value.dtype}{tuple(value.shape)} {hashlib.sha256(raw.data).hexdigest()}"
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return hashlib.sha256(repr([digest(item) for item in value]).encode()).hexdigest()
    if isinstance(value, int | float):
        return repr(float(value))
    if value is None or isinstance(value, str):
        return repr(value)
    if isinstance(value, nn.Module):
        return digest(
            [re.sub(r" at 0x\w+", "", repr(value)), [p.shape for p in value.parameters()]]
        )
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    raise TypeError(f"A checkpoint cannot tell one {type(value).__name__} from another.")
