"""BackPACK's ``extend`` and three of its extensions, with one rule for a whole ``NodeModel``.

BackPACK's rules treat a layer's rows as independent samples, which nodes are not. So no layer
inside a ``NodeModel`` is hooked: the loss's rule hands its root to the engine instead.
"""

from typing import Any, TypeVar

import backpack
import torch
from backpack import extensions
from backpack.extensions.backprop_extension import BackpropExtension
from torch import Tensor, nn

from dgl_bayes_gsl.curvature.engine import Engine
from dgl_bayes_gsl.curvature.node_model import NodeModel

Module = TypeVar("Module", bound=nn.Module)

_HOOKED = "_backpack_extend"


def extend(module: Module, debug: bool = False, use_converter: bool = False) -> Module:
    """``backpack.extend``, which also takes a ``NodeModel`` or a module that holds one."""
    if not any(isinstance(part, NodeModel) for part in module.modules()):
        return backpack.extend(module, debug, use_converter)
    if use_converter:
        raise ValueError("A NodeModel needs no converter: leave use_converter=False.")
    if not isinstance(module, NodeModel):
        for child in module.children():
            extend(child, debug)
    elif _watch not in module._forward_hooks.values():
        module.register_forward_hook(_watch)
    return module


def _watch(nodes: nn.Module, inputs: tuple[Any, ...], outputs: Tensor) -> Tensor:
    """Run the active extensions when the gradient of this very call arrives."""
    if not (outputs.requires_grad and backpack.disable.should_store_io()):
        return outputs

    # Hooking a copy keeps the engine's own backward passes from calling the hook again.
    returned = outputs.clone()
    call: Any = outputs, returned.detach(), returned._version

    def run(gradient: Tensor) -> None:
        nodes.output = call
        backpack.hook_run_extensions(nodes, (None,), (gradient,))

    returned.register_hook(run)
    return returned


class _OnNodes(BackpropExtension):
    """Serves a ``NodeModel``, and leaves every other module to BackPACK's own rules."""

    _last_visit: tuple[int, int] | None = None

    def __call__(self, module: Any, g_inp: tuple[Tensor], g_out: tuple[Tensor]) -> None:
        if not isinstance(module, NodeModel):
            super().__call__(module, g_inp, g_out)
            return
        if not hasattr(backpack.extend(nn.Identity()), _HOOKED):
            raise RuntimeError("This version of BackPACK has changed how it marks its layers.")
        if any(hasattr(part, _HOOKED) for part in module.modules()):
            raise RuntimeError(
                "backpack.extend has hooked this NodeModel or its layers, and its rules are wrong "
                "on a graph. Use extend from dgl_bayes_gsl.curvature, on a fresh model."
            )
        visit = id(module), torch._C._current_graph_task_id()
        if visit == self._last_visit:
            raise RuntimeError(
                "This loss uses two calls of one NodeModel, and the second would overwrite the "
                "first's result. Call it once, on all the ids."
            )
        self._last_visit = visit
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if parameters:
            with torch.no_grad():
                flat = self._compute(module.output, parameters, g_out[0])
            parts = flat.split([parameter.numel() for parameter in parameters], dim=-1)
            for parameter, part in zip(parameters, parts, strict=True):
                setattr(parameter, self.savefield, part.reshape(flat.shape[:-1] + parameter.shape))

    def _compute(self, call: Any, parameters: list[nn.Parameter], gradient: Tensor) -> Tensor:
        raise NotImplementedError


class _DiagGGN(_OnNodes):
    def _compute(self, call: Any, parameters: list[nn.Parameter], gradient: Tensor) -> Tensor:
        outputs, returned, version = call
        root = self.saved_quantities.retrieve_quantity(returned.data_ptr(), True)
        if root is None or root.shape[1:] != outputs.shape or returned._version != version:
            raise RuntimeError(
                "No loss Hessian reached the NodeModel. Pass its output, as it is, to a loss "
                "module that went through extend; choose the nodes by the ids it is called on."
            )
        return Engine(outputs, parameters, root.transpose(0, 1)).diagonal()


class DiagGGNExact(_DiagGGN, extensions.DiagGGNExact):
    """Stores the exact GGN diagonal in ``diag_ggn_exact`` on each parameter."""


class DiagGGNMC(_DiagGGN, extensions.DiagGGNMC):
    """Stores an unbiased estimate of the GGN diagonal, from ``mc_samples``, in ``diag_ggn_mc``."""


class BatchGrad(_OnNodes, extensions.BatchGrad):
    """Stores each labelled node's gradient, or those in ``subsampling``, in ``grad_batch``."""

    def _compute(self, call: Any, parameters: list[nn.Parameter], gradient: Tensor) -> Tensor:
        (outputs, *_), chosen = call, self.get_subsampling()
        if chosen is not None:
            with torch.enable_grad():
                outputs, gradient = outputs[chosen], gradient[chosen]
        return Engine(outputs, parameters, gradient[:, None]).gradients()[:, 0]
