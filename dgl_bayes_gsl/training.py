"""The training loop of both learners."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from dgl_bayes_gsl.checkpoint import Checkpoint
from dgl_bayes_gsl.distributed import average_gradients, mean_over_processes

Record = dict[str, float]


class Run(ABC):
    """What a learner does in one fit. Epochs count from 1."""

    @abstractmethod
    def epoch(self, epoch: int) -> Record:
        """Take any number of steps, and return the figures of the result, ``loss`` among them."""

    def keeps(self, record: Record) -> bool:
        """Whether to end in this epoch's state, unless a later one is kept. Asked once an epoch."""
        return True

    def after_epoch(self, epoch: int) -> None:
        """Work that follows the callback, and is no part of this epoch's kept state."""
        return

    def shown(self, record: Record) -> Record:
        """The figures to update on the progress bar."""
        return {"loss": record["loss"]}

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What a resumed fit needs beside the module: optimisers, the best merit and so on."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up a ``state_dict``, whose tensors are on the CPU. The module is restored first."""


class _Kept(NamedTuple):
    epoch: int
    state: dict[str, Any]


def cool_down(epoch: int, epochs: int) -> float:
    """The factor on a learning rate that falls to 0 over the last 30 % of the epochs."""
    return min(1, (epochs + 1 - epoch) / epochs / 0.3)


def descend(
    optimiser: torch.optim.Optimizer,
    loss: Tensor,
    distributed: bool = False,
    *,
    prune: bool = False,
) -> float:
    """Take one step down ``loss`` and return its value, unless it or its gradient is not finite.

    If ``distributed``, both are the means over the processes, which so step or stop together.
    ``prune`` skips the gradients of other leaves, which reentrant checkpointing does not allow.
    """
    optimiser.zero_grad()
    parameters = [p for group in optimiser.param_groups for p in group["params"] if p.requires_grad]
    loss.backward(inputs=parameters if prune else None)
    if distributed:
        average_gradients(parameters)
        loss = mean_over_processes(loss)
    grads = (parameter.grad for parameter in parameters if parameter.grad is not None)
    if not sum((grad.sum() for grad in grads), loss.detach()).isfinite():
        raise FloatingPointError("The loss or its gradient is not finite. Lower lr.")
    optimiser.step()
    return loss.item()


@torch.enable_grad()
def train(
    module: nn.Module,
    run: Run,
    *,
    name: str,
    epochs: int,
    progress: bool,
    callback: Callable[[Record], None] | None,
    checkpoint: Checkpoint | None = None,
    before: dict[str, Any] | None = None,
) -> list[Record]:
    """Run the epochs, and return their records, each with its ``epoch`` and if it was ``kept``.

    Even on an error or Ctrl-C, ``module`` ends in eval mode at the kept epoch. It is in train mode
    when an epoch starts, and in eval mode for the callback and ``after_epoch``. If no epoch is
    kept, it ends in the state ``before``, by default the present one.
    """
    history: list[Record] = []
    kept = earlier = _snapshot(module, 0) if before is None else _Kept(0, before)
    if checkpoint is not None and checkpoint.found is not None:
        history, kept, earlier = _resume(module, run, checkpoint.found)
    done, shown = len(history), {}
    epoch = done + 1
    try:
        with tqdm(desc=name, total=epochs, initial=done, disable=not progress) as bar:
            for epoch in range(done + 1, epochs + 1):
                module.train()
                record = {"epoch": epoch, **run.epoch(epoch)}
                module.eval()
                if not math.isfinite(record["loss"]):
                    raise FloatingPointError("The loss is not finite. Lower lr.")
                history.append(record)
                if run.keeps(record):
                    kept, earlier = _snapshot(module, epoch), kept
                if callback is not None:
                    callback(record)
                run.after_epoch(epoch)
                if checkpoint is not None and (epoch % checkpoint.every == 0 or epoch == epochs):
                    checkpoint.write(_progress(module, run, history, kept, earlier))
                shown.update(run.shown(record))
                bar.set_postfix({**shown, "kept": kept.epoch}, refresh=False)
                bar.update()
    except FloatingPointError as error:
        # A state is only known to be good once a finite loss has been computed from it.
        if kept.epoch >= len(history):
            kept = earlier
        raise FloatingPointError(
            f"{name} stopped at epoch {epoch} and keeps its state of epoch {kept.epoch}. {error}"
        ) from error
    finally:
        module.load_state_dict(kept.state)
        module.zero_grad()
        module.eval()
    for record in history:
        record["kept"] = record["epoch"] == kept.epoch
    return history


def _snapshot(module: nn.Module, epoch: int) -> _Kept:
    state = module.state_dict()
    for name, value in state.items():
        state[name] = value.clone() if isinstance(value, Tensor) else copy.deepcopy(value)
    return _Kept(epoch, state)


def _progress(
    module: nn.Module, run: Run, history: list[Record], kept: _Kept, earlier: _Kept
) -> dict[str, Any]:
    return {
        "module": module.state_dict(),
        "run": run.state_dict(),
        "history": history,
        "kept": kept,
        "earlier": earlier,
        "rng": torch.get_rng_state(),
        "cuda_rng": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
    }


def _resume(
    module: nn.Module, run: Run, saved: dict[str, Any]
) -> tuple[list[Record], _Kept, _Kept]:
    module.load_state_dict(saved["module"])
    run.load_state_dict(saved["run"])
    torch.set_rng_state(saved["rng"])
    torch.cuda.set_rng_state_all(saved["cuda_rng"][: torch.cuda.device_count()])
    return saved["history"], _Kept(*saved["kept"]), _Kept(*saved["earlier"])
