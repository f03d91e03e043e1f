"""The epochs of a fit: which state is kept, the progress bar, and the checkpoints."""

import copy
import math
from typing import Any, NamedTuple

import torch
from torch import nn
from tqdm.auto import tqdm

from dgl_bayes_gsl.io import damage, names
from dgl_bayes_gsl.io.checkpoint import Checkpoint
from dgl_bayes_gsl.randomness import lent, stream
from dgl_bayes_gsl.training.fit import Fit, Record
from dgl_bayes_gsl.training.stored import Stored

State = dict[str, Any]


class _Kept(NamedTuple):
    epoch: int
    state: State


def snapshot(module: nn.Module) -> State:
    state = module.state_dict()
    for name, value in state.items():
        state[name] = value.clone() if torch.is_tensor(value) else copy.deepcopy(value)
    return state


class Loop:
    """Trains a learner. It takes any checkpoint's state at once, before a fit is set up."""

    def __init__(self, module: Stored, checkpoint: Checkpoint | None) -> None:
        self._module, self._checkpoint = module, checkpoint
        self._name, self._named = module._name, module._named
        self._found = checkpoint.found if checkpoint else None
        self.is_finished, self.n_done = False, 0
        if checkpoint and (found := self._found) is not None:
            with damage.refusing(checkpoint.path):
                self.is_finished, self.n_done = bool(found["is_finished"]), len(found["history"])
                module.load_state_dict(names.to_paths(found["module"]))

    @torch.enable_grad()
    def run(
        self, fit: Fit, epochs: int, progress: bool, callback: Any, earlier_fit: State | None
    ) -> list[Record]:
        """Return the epochs' records, each with its ``epoch`` and whether it was ``kept``.

        Even on an error or Ctrl-C, the module ends in eval mode at the kept epoch. If there is none
        or the loss diverges, it ends as any ``earlier_fit`` left it. It is in train mode when an
        epoch starts, and in eval mode for the callback and ``after_epoch``.
        """
        module, file = self._module, self._checkpoint
        history: list[Record] = []
        kept = previous = _Kept(0, earlier_fit or snapshot(module))
        if file and self._found:
            with damage.refusing(file.path):
                history, kept, previous = self._resume(fit, self._found)
        epoch, shown = len(history), Record()
        try:
            with tqdm(desc=self._name, total=epochs, initial=epoch, disable=not progress) as bar:
                for epoch in range(len(history) + 1, epochs + 1):
                    module.train()
                    record = {"epoch": epoch, **fit.epoch(epoch)}
                    module.eval()
                    history.append(record)
                    if fit.keeps(record):
                        kept, previous = _Kept(epoch, snapshot(module)), kept
                    if callback is not None:
                        with lent():
                            callback(record)
                    fit.after_epoch(epoch)
                    if file is not None and (epoch % file.every == 0 or epoch == epochs):
                        file.write(self._progress(fit, history, kept, previous, epoch == epochs))
                    shown |= {key: record[key] for key in fit.shown if not math.isnan(record[key])}
                    bar.set_postfix({**shown, "kept": kept.epoch}, refresh=False)
                    bar.update()
        except FloatingPointError as error:
            # A state is only known to be good once a finite loss has been computed from it.
            kept = previous if kept.epoch >= len(history) else kept
            kept = _Kept(0, earlier_fit) if earlier_fit else kept
            state = "earlier fit" if earlier_fit else f"state of epoch {kept.epoch}"
            raise FloatingPointError(
                f"{self._name} stopped at epoch {epoch} and keeps its {state}. {error}"
            ) from error
        finally:
            module.load_state_dict(kept.state)
            module.zero_grad()
            module.eval()
        for record in history:
            record["kept"] = record["epoch"] == kept.epoch
        return history

    def _progress(
        self, fit: Fit, history: list[Record], kept: _Kept, previous: _Kept, is_finished: bool
    ) -> State:
        return {
            "module": self._named(self._module.state_dict()),
            "run": fit.state_dict(),
            "history": history,
            "kept": (kept.epoch, self._named(kept.state)),
            "earlier": (previous.epoch, self._named(previous.state)),
            "is_finished": is_finished,
            "rng": stream().get_state(),
            "cuda_rng": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        }

    def _resume(self, fit: Fit, saved: State) -> tuple[list[Record], _Kept, _Kept]:
        self._module.load_state_dict(names.to_paths(saved["module"]))
        fit.load_state_dict(saved["run"])
        stream().set_state(saved["rng"])
        torch.cuda.set_rng_state_all(saved["cuda_rng"][: torch.cuda.device_count()])
        kept, previous = (_Kept(n, names.to_paths(s)) for n, s in (saved["kept"], saved["earlier"]))
        return saved["history"], kept, previous
