"""Run a model so that what autograd records is all of its function."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dgl_bayes_gsl.curvature.autograd_graph import function_of, nodes_between

_NUDGE = 0.01
# Outputs that differ by more than this many roundings depend on what was nudged.
_ROUNDINGS = 100


def record(run: Callable[[], Tensor], model: nn.Module, parameters: Sequence[Tensor]) -> Tensor:
    """The outputs of ``run``, which calls ``model``, with their autograd graph.

    Raises:
        ValueError: If they depend on one of ``parameters`` in a way that autograd does not see.
    """
    devices = list({p.device for p in parameters if p.is_cuda})
    states = torch.get_rng_state(), [torch.cuda.get_rng_state(device) for device in devices]

    def watched(nudged: Collection[int] = ()) -> tuple[Tensor, dict[int, Tensor]]:
        torch.set_rng_state(states[0])
        for device, state in zip(devices, states[1], strict=True):
            torch.cuda.set_rng_state(state, device)
        with torch.enable_grad(), _Watch(parameters, nudged) as watch:
            return run(), watch.unrecorded

    outputs, unrecorded = watched()
    if not (unrecorded and all(t.requires_grad for t in (outputs, *parameters))):
        return outputs
    # A Function's forward step is never recorded, but its backward step answers for its inputs.
    functions = filter(function_of, nodes_between(parameters, outputs))
    inputs = {id(getattr(n, "variable", None)) for f in functions for n, _ in f.next_functions}
    suspects = {use: p for use, p in unrecorded.items() if id(p) not in inputs}
    if not suspects:
        return outputs
    change = (watched(suspects)[0] - outputs).detach().abs().max()
    if change > _ROUNDINGS * torch.finfo(outputs.dtype).eps * outputs.detach().abs().max():
        hidden = set(map(id, suspects.values()))
        names = ", ".join(name for name, p in model.named_parameters() if id(p) in hidden)
        raise ValueError(
            f"The model uses {names} where autograd does not see it, as under torch.no_grad(), "
            "after .detach() or in a reentrant checkpoint, so curvature would be missing. Use them "
            "plainly, checkpoint with use_reentrant=False, or freeze them by requires_grad_(False)."
        )
    return watched()[0]  # Whatever the model keeps from its last call must not be nudged.


class _Watch(TorchFunctionMode):
    """Numbers the uses of the parameters, notes the unrecorded ones, and nudges those asked for."""

    def __init__(self, parameters: Sequence[Tensor], nudged: Collection[int]) -> None:
        super().__init__()
        self._ids, self._nudged, self._n_uses = set(map(id, parameters)), nudged, 0
        self.unrecorded: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        uses: dict[int, Tensor] = {}
        named = {name: self._use(value, uses) for name, value in (kwargs or {}).items()}
        form = _form_argument(getattr(func, "__name__", ""))
        args = [value if i == form else self._use(value, uses) for i, value in enumerate(args)]
        result = func(*args, **named)
        if uses and self._is_unrecorded(result):
            self.unrecorded |= uses
        return result

    def _use(self, value: Any, uses: dict[int, Tensor]) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._use(part, uses) for part in value)
        if id(value) not in self._ids:
            return value
        self._n_uses += 1
        uses[self._n_uses] = value
        if self._n_uses not in self._nudged:
            return value
        noise = torch.randn(value.shape, generator=torch.Generator().manual_seed(self._n_uses))
        return value.detach() + _NUDGE * noise.to(value)

    def _is_unrecorded(self, result: Any) -> bool:
        if isinstance(result, list | tuple):
            return len(result) > 0 and self._is_unrecorded(result[0])
        if isinstance(result, Tensor):
            is_new = id(result) not in self._ids
            return is_new and result.is_floating_point() and result.grad_fn is None
        return isinstance(result, float | np.ndarray)


def _form_argument(function: str) -> int | None:
    """The argument of which a function reads only the shape, dtype or device, if there is one."""
    if function == "to" or function.endswith("_as"):
        return 1
    return 0 if function.startswith("new_") or function.endswith("_like") else None
