"""The loop behind ``DepthGNN.fit``."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

Record = dict[str, float]

# The last share of the epochs, over which the learning rate falls to 0.
_COOL_DOWN = 0.3
# How many standard errors of validation accuracy an epoch may lie below the best and still be kept.
_TOLERANCE = 0.5


def train(
    module: nn.Module,
    loss: Callable[[], Tensor],
    measure: Callable[[], Record],
    *,
    epochs: int,
    lr: float,
    n_validation: int,
    progress: bool,
    callback: Callable[[Record], None] | None,
) -> list[Record]:
    """Minimise ``loss`` by Adam. Even on an error, ``module`` ends in eval mode at the kept epoch.

    The kept epoch is the last, or with validation labels the last that is about as accurate as the
    best. The very best is often an early fluke, from before the sticks have settled.
    """
    optimiser = torch.optim.Adam(module.parameters(), lr)
    kept, kept_epoch, threshold = _snapshot(module), 0, -math.inf
    history: list[Record] = []
    try:
        with tqdm(range(1, epochs + 1), "DepthGNN", disable=not progress) as bar:
            for epoch in bar:
                remaining = (epochs + 1 - epoch) / epochs
                optimiser.param_groups[0]["lr"] = lr * min(1, remaining / _COOL_DOWN)
                value = _step(module, loss, optimiser, epoch)
                with torch.no_grad():
                    record = {"epoch": epoch, "loss": value, **measure()}
                history.append(record)

                accuracy = record["val_accuracy"] if n_validation else 0.0
                error = math.sqrt(accuracy * (1 - accuracy) / max(n_validation, 1))
                threshold = max(threshold, accuracy - _TOLERANCE * error)
                if accuracy >= threshold:
                    kept, kept_epoch = _snapshot(module), epoch
                if callback is not None:
                    callback(record)
                bar.set_postfix(loss=value, kept=kept_epoch, refresh=False)
    finally:
        module.load_state_dict(kept)
        module.zero_grad()
        module.eval()
    for record in history:
        record["kept"] = record["epoch"] == kept_epoch
    return history


def _snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in module.state_dict().items()}


@torch.enable_grad()
def _step(
    module: nn.Module, loss: Callable[[], Tensor], optimiser: torch.optim.Optimizer, epoch: int
) -> float:
    module.train()
    optimiser.zero_grad()
    value = loss()
    value.backward()
    grads = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
    if not sum((grad.sum() for grad in grads), value.detach()).isfinite():
        raise FloatingPointError(
            f"The loss or its gradient is not finite at epoch {epoch}. Lower lr."
        )
    optimiser.step()
    module.eval()
    return value.item()
