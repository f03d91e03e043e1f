"""BackPACK's ``extend`` and three of its extensions, with one rule for a whole graph model.

BackPACK's rules treat a layer's rows as independent samples, which nodes are not. So no layer
inside the model is hooked: the loss's root goes to the engine instead.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import backpack
import torch
import torch.nn.functional as F
from backpack import extensions
from backpack.extensions.backprop_extension import BackpropExtension
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.autograd_graph import inputs_first
from dgl_bayes_gsl.curvature.engine import Engine
from dgl_bayes_gsl.curvature.hooks import TensorHooks, backward_hooks
from dgl_bayes_gsl.curvature.id_model import IdModel
from dgl_bayes_gsl.curvature.loss_roots import LOSSES, loss_root
from dgl_bayes_gsl.curvature.recording import record
from dgl_bayes_gsl.curvature.roots import identity_root, random_mixtures

Module = TypeVar("Module", bound=nn.Module)

_HOOKED, _WATCHED = "_backpack_extend", "is a graph model's output"
_NO_HESSIAN = (
    "No loss Hessian reached the model for some term of the loss. Pass its output, as it is, to "
    "loss modules that went through extend; choose the nodes by the ids it is called on."
)


def extend(module: Module, debug: bool = False, use_converter: bool = False) -> Module:
    """``backpack.extend``, which also takes a model of nodes, links or graphs, or its holder.

    The extensions are exact for ``CrossEntropyLoss``, ``BCEWithLogitsLoss`` and ``MSELoss`` with
    any options; for a weighted sum of such losses, or of the entries of ``reduction="none"``; and,
    but for ``BatchGrad``, for several calls of a network that each have their own loss.
    ``DiagGGNExact`` and ``DiagGGNMC`` refuse two calls that meet in one loss, outputs that were
    changed or sliced before it, and a term that was not extended.
    """
    if not any(isinstance(part, IdModel) for part in module.modules()):
        if type(module) in LOSSES and _keep_arguments not in module._forward_hooks.values():
            module.register_forward_hook(_keep_arguments)
        return backpack.extend(module, debug, use_converter)
    if use_converter:
        raise ValueError("A NodeModel needs no converter: leave use_converter=False.")
    if not isinstance(module, IdModel):
        for child in module.children():
            extend(child, debug)
    else:
        module.watcher = _watch
    return module


class _Call(NamedTuple):
    """One forward pass: its outputs, the copy that it returned and that copy's version then."""

    outputs: Tensor
    returned: Tensor
    version: int
    hooks: TensorHooks
    #: Why its autograd graph is not all of its function, if it is not.
    fault: str | None


def _watch(model: Any, ids: Any) -> Any:
    """Run the active extensions when the gradient of this very call arrives."""
    if not (torch.is_grad_enabled() and backpack.disable.should_store_io()):
        return model._outputs(ids)
    parameters = [p for p in model.parameters() if p.requires_grad]
    with TensorHooks(are_on=True) as hooks:
        outputs, fault = record(lambda: model._outputs(ids), model, parameters)
    if not (isinstance(outputs, Tensor) and outputs.requires_grad):
        return outputs

    # Hooking a copy keeps the engine's own backward passes from calling the hook again.
    returned: Any = outputs.clone()
    returned.grad_fn.metadata[_WATCHED] = True
    call = _Call(outputs, returned.detach(), returned._version, hooks, fault)

    def run(gradient: Tensor) -> None:
        model.output = call
        backpack.hook_run_extensions(model, (None,), (gradient,))

    returned.register_hook(run)
    return returned


def _keep_arguments(loss: Any, arguments: tuple[Any, ...], value: Tensor) -> None:
    """BackPACK remembers a module's last call alone, but one loss may serve several terms."""
    if value.requires_grad and len(arguments) == 2 and backpack.disable.should_store_io():
        call = {"input0": arguments[0], "input1": arguments[1], "output": value.detach()}
        value.register_hook(lambda _: vars(loss).update(call))


@dataclass
class _Pass:
    """What an extension has met in one backward pass.

    Attributes:
        number: Autograd's.
        n_columns: The columns of the losses' roots so far. Each loss has its own.
        explained: By address, the gradient that extended modules have sent to a tensor.
        columns: By a parameter's id, the columns that have reached it, or None for any.
    """

    number: int
    n_columns: int = 0
    explained: dict[int, list[Tensor]] = field(default_factory=dict)
    columns: dict[int, set[int] | None] = field(default_factory=dict)


class _OnNodes(BackpropExtension):
    """Serves a graph model, and leaves every other module to BackPACK's own rules."""

    _last = _Pass(-1)

    @property
    def _pass(self) -> _Pass:
        if self._last.number != (number := torch._C._current_graph_task_id()):
            self._last = _Pass(number)
        return self._last

    def __call__(self, module: Any, g_inp: tuple[Tensor], g_out: tuple[Tensor]) -> None:
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not isinstance(module, IdModel):
            if any(self._pass.columns.get(id(p)) is not None for p in parameters):
                raise RuntimeError("A layer outside the graph model shares a parameter with it.")
            self._pass.columns |= dict.fromkeys(map(id, parameters))
            self._serve_other(module, g_inp, g_out)
            return
        _check_hooks(module)
        call: Any = module.output
        if parameters:
            call.hooks.are_on = False
            try:
                with torch.no_grad():
                    self._serve(call, parameters, g_out[0])
            finally:
                call.hooks.are_on = True

    def _serve_other(self, module: Any, g_inp: tuple[Tensor], g_out: tuple[Tensor]) -> None:
        super().__call__(module, g_inp, g_out)

    def _serve(self, call: _Call, parameters: list[nn.Parameter], gradient: Tensor) -> None:
        raise NotImplementedError

    def _save(self, flat: Tensor, parameters: list[nn.Parameter], columns: set[int]) -> None:
        """Results add up over calls that share no column, and so have no terms between them."""
        parts = flat.split([parameter.numel() for parameter in parameters], dim=-1)
        for parameter, part in zip(parameters, parts, strict=True):
            earlier = self._pass.columns.get(id(parameter), set())
            if earlier is None or earlier & columns:
                raise RuntimeError(
                    "This loss uses two calls of one network, and the second would overwrite the "
                    "first's result. Call it once, on all the ids."
                )
            result = part.reshape(flat.shape[:-1] + parameter.shape)
            if earlier:
                result = result + getattr(parameter, self.savefield)
            setattr(parameter, self.savefield, result)
            self._pass.columns[id(parameter)] = earlier | columns


def _check_hooks(model: nn.Module) -> None:
    if not hasattr(backpack.extend(nn.Identity()), _HOOKED):
        raise RuntimeError("This version of BackPACK has changed how it marks its layers.")
    if any(hasattr(part, _HOOKED) for part in model.modules()):
        raise RuntimeError(
            "backpack.extend has hooked this NodeModel or its layers, and its rules are wrong "
            "on a graph. Use extend from dgl_bayes_gsl.curvature, on a fresh model."
        )
    if backward_hooks(model):
        raise ValueError("A layer has a backward hook, which may change its gradient. Remove it.")


class _DiagGGN(_OnNodes):
    def accumulate_backpropagated_quantities(self, existing: Tensor, other: Tensor) -> Tensor:
        """BackPACK adds the roots of two losses, which is right only in separate columns."""
        if existing.shape[1:] != other.shape[1:]:
            raise RuntimeError(_NO_HESSIAN)
        short, long = sorted((existing, other), key=len)
        return torch.cat([long[: len(short)] + short, long[len(short) :]])

    def _serve_other(self, module: Any, g_inp: tuple[Tensor], g_out: tuple[Tensor]) -> None:
        if not hasattr(module, "input0"):
            raise RuntimeError(
                f"One {type(module).__name__} was called twice, and BackPACK keeps one call. "
                "Make two, or for a loss use extend from dgl_bayes_gsl.curvature."
            )
        if type(module) in LOSSES and module.input0.ndim == 2 and _is_watched(module.input0):
            self._start_from(module, g_out[0])
        else:
            super()._serve_other(module, g_inp, g_out)
        self._pass.explained.pop(module.output.data_ptr(), None)  # It may be the input's too.
        for index, gradient in enumerate(g_inp):
            if gradient is not None:
                address = getattr(module, f"input{index}").data_ptr()
                self._pass.explained.setdefault(address, []).append(gradient.detach().clone())

    def _start_from(self, loss: Any, upstream: Tensor) -> None:
        outputs = loss.input0.detach()
        if loss.input1.requires_grad and _is_watched(loss.input1):
            raise ValueError("The loss's targets come from the model too. Detach them.")
        root = loss_root(loss, outputs, loss.input1, upstream, self._rows(outputs)).transpose(0, 1)
        root = F.pad(root, (0, 0, 0, 0, self._pass.n_columns, 0))
        self._pass.n_columns = len(root)
        accumulate = self.accumulate_backpropagated_quantities
        self.saved_quantities.save_quantity(outputs.data_ptr(), root, accumulate)

    def _rows(self, outputs: Tensor) -> Tensor:
        return identity_root(outputs)

    def _serve(self, call: _Call, parameters: list[nn.Parameter], gradient: Tensor) -> None:
        if call.fault is not None:
            raise ValueError(call.fault)
        address = call.returned.data_ptr()
        root = self.saved_quantities.retrieve_quantity(address, True)
        is_whole = root is not None and root.shape[1:] == call.outputs.shape
        if not is_whole or call.returned._version != call.version:
            raise RuntimeError(_NO_HESSIAN)
        parts = torch.stack(self._pass.explained.pop(address))
        rounding = 8 * torch.finfo(parts.dtype).eps * parts.abs().sum(dim=0)
        if ((gradient - parts.sum(dim=0)).abs() > rounding).any():
            raise RuntimeError(_NO_HESSIAN)
        columns = root.flatten(1).any(dim=1).nonzero()[:, 0]
        used = root[columns] if len(columns) else root[:1]
        diagonal = Engine(call.outputs, parameters, used.transpose(0, 1)).diagonal()
        self._save(diagonal, parameters, set(columns.tolist()))


def _is_watched(tensor: Tensor) -> bool:
    """Whether it comes from an extended graph model."""
    nodes = () if tensor.grad_fn is None else inputs_first(tensor.grad_fn)
    return any(_WATCHED in node.metadata for node in nodes)


class DiagGGNExact(_DiagGGN, extensions.DiagGGNExact):
    """Stores the exact GGN diagonal in ``diag_ggn_exact`` on each parameter.

    Example:
        >>> import torch
        >>> from backpack import backpack
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import NodeModel
        >>> from dgl_bayes_gsl.curvature import DiagGGNExact, extend
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> nodes = NodeModel(GCN(2, 4, 2, out_channels=2), graph, torch.eye(2)[labels])
        >>> loss = extend(torch.nn.CrossEntropyLoss())(extend(nodes)(torch.arange(4)), labels)
        >>> with backpack(DiagGGNExact()):
        ...     loss.backward()
        >>> nodes.gnn.convs[1].bias.diag_ggn_exact.shape
        torch.Size([2])
    """


class DiagGGNMC(_DiagGGN, extensions.DiagGGNMC):
    """Stores an unbiased estimate of the GGN diagonal, from ``mc_samples``, in ``diag_ggn_mc``.

    Example:
        >>> import torch
        >>> from backpack import backpack
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import NodeModel
        >>> from dgl_bayes_gsl.curvature import DiagGGNMC, extend
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> nodes = NodeModel(GCN(2, 4, 2, out_channels=2), graph, torch.eye(2)[labels])
        >>> loss = extend(torch.nn.CrossEntropyLoss())(extend(nodes)(torch.arange(4)), labels)
        >>> with backpack(DiagGGNMC()):
        ...     loss.backward()
        >>> nodes.gnn.convs[1].bias.diag_ggn_mc.shape
        torch.Size([2])
    """

    def _rows(self, outputs: Tensor) -> Tensor:
        return torch.cat([*random_mixtures(outputs, self.get_num_mc_samples())], dim=1)


class BatchGrad(_OnNodes, extensions.BatchGrad):
    """Stores each labelled node's gradient, or those in ``subsampling``, in ``grad_batch``.

    Example:
        >>> import torch
        >>> from backpack import backpack
        >>> from torch_geometric.nn import GCN
        >>> from dgl_bayes_gsl import NodeModel
        >>> from dgl_bayes_gsl.curvature import BatchGrad, extend
        >>> graph, labels = torch.tensor([[0, 1, 2, 3], [2, 3, 0, 1]]), torch.tensor([0, 1, 0, 1])
        >>> nodes = NodeModel(GCN(2, 4, 2, out_channels=2), graph, torch.eye(2)[labels])
        >>> loss = extend(torch.nn.CrossEntropyLoss())(extend(nodes)(torch.arange(4)), labels)
        >>> with backpack(BatchGrad()):
        ...     loss.backward()
        >>> nodes.gnn.convs[1].bias.grad_batch.shape
        torch.Size([4, 2])
    """

    def _serve(self, call: _Call, parameters: list[nn.Parameter], gradient: Tensor) -> None:
        if call.fault is not None:  # These are still the gradients that training takes.
            warnings.warn(call.fault, stacklevel=2)
        outputs, chosen = call.outputs, self.get_subsampling()
        if chosen is not None:
            with torch.enable_grad():
                outputs, gradient = outputs[chosen], gradient[chosen]
        gradients = Engine(outputs, parameters, gradient[:, None]).gradients()[:, 0]
        self._save(gradients, parameters, {0})
