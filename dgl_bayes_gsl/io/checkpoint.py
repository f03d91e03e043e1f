"""The file from which an interrupted fit goes on."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgl_bayes_gsl.distributed import mean_over_processes, rank_and_size, summed
from dgl_bayes_gsl.io import archive, damage, migrations, recipe


class Call(NamedTuple):
    """What decides a fit, by the names that users know.

    Attributes:
        arguments: Options and settings, as plain values.
        chosen: The names of those that were not left at their defaults.
        data: Tensors, or tuples of them.
    """

    arguments: dict[str, Any]
    chosen: list[str]
    data: dict[str, Any]


class Checkpoint:
    """One fit's checkpoint file. Make it before changing the model, since it may refuse the file.

    Args:
        path: The file. If it exists, the fit goes on from it.
        every: The epochs between writes.
        learner: The name of the learner.
        call: This fit. A file of the same call is accepted even if defaults have changed since.
            If it is ``distributed``, each process keeps a file of its own, beside ``path``.
    """

    def __init__(self, path: archive.FilePath, every: int, learner: str, call: Call) -> None:
        self.path, self._kind = _file(path, learner, call.arguments.get("distributed", False))
        self.every = every
        self._call = call._replace(data={name: digest(data) for name, data in call.data.items()})
        #: What the file held at the start, if there was one, and the defaults that its fit took.
        self.found: dict[str, Any] | None = None
        self.arguments = call.arguments
        if self.path.exists():
            contents = archive.read(self.path, self._kind)
            with damage.refusing(self.path):
                options, self.found = migrations.checkpoint(
                    learner, contents, call, self._call.data
                )
                self._check_same(earlier := Call(**options))
            self.arguments = {k: v for k, v in earlier.arguments.items() if k not in earlier.chosen}

    def write(self, state: Mapping[str, Any]) -> None:
        archive.write(self.path, self._kind, self._call._asdict(), state)

    def _check_same(self, earlier: Call) -> None:
        arguments, chosen, data = self._call
        # Calibration follows the last write, so it may differ.
        names = dict.fromkeys(name for name in chosen + earlier.chosen if name != "calibrate")
        other = [name for name in names if earlier.arguments.get(name) != arguments.get(name)]
        if other := other + [name for name in data if earlier.data.get(name) != data[name]]:
            raise damage.Refusal(
                f"checkpoint {self.path} belongs to a fit with other {', '.join(other)}. "
                "Repeat that call to resume it, or delete the file or pass another path."
            )


def recipe_in(path: archive.FilePath, learner: str, distributed: bool) -> dict[str, Any] | None:
    """The defaults and constants of a checkpoint's model, or None if there is no such file yet."""
    path, kind = _file(path, learner, distributed)
    if not path.exists():
        return None
    format, _, state = archive.read(path, kind)
    with damage.refusing(path):
        return {} if format == 1 else dict(recipe.from_tensor(state["module"]["recipe"]))


def is_there(path: archive.FilePath | None, learner: str, distributed: bool) -> bool:
    """Whether a fit with this ``checkpoint`` would go on from a file."""
    return path is not None and _file(path, learner, distributed)[0].exists()


def _file(path: archive.FilePath, learner: str, distributed: bool) -> tuple[Path, str]:
    """This process's file, and its kind."""
    path = archive.writable(path)
    if distributed:
        rank, size = rank_and_size()
        path = path.with_name(f"{path.name}.{rank}-of-{size}")
    return path, f"{learner} checkpoint"


def check_same_epoch(checkpoint: Checkpoint | None, device: torch.device) -> None:
    """Refuse, on every process at once, checkpoints from which they would not go on together."""
    found = None if checkpoint is None else checkpoint.found
    done = torch.tensor(0 if found is None else len(found["history"]), device=device)
    if summed((done != mean_over_processes(done)).long()):
        raise ValueError("The processes' checkpoints are of different epochs. Delete them all.")


def digest(value: Any) -> str:
    """The SHA-256 of the numbers in a tensor, or in nested sequences of tensors and Nones."""
    if not isinstance(value, Tensor):
        return hashlib.sha256(" ".join(map(digest, value or [])).encode()).hexdigest()
    if value.is_sparse_csr:
        parts = value.crow_indices(), value.col_indices(), value.values()
        return digest([*parts, torch.tensor(value.shape)])
    result = hashlib.sha256(torch.tensor([value.element_size(), *value.shape]).numpy().data)
    flat = value.detach().cpu().contiguous().flatten()
    # One entry or none counts as contiguous at any stride, which ``view`` refuses.
    result.update(flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data)
    return result.hexdigest()
