"""The base of the learners: one way to read a fit's data, run it and roll it back."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor, check_count
from dgl_bayes_gsl.data import Graph, Inputs, read_features, read_graph
from dgl_bayes_gsl.data.targets import Targets, as_split, check_not_one_hot, read_labels
from dgl_bayes_gsl.distributed import broadcast_parameters, check_same
from dgl_bayes_gsl.inference.fit import Fit, Record
from dgl_bayes_gsl.inference.loop import Loop, snapshot
from dgl_bayes_gsl.inference.options import Settings
from dgl_bayes_gsl.inference.stored import OwnOptions, Stored
from dgl_bayes_gsl.io.checkpoint import Call, Checkpoint, check_same_epoch
from dgl_bayes_gsl.likelihoods import LIKELIHOODS, Likelihood


class Learner(Stored[OwnOptions]):
    """A model of nodes' targets that can be fitted, interrupted and resumed."""

    @property
    @abstractmethod
    def _is_fitted(self) -> bool:
        """Whether a failed fit has an earlier one to go back to."""

    @abstractmethod
    def _edges(self, listed: Graph) -> Graph:
        """The user's edges as this model reads them, whatever their order and repeats."""

    @abstractmethod
    def _begin(self, inputs: Inputs, targets: Targets, settings: Any) -> Fit:
        """Set a fit up. If this raises, the model is restored."""

    def _read(self, graph: Any, feat: Any, edge_weight: Any) -> Inputs:
        """The checked input, with the edges as the user listed them."""
        feat = read_features(feat, self.options.in_feats, self._like)
        return Inputs(read_graph(graph, len(feat), edge_weight, self._like), feat)

    def _likelihood_for(self, labels: Any, ids: Tensor, n_nodes: int) -> tuple[str, Likelihood]:
        """Unless the user chose it, labels with a column for each class mean several a node."""
        name, labels = self.options.fixed_likelihood, as_tensor(labels, "labels")
        if name is None:
            has_columns = labels.shape == (n_nodes, self.options.n_classes)
            # A later batch may hold one label a node.
            if has_columns and self.options.likelihood != "multilabel":
                check_not_one_hot(labels, ids)
            name = "multilabel" if has_columns else "classification"
        return name, LIKELIHOODS[name](self.options.n_classes).to(self._like)

    def _fit(self, settings: Settings, arguments: dict[str, Any]) -> list[Record]:
        """Carry out a ``fit`` that was called with these ``arguments``."""
        labels, every, callback = (arguments[k] for k in ("labels", "checkpoint_every", "callback"))
        check_count("checkpoint_every", every)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of an epoch's record, not {callback!r}.")
        listed, feat = self._read(arguments["graph"], arguments["feat"], arguments["edge_weight"])
        inputs, n_nodes = Inputs(self._edges(listed), feat), listed.n_nodes
        train_ids, val_ids = as_split(arguments["train_mask"], arguments["val_mask"], n_nodes)
        name, likelihood = self._likelihood_for(labels, train_ids, n_nodes)
        validation = None if val_ids is None else read_labels(labels, val_ids, n_nodes, likelihood)
        targets = Targets(read_labels(labels, train_ids, n_nodes, likelihood), validation, n_nodes)
        file = None
        if (path := arguments["checkpoint"]) is not None:
            call = self._describe(inputs, targets, settings)
            file = Checkpoint(path, every, self._name, call)
        if settings.distributed:
            shared = [inputs.graph.dst, inputs.graph.weight, *targets.train]
            check_same("the graph or the labels", shared, self._like.device)
            check_same_epoch(file, self._like.device)

        before = snapshot(self)
        earlier_fit = before if self._is_fitted else None
        try:
            loop = Loop(self, file)
            if file is not None and loop.is_finished:  # It ends as it would have then.
                earlier = {key: file.arguments.get(key, v) for key, v in settings.unchosen.items()}
                settings = replace(settings, **earlier)
            self._use_likelihood(name)
            if settings.distributed:
                broadcast_parameters(self)
            fit = self._begin(inputs, targets, settings)
        except BaseException:
            self.load_state_dict(before)
            raise
        history = loop.run(fit, settings.epochs, arguments["progress"], callback, earlier_fit)
        fit.finish()
        if settings.distributed:
            broadcast_parameters(self)
        return history

    def _describe(self, inputs: Inputs, targets: Targets, settings: Settings) -> Call:
        graph = inputs.graph
        edges = graph.src, graph.dst, graph.weight, graph.parts
        data = {
            "graph or edge_weight": None if graph.origin is None else edges,
            "feat": inputs.feat,
            "labels or masks": targets[:2],
        }
        chosen = sorted(self.options.chosen | settings.chosen)
        return Call(self.options.described | settings.described, chosen, data)
