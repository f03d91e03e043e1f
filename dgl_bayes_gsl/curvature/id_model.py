"""What the models of nodes, links and graphs share: each is a function of its samples' ids."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.callers import check_coming_loader, is_run_layer_by_layer
from dgl_bayes_gsl.data.targets import is_mask
from dgl_bayes_gsl.weighing.layers import without_caches

#: One row a sample or, for the heteroscedastic likelihood, the pair of means and variances.
Outputs = Tensor | tuple[Tensor, Tensor]

_REMEDY = 'Pass subset_of_weights="all" and backend=GraphGGN to Laplace.'


class IdModel(nn.Module):
    """Maps ids, which laplace-torch can slice and batch, to one row of outputs each."""

    #: Runs a forward pass in place of ``_outputs``, once the model is extended for BackPACK.
    watcher: Callable[[Any, Any], Any] | None = None

    def forward(self, ids: Any) -> Any:
        """The ``(S, C)`` outputs of these samples. A dict holds their ids as ``"input_ids"``."""
        if isinstance(ids, Mapping):
            if "input_ids" not in ids:
                raise ValueError(f'A batch must hold its ids as "input_ids", not {list(ids)}.')
            ids = ids["input_ids"]
        if is_run_layer_by_layer():
            raise ValueError(
                "This Laplace takes a layer's input rows for samples, which on a graph they are "
                f"not. {_REMEDY} Freeze the other layers to cover only the last."
            )
        try:
            with without_caches(self):
                return self._outputs(ids) if self.watcher is None else self.watcher(self, ids)
        except RuntimeError as error:
            if not torch._C._are_functorch_transforms_active():
                raise
            raise ValueError(
                "This network does not run under torch.func, which stock backends and "
                f"functional_approximation need. {_REMEDY}"
            ) from error

    def train(self, mode: bool = True) -> Self:
        check_coming_loader()  # This is all that a model hears before laplace-torch reads a batch.
        return super().train(mode)

    def _outputs(self, ids: Any) -> Outputs:
        raise NotImplementedError

    def count(self) -> int:
        """The number of samples that there are."""
        raise NotImplementedError

    def read_ids(self, ids: Any) -> Tensor:
        """Checked int64 ids, with one row a sample."""
        raise NotImplementedError

    def is_mask(self, ids: Tensor) -> bool:
        """Whether these are flags, one for each sample that there is."""
        return is_mask(ids, self.count())

    def sources(self) -> list[Tensor]:
        """The features and edge weights that require grad."""
        return []

    def detached(self) -> Self:
        """The same model on ``sources`` that are leaves, to differentiate in batches."""
        return copy.copy(self)

    def shared_data(self) -> dict[str, list[Tensor]]:
        """What several processes must agree on, by name."""
        return {"the parameters": list(self.parameters())}

    @property
    def is_sampled(self) -> bool:
        """Whether a forward pass costs in proportion to its samples."""
        return False


def as_rows(outputs: Any, n_rows: int, name: str, of: str, hint: str = "") -> Outputs:
    """What ``name`` returned for ``n_rows`` samples, checked, in two dimensions."""
    if isinstance(outputs, tuple | list) and len(outputs) == 2:
        mean, variance = (_as_matrix(part, n_rows, name, of, hint) for part in outputs)
        if variance.shape[1] not in (1, mean.shape[1]) or (variance < 0).any():
            raise ValueError(
                f"{name} returns a pair, which must be a mean and its variance. "
                "For anything else, return the outputs alone."
            )
        return mean, variance
    return _as_matrix(outputs, n_rows, name, of, hint)


def _as_matrix(outputs: Any, n_rows: int, name: str, of: str, hint: str) -> Tensor:
    if not isinstance(outputs, Tensor):
        raise TypeError(f"{name} must return a tensor, not {type(outputs).__name__}.")
    if outputs.ndim == 0 and n_rows == 1:
        return outputs.view(1, 1)
    if outputs.ndim not in (1, 2) or len(outputs) != n_rows:
        raise ValueError(
            f"{name} must return one row for each of {n_rows} {of}, "
            f"not shape {tuple(outputs.shape)}.{hint}"
        )
    return outputs if outputs.ndim == 2 else outputs[:, None]


def each(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """``function`` of a tensor, or of each tensor in a pair or in a dict by type."""
    if isinstance(value, Mapping):
        return {key: function(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(function, value))
    return None if value is None else function(value)


def tensors_in(value: Any) -> list[Tensor]:
    """Those that ``each`` visits."""
    found: list[Any] = []
    each(found.append, value)  # type: ignore[arg-type]
    return found


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Switch to eval mode, then give each submodule its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
