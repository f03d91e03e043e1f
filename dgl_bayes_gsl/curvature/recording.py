"""Run a model so that what autograd records is all of its function."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dgl_bayes_gsl.curvature.autograd_graph import Node, function_of, inputs_first
from dgl_bayes_gsl.randomness import bookmark

_NUDGE = 0.01
# Outputs that differ by more than this many roundings depend on what was nudged.
_ROUNDINGS = 100


def record(
    run: Callable[[], Tensor], model: nn.Module, parameters: Sequence[Tensor]
) -> tuple[Tensor, str | None]:
    """The outputs of ``run``, which calls ``model``, with their autograd graph.

    Beside them is a complaint, if they depend on ``parameters`` in a way that autograd misses.
    """
    devices = list({p.device for p in parameters if p.is_cuda})
    rewound, states = bookmark(), [torch.cuda.get_rng_state(device) for device in devices]

    def watched(nudged: Collection[int] = ()) -> tuple[Tensor, dict[int, Tensor]]:
        with torch.enable_grad(), _Watch(parameters, nudged) as watch:
            return run(), watch.unrecorded

    def repeated(nudged: Collection[int] = ()) -> Tensor:
        for device, state in zip(devices, states, strict=True):
            torch.cuda.set_rng_state(state, device)
        with rewound():
            return watched(nudged)[0]

    outputs, unrecorded = watched()
    if getattr(outputs, "grad_fn", None) is None or not all(p.requires_grad for p in parameters):
        return outputs, None
    nodes = list(inputs_first(outputs.grad_fn))
    # A Function's forward step is never recorded, but its backward step answers for its inputs.
    inputs = _leaves(n for f in filter(function_of, nodes) for n, _ in f.next_functions)
    suspects = {use: p for use, p in unrecorded.items() if id(p) not in inputs}
    # Compiled code may read these without a call that could be watched.
    accounted = _leaves(nodes) | set(map(id, suspects.values()))
    unreached = [p for p in parameters if id(p) not in accounted and not nn.parameter.is_lazy(p)]
    if not (suspects or unreached):
        return outputs, None

    def differs(other: Tensor) -> bool:
        rounding = _ROUNDINGS * torch.finfo(outputs.dtype).eps * outputs.detach().abs()
        return other.numel() > 0 and bool((other - outputs).abs().max() > rounding.max())

    hidden: list[Tensor] = []
    with _keeping_statistics(model):
        if suspects and differs(repeated(suspects)):
            hidden = list(suspects.values())
        elif unreached:
            with _nudging(unreached):
                hidden = unreached if differs(repeated()) else []
        again = repeated()  # Whatever the model keeps from its last call must not be nudged.
    # A model with a random generator of its own differs whatever is nudged.
    if not hidden or (hidden is unreached and differs(again)):
        return again, None
    ids = set(map(id, hidden))
    names = ", ".join(name for name, p in model.named_parameters() if id(p) in ids)
    return again, (
        f"The model uses {names} where autograd does not see it, as under torch.no_grad(), "
        "after .detach() or in a reentrant checkpoint, so curvature would be missing. Use them "
        "plainly, checkpoint with use_reentrant=False, or freeze them by requires_grad_(False)."
    )


def _leaves(nodes: Iterable[Node]) -> set[int]:
    """The ids of the tensors whose gradients end at any of these nodes."""
    return {id(node.variable) for node in nodes if hasattr(node, "variable")}


def _nudged(parameter: Tensor, seed: int) -> Tensor:
    noise = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(seed))
    return parameter.detach() + _NUDGE * noise.to(parameter)


@contextmanager
def _nudging(parameters: Sequence[Tensor]) -> Iterator[None]:
    values = [parameter.data for parameter in parameters]
    try:
        for seed, parameter in enumerate(parameters):
            parameter.data = _nudged(parameter, seed)
        yield
    finally:
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data = value


@contextmanager
def _keeping_statistics(model: nn.Module) -> Iterator[None]:
    """BatchNorm must not learn from a forward pass that is only a check."""
    norms = (m for m in model.modules() if m.training and hasattr(m, "track_running_stats"))
    kept = [(buffer, buffer.clone()) for norm in norms for buffer in norm.buffers()]
    try:
        yield
    finally:
        for buffer, value in kept:
            buffer.data.copy_(value)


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
        # That is the last that torch sees of a tensor on its way into one of DGL's kernels.
        is_handed_over = func is Tensor.contiguous and not torch.is_grad_enabled()
        if uses and (is_handed_over or self._is_unrecorded(result)):
            self.unrecorded |= uses
        return result

    def _use(self, value: Any, uses: dict[int, Tensor]) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._use(part, uses) for part in value)
        if id(value) not in self._ids:
            return value
        self._n_uses += 1
        uses[self._n_uses] = value
        return _nudged(value, self._n_uses) if self._n_uses in self._nudged else value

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
