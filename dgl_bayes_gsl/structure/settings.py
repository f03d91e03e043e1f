"""The settings of one fit: their defaults, their checks, and when things happen."""

from dataclasses import dataclass
from typing import Any

from dgl.dataloading import BlockSampler

from dgl_bayes_gsl.graph.batches import check_batching
from dgl_bayes_gsl.graph.inputs import check_choice, check_count, check_positive, check_range
from dgl_bayes_gsl.training import cool_down

_DEFAULTS: dict[str, dict[str, Any]] = {
    "scored": {
        "epochs": 150,
        "lr": 0.02,
        "consistency": 2.0,
        "steps": 1,
        "edge_lr": 0.2,
        "keep": "last",
        "calibrate": True,
    },
    "binary": {
        "epochs": 200,
        "lr": 0.01,
        "weight_decay": 5e-4,
        "consistency": 0.0,
        "steps": 10,
        "edge_lr": 1.0,
        "edge_momentum": 0.9,
        "edge_decay": 5e-4,
        "keep": "objective",
        "calibrate": False,
    },
}
# A scored fit ends by settling the network on a fixed graph.
_SCORED_CUT_OFF = 0.8
# Its updates are so frequent that measuring at each would slow it down.
_SCORED_MEASURE_EVERY = 10


@dataclass(frozen=True)
class Settings:
    """``LAG.fit`` explains them. Epochs count from 1."""

    is_scored: bool
    epochs: int
    lr: float
    consistency: float
    burn_in: int
    cut_off: int
    update_every: int
    steps: int
    edge_lr: float
    keep: str
    calibrate: bool
    distributed: bool
    weight_decay: float | None = None
    edge_momentum: float = 0.0
    edge_decay: float = 0.0
    sampler: BlockSampler | None = None
    batch_size: int | None = None

    @classmethod
    def of(cls, edges: str, **chosen: Any) -> "Settings":
        """The defaults for this kind of ``edges``, wherever ``chosen`` holds None."""
        is_scored = edges == "scored"
        chosen = {name: value for name, value in chosen.items() if value is not None}
        if is_scored and chosen.keys() & {"edge_momentum", "edge_decay"}:
            raise ValueError('edge_momentum and edge_decay belong to edges="binary".')
        values = _DEFAULTS[edges] | chosen
        epochs = values["epochs"]
        check_count("epochs", epochs)
        # A short fit, as on batches, must still update its graph.
        every = min(3, epochs // 30) if is_scored else min(20, epochs // 10)
        values.setdefault("update_every", max(1, every))
        values.setdefault("burn_in", min(10, epochs // 10))
        values.setdefault("cut_off", round(epochs * (_SCORED_CUT_OFF if is_scored else 1)))
        return cls(is_scored, **values)

    def __post_init__(self) -> None:
        for name in ("update_every", "steps"):
            check_count(name, getattr(self, name))
        for name in ("burn_in", "cut_off"):
            check_count(name, getattr(self, name), low=0)
        for name in ("lr", "edge_lr"):
            check_positive(name, getattr(self, name))
        for name in ("weight_decay", "consistency", "edge_decay"):
            check_range(name, getattr(self, name) or 0, 0)
        check_range("edge_momentum", self.edge_momentum, 0, 1)
        check_choice("keep", self.keep, ["last", "objective", "val_loss"])
        check_batching(self.sampler, self.batch_size, self.distributed)

    def measures(self, epoch: int) -> bool:
        every = _SCORED_MEASURE_EVERY if self.is_scored else self.update_every
        return epoch % every == 0 or epoch == self.epochs

    def updates(self, epoch: int) -> bool:
        # After the last epoch, no training would adapt the network to the new graph.
        in_window = self.burn_in <= epoch <= min(self.cut_off, self.epochs - 1)
        return in_window and epoch % self.update_every == 0

    def lr_at(self, epoch: int) -> float:
        return self.lr * (cool_down(epoch, self.epochs) if self.is_scored else 1)
