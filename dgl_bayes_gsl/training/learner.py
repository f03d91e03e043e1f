"""The base of the learners: one way to read a fit's data, run it and roll it back."""

import copy
import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from dgl_bayes_gsl.checks import as_tensor, check_count
from dgl_bayes_gsl.data import Graph, Inputs, Labelled, read_features
from dgl_bayes_gsl.data.column_names import in_fitted_order, names_in
from dgl_bayes_gsl.data.edge_tables import check_numbered_in_order
from dgl_bayes_gsl.data.graph_data import GraphData
from dgl_bayes_gsl.data.inputs import with_columns
from dgl_bayes_gsl.data.known_rows import fingerprints
from dgl_bayes_gsl.data.labelled_nodes import by_row, nodes_of_learner, split_of
from dgl_bayes_gsl.data.leaks import check_no_leak
from dgl_bayes_gsl.data.node_tables import without_repeated_index
from dgl_bayes_gsl.data.schema import Schema, labelled_nodes
from dgl_bayes_gsl.data.sentinels import check_no_sentinel
from dgl_bayes_gsl.data.targets import Targets, check_not_one_hot, read_labels
from dgl_bayes_gsl.data.weights import weighted
from dgl_bayes_gsl.distributed import broadcast_parameters, check_same
from dgl_bayes_gsl.io import damage
from dgl_bayes_gsl.io import recipe as recipes
from dgl_bayes_gsl.io.checkpoint import Call, Checkpoint, check_same_epoch, is_there, recipe_in
from dgl_bayes_gsl.likelihoods import LIKELIHOODS, Likelihood
from dgl_bayes_gsl.likelihoods.base import Uncertainty, joined
from dgl_bayes_gsl.randomness import drawing_from, lent, stream
from dgl_bayes_gsl.training.fit import Fit, Record
from dgl_bayes_gsl.training.loop import Loop, snapshot
from dgl_bayes_gsl.training.options import Settings
from dgl_bayes_gsl.training.stored import OwnOptions, Stored

_DRAWN_AT_ONCE = 2**27

Method = TypeVar("Method", bound=Callable[..., Any])


def full_precision(method: Method) -> Method:
    """Keep a learner's method out of ``autocast``, whose half precision its sums cannot take."""

    @functools.wraps(method)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(self._like.device.type, enabled=False):
            return method(self, *args, **kwargs)

    return cast(Method, wrapped)


class Learner(Stored[OwnOptions]):
    """A model of nodes' targets that can be fitted, interrupted and resumed."""

    # For ``feat`` and ``edge_feat``, the names of the fit's columns if they came as a table.
    _column_names: Mapping[str, list[str]] = {}

    @property
    @abstractmethod
    def _is_fitted(self) -> bool:
        """Whether a failed fit has an earlier one to go back to."""

    @property
    def _edge_feats(self) -> int:
        """The number of columns that this model reads of an edge."""
        return 0

    @abstractmethod
    def _edges(self, listed: Graph) -> Graph:
        """The user's edges as this model reads them, whatever their order and repeats."""

    @abstractmethod
    def _begin(self, inputs: Inputs, targets: Targets, settings: Any) -> Fit:
        """Set a fit up. If this raises, the model is restored."""

    def _read(self, graph: Any, feat: Any, edge_weight: Any, edge_feat: Any = None) -> Inputs:
        """The checked input, with the edges as the user listed them and any missing features."""
        return self._inputs(self._data(graph, feat, edge_weight), edge_feat)

    def _data(
        self,
        graph: Any,
        feat: Any,
        edge_weight: Any,
        n_labels: int = 1,
        reads_own: bool | None = None,
    ) -> GraphData:
        like, in_feats = self._like, self.options.in_feats
        if like.dtype not in (torch.float32, torch.float64):
            raise TypeError(
                f"{self._name} needs float32 or float64, not {like.dtype}: call .float()."
            )
        if feat is None and (in_feats or graph is None):
            raise ValueError("feat=None needs a graph, and a model made with in_feats=0.")
        n_known = n_labels if in_feats else max(n_labels, len(self.positions.coordinates))
        reads_own = self.options.reads_own_weight if reads_own is None else reads_own
        schema = Schema(signed=[], reads_own_weight=reads_own, reads_edge_columns=False)
        return schema.read(graph, without_repeated_index(feat), edge_weight, n_known, like)

    def _inputs(self, data: GraphData, edge_feat: Any) -> Inputs:
        given = {"feat": data.target.columns, "edge_feat": edge_feat}
        tables = (
            in_fitted_order(t, self._column_names.get(name), name) for name, t in given.items()
        )
        return self._checked(data, *tables)

    def _checked(self, data: GraphData, feat: Any, edge_feat: Any) -> Inputs:
        like = self._like
        if not data.relations and edge_feat is not None:
            raise ValueError("edge_feat needs a graph, but graph is None.")
        edges = data.edges.to(like.device)
        edges = with_columns(
            edges.with_weight(edges.weight.to(like)), edge_feat, self._edge_feats, like
        )
        if feat is None:
            return Inputs(edges, like.new_zeros(edges.n_nodes, 0))
        return Inputs(edges, read_features(feat, self.options.in_feats, like))

    def _completed(self, inputs: Inputs) -> Inputs:
        """With the nodes' positions in place of no features."""
        if self.options.in_feats:
            return inputs
        return inputs._replace(feat=self.positions(inputs.graph, self.options.position_reach))

    def _fingerprints(self, feat: Tensor) -> Tensor:
        """Of ``_completed`` features, less the degrees, which change as a graph grows."""
        return fingerprints(
            feat if self.options.in_feats else feat[:, : self.options.position_width]
        )

    @torch.no_grad()
    def _node_factors(self, prints: Tensor, outputs_of: Callable[[Tensor], Tensor]) -> Tensor:
        """``(N, 1)``: what each node's outputs are multiplied by, before the likelihood's scale."""
        factors, added = self._like.new_ones(len(prints), 1), self.known_rows.added(prints)
        if len(added):
            options, outputs = self.options, outputs_of(added[: self.options.surveyed_newcomers])
            doubt = max(1 - len(added) / len(prints), 1 / 2) ** options.growth_power
            factor = self.likelihood.newcomers_factor(outputs, doubt)
            factor = min(max(factor, 1), options.max_newcomers_factor)
            factors[added] = factor ** (len(added) / (len(added) + options.few_newcomers))
        return factors

    def _uncertainty(
        self, n_nodes: int, n_draws: int, of_nodes: Callable[[Tensor], Uncertainty]
    ) -> Uncertainty:
        """For a part of the nodes at a time, if the draws for all would be too many."""
        ids = torch.arange(n_nodes, device=self._like.device)
        parts = ids.split(max(1, _DRAWN_AT_ONCE // (n_draws * self.options.n_classes)))
        return joined([of_nodes(part) for part in parts])

    def _likelihood_for(self, labels: Any, ids: Tensor, n_nodes: int) -> tuple[str, Likelihood]:
        """A name and a new likelihood, which knows what this model's knows if it is of that kind.

        Unless the user chose the kind, labels with a column for each class mean several a node.
        """
        name, labels = self.options.fixed_likelihood, as_tensor(labels, "labels")
        if name is None:
            has_columns = labels.shape == (n_nodes, self.options.n_classes)
            # A later batch may hold one label a node.
            if has_columns and self.options.likelihood != "multilabel":
                check_not_one_hot(labels, ids)
            name = "multilabel" if has_columns else "classification"
        if name == self.options.likelihood:
            return name, copy.deepcopy(self.likelihood)
        return name, LIKELIHOODS[name](self.options.n_classes).to(self._like)

    def _adopt(self, name: str, likelihood: Likelihood) -> None:
        self._use_likelihood(name)
        self.likelihood = likelihood

    def _read_targets(
        self, arguments: dict[str, Any], data: GraphData
    ) -> tuple[Targets, str, Likelihood]:
        nodes, n_nodes = nodes_of_learner(data), data.n_nodes
        labels = by_row(nodes, arguments["labels"], "labels")
        weights = (
            by_row(nodes, arguments["sample_weight"], "sample_weight"),
            arguments["class_weight"],
        )
        masks = split_of(nodes, arguments["train_mask"], arguments["val_mask"])
        name, likelihood = self._likelihood_for(labels, masks[0], n_nodes)

        def read(ids: Tensor) -> Labelled:
            return weighted(
                read_labels(labels, ids, n_nodes, likelihood), likelihood, n_nodes, *weights
            )

        targets = Targets(read(masks[0]), None if masks[1] is None else read(masks[1]), n_nodes)
        known = targets.train.labels
        check_no_leak(data.target.columns, labels, targets.train.ids.numpy(force=True))
        for column in known.reshape(len(known), -1).T if name == "regression" else ():
            check_no_sentinel(column.numpy(force=True), has_mask=True)
        likelihood.adapt(known)
        return targets, name, likelihood

    @full_precision
    def _fit(self, settings: Settings, arguments: dict[str, Any]) -> list[Record]:
        """Carry out a ``fit`` that was called with these ``arguments``."""
        if self.options.has_own_code:
            with lent():
                return self._fit_in_stream(settings, arguments)
        # A resumed fit goes on from its checkpoint's random state, which must not become torch's.
        resumes = is_there(arguments["checkpoint"], self._name, settings.distributed)
        with drawing_from(torch.Generator() if resumes else stream()):
            return self._fit_in_stream(settings, arguments)

    def _fit_in_stream(self, settings: Settings, arguments: dict[str, Any]) -> list[Record]:
        every, callback = arguments["checkpoint_every"], arguments["callback"]
        check_count("checkpoint_every", every)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of an epoch's record, not {callback!r}.")
        if torch.is_inference_mode_enabled():
            raise ValueError("fit needs gradients, so call it outside torch.inference_mode().")
        graph, feat, labels = (arguments[name] for name in ("graph", "feat", "labels"))
        known = labelled_nodes(labels)
        n_labels = known if isinstance(known, int) else len(known)
        if feat is None and isinstance(known, int):
            check_numbered_in_order(graph)
        path = arguments["checkpoint"]
        # A resumed fit must read its graph as it did at first.
        recipe = None if path is None else recipe_in(path, self._name, settings.distributed)
        reads_own = None if recipe is None else (self.options.earlier | recipe)["reads_own_weight"]
        edge_weight, edge_feat = arguments["edge_weight"], arguments.get("edge_feat")
        data = self._data(graph, feat, edge_weight, n_labels, reads_own)
        tables = self._for_refit({"feat": data.target.columns, "edge_feat": edge_feat})
        listed, feat = self._checked(data, *tables.values())
        inputs = Inputs(self._edges(listed), feat)
        targets, name, likelihood = self._read_targets(arguments, data)
        file = None
        if path is not None:
            file = Checkpoint(path, every, self._name, self._describe(inputs, targets, settings))
        if settings.distributed:
            shared = [inputs.graph.dst, inputs.graph.weight, *targets.train]
            check_same("the graph or the labels", shared, self._like.device)
            if inputs.graph.columns is not None:
                check_same("edge_feat", [inputs.graph.columns], self._like.device)
            check_same_epoch(file, self._like.device)

        before = snapshot(self)
        earlier_fit = before if self._is_fitted else None
        try:
            loop = Loop(self, file)
            self._column_names = {k: names for k, t in tables.items() if (names := names_in(t))}
            if file is None or file.found is None:
                self._adopt(name, likelihood)
                if not self.options.in_feats:
                    self.positions.adapt(inputs.graph)
            elif loop.is_finished:  # It ends as it would have then.
                earlier = {key: file.arguments.get(key, v) for key, v in settings.unchosen.items()}
                with damage.refusing(file.path):
                    settings = replace(settings, **earlier)
                    if settings.epochs != loop.n_done:
                        raise ValueError("its history does not fit its number of epochs")
            if settings.distributed:
                broadcast_parameters(self)
            inputs = self._completed(inputs)
            fit = self._begin(inputs, targets, settings)
        except BaseException:
            self.load_state_dict(before)
            raise
        history = loop.run(fit, settings.epochs, arguments["progress"], callback, earlier_fit)
        fit.finish()
        fit.cross_validate(inputs)
        prints = self._fingerprints(inputs.feat)
        self.known_rows.remember(
            prints if settings.calibrate and self.options.is_guided else prints[:0]
        )
        if settings.distributed:
            broadcast_parameters(self)
        return history

    def _for_refit(self, tables: dict[str, Any]) -> dict[str, Any]:
        """A further fit goes on from the weights, so the same columns keep their order."""
        fitted = self._column_names
        return {
            name: in_fitted_order(table, fitted[name], name)
            if name in fitted and {*fitted[name]} == {*(names_in(table) or ())}
            else table
            for name, table in tables.items()
        }

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if self._column_names:
            own = recipes.from_tensor(state[key := f"{prefix}recipe"])
            own["column_names"] = self._column_names
            state[key] = recipes.to_tensor(own).to(state[key].device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        own = recipes.from_tensor(state[key]) if (key := f"{prefix}recipe") in state else {}
        super()._load_from_state_dict(state, prefix, *args)
        self._column_names = own.get("column_names", {})

    def _describe(self, inputs: Inputs, targets: Targets, settings: Settings) -> Call:
        graph = inputs.graph
        edges = graph.src, graph.dst, graph.weight, graph.parts
        weights = torch.cat([part.weight for part in targets[:2] if part is not None])
        data = {
            "graph or edge_weight": None if graph.origin is None else edges,
            "feat": inputs.feat,
            "labels or masks": [part and part[:2] for part in targets[:2]],
            "sample_weight or class_weight": weights if weights.ne(1).any() else None,
        }
        if graph.columns is not None:  # Earlier checkpoints have no such entry.
            data["edge_feat"] = graph.columns
        chosen = sorted(self.options.chosen | settings.chosen)
        return Call(self.options.described | settings.described, chosen, data)
