"""Input as users have it, for any learner with ``fit`` and ``predict``.

Subclass ``RealInputs`` under a name that starts with ``Test``, and give it ``make``.
"""

import copy
import math
import pickle

import dgl
import numpy as np
import pytest
import scipy.sparse
import torch

N, D, C = 24, 6, 3
_rng = np.random.default_rng(0)
_PAIRS = torch.as_tensor(np.argwhere(np.triu(_rng.random((N, N)) < 0.15, 1))).T
SRC, DST = torch.cat([_PAIRS, _PAIRS.flip(0)], dim=1)
# Whole numbers, so that every dtype holds the same values.
FEAT = torch.as_tensor(_rng.integers(0, 200, (N, D))).float()
WORDS = torch.as_tensor(_rng.integers(1, 200, (N, 80)) * (_rng.random((N, 80)) < 0.07)).float()
NODES = torch.arange(N)
LABELS, TRAIN, VAL = NODES % C, NODES < 12, (NODES >= 12) & (NODES < 18)


def graph_of(src=SRC, dst=DST, n_nodes=N):
    return dgl.graph((src, dst), num_nodes=n_nodes)


def clean(**changes):
    inputs = {"feat": FEAT, "labels": LABELS, "train_mask": TRAIN, "val_mask": VAL}
    return {"graph": graph_of()} | inputs | changes


def first_nodes(n_nodes, graph):
    parts = {"feat": FEAT[:n_nodes], "labels": LABELS[:n_nodes], "val_mask": None}
    return parts | {"graph": graph, "train_mask": torch.ones(n_nodes, dtype=torch.bool)}


def with_entry(tensor, value):
    tensor = tensor.clone()
    tensor.view(-1)[1] = value
    return tensor


def with_data():
    graph = graph_of()
    for name in ("h", "w", "weights"):
        graph.ndata[name], graph.edata[name] = NODES.float(), -torch.arange(len(SRC)).float()
    return graph


def read_only(tensor):
    array = tensor.numpy().copy()
    array.flags.writeable = False
    return array


SAME = {
    "an edge_index": {"graph": _PAIRS},
    "int32 graph": {"graph": graph_of().int()},
    "repeated edges": {"graph": dgl.add_edges(graph_of(), SRC[:9], DST[:9])},
    "all self-loops": {"graph": graph_of().add_self_loop()},
    "some self-loops": {"graph": dgl.add_edges(graph_of(), [0, 5], [0, 5])},
    "one direction": {"graph": graph_of(*_PAIRS.flip(0))},
    "another order": {"graph": graph_of(SRC.flip(0), DST.flip(0))},
    "ndata and edata": {"graph": with_data()},
    "unit weights": {"edge_weight": np.ones((len(SRC), 1), int)},
    "uint8 masks": {"train_mask": TRAIN.byte(), "val_mask": VAL.byte()},
    "NumPy masks": {"train_mask": TRAIN.numpy(), "val_mask": VAL.float().numpy()},
    "node ids": {"train_mask": NODES.numpy()[11::-1], "val_mask": NODES[VAL].tolist()},
    "int32 ids": {"train_mask": NODES[TRAIN].int()},
    "int32 labels": {"labels": LABELS.int()},
    "uint32 labels": {"labels": LABELS.numpy().astype(np.uint32)},
    "labels in a column": {"labels": LABELS[:, None]},
    "-1 outside the masks": {"labels": LABELS.where(TRAIN | VAL, -1)},
    "NaN outside the masks": {"labels": LABELS.float().where(TRAIN | VAL, math.nan)},
    "float64 features": {"feat": FEAT.double()},
    "integer features": {"feat": FEAT.long()},
    "read-only NumPy features": {"feat": read_only(FEAT)},
    "features by column": {"feat": FEAT.T.contiguous().T},
    "features that require grad": {"feat": FEAT.clone().requires_grad_()},
    "full SciPy features": {"feat": scipy.sparse.csr_matrix(FEAT.numpy())},
}

FINITE = {
    "isolated nodes": {"graph": graph_of(SRC[:3], DST[:3])},
    "no edges": {"graph": graph_of(SRC[:0], DST[:0])},
    "zero rows": {"feat": FEAT * (NODES % 2)[:, None]},
    "duplicate rows": {"feat": FEAT[NODES % 2]},
    "only zeros": {"feat": 0 * FEAT},
    "one feature": {"feat": FEAT[:, :1]},
    "a class missing from training": {"train_mask": TRAIN & (LABELS > 0)},
    "a class of one node": {"labels": with_entry(NODES % 2, 2)},
    "two classes": {"labels": NODES % 2},
    "one label a class": {"train_mask": NODES < C},
    "two nodes": first_nodes(2, graph_of([0], [1], 2)),
    "a batch of graphs": {"graph": dgl.batch([graph_of(NODES[:11], NODES[1:12], 12)] * 2)},
    "large features": {"feat": FEAT * 1e6},
    "small features": {"feat": FEAT * 1e-8},
}

_ONES = torch.ones(len(SRC))
REFUSED = {
    "NaN features": ({"feat": with_entry(FEAT, math.nan)}, "feat is NaN or infinite in row 0"),
    "infinite features": ({"feat": with_entry(FEAT, math.inf).to_sparse()}, "feat is NaN or inf"),
    "features in a dict": ({"feat": {"user": FEAT}}, "feat must be a tensor"),
    "another width": ({"feat": FEAT[:, 1:]}, "feat must have shape.*in_feats"),
    "too few rows": ({"feat": FEAT[1:]}, "graph has 24 nodes, but feat has 23"),
    "NaN weights": ({"edge_weight": with_entry(_ONES, math.nan)}, "edge_weight.* nan at edge 1"),
    "infinite weights": ({"edge_weight": with_entry(_ONES, math.inf)}, "edge_weight.* finite"),
    "negative weights": ({"edge_weight": with_entry(_ONES, -1)}, "edge_weight.* negative"),
    "too few weights": ({"edge_weight": _ONES[1:]}, "edge_weight must hold one"),
    "too few labels": ({"labels": LABELS[1:]}, "labels must hold one"),
    "a label too large": ({"labels": with_entry(LABELS, C)}, "labels is 3 at node 1"),
    "a fractional label": ({"labels": with_entry(LABELS.float(), 0.5)}, "labels is 0.5"),
    "-1 under val_mask": ({"labels": LABELS.where(TRAIN, -1)}, "labels is -1 at node 12"),
    "an empty mask": ({"train_mask": NODES < 0}, "train_mask selects no node"),
    "a short mask": ({"train_mask": TRAIN[1:].long()}, "train_mask has 23 entries"),
    "an id too large": ({"train_mask": [0, N]}, "train_mask holds 24"),
    "masks that overlap": ({"val_mask": NODES > 9}, "train_mask and val_mask share 2"),
    "several splits": ({"train_mask": TRAIN[:, None].repeat(1, 2)}, "train_mask.* several splits"),
    "a heterogeneous graph": (
        {"graph": dgl.heterograph({("a", "to", "b"): (SRC, DST)})},
        "graph is heterogeneous",
    ),
    "a block": ({"graph": dgl.to_block(graph_of())}, "graph is a sampled block"),
    "a dict of neighbours": ({"graph": {0: [1]}}, "graph must be a DGLGraph.* edge_index"),
    "no epochs": ({"epochs": 0}, "epochs must be"),
    "a rate in words": ({"lr": "0.01"}, "lr must be positive"),
    "a list as callback": ({"callback": []}, "callback must be a function"),
    "no checkpoint folder": ({"checkpoint": "no/such/folder/fit"}, "folder.* does not exist"),
}


class RealInputs:
    #: The length of each fit.
    epochs = 2

    def make(self, in_feats, n_classes):
        """A small learner."""
        raise NotImplementedError

    def fit(self, inputs, model=None, **options):
        torch.manual_seed(0)
        if model is None:
            n_classes = int(np.nanmax(np.asarray(inputs["labels"]))) + 1
            model = self.make(inputs["feat"].shape[1], n_classes)
        model.fit(**{"epochs": self.epochs, "progress": False} | inputs | options)
        return model

    def predict(self, inputs, model=None):
        model = self.fit(inputs) if model is None else model
        return model.predict(inputs["graph"], inputs["feat"], inputs.get("edge_weight"))

    @pytest.mark.parametrize("case", SAME)
    def test_same_result_as_clean_input(self, case):
        actual, expected = self.predict(clean(**SAME[case])), self.predict(clean())
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    @pytest.mark.parametrize("convert", [scipy.sparse.coo_matrix, torch.Tensor.to_sparse])
    def test_sparse_features_give_the_result_of_dense_ones(self, convert):
        actual, expected = (self.predict(clean(feat=feat)) for feat in (convert(WORDS), WORDS))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def test_inputs_are_left_unchanged(self):
        inputs = clean(
            graph=with_data(), feat=WORDS.clone().requires_grad_(), edge_weight=_ONES * 2
        )
        self.predict(inputs)
        graph, before = inputs["graph"], with_data()
        torch.testing.assert_close(
            [
                graph.edges(),
                dict(graph.ndata),
                dict(graph.edata),
                inputs["feat"],
                inputs["edge_weight"],
            ],
            [before.edges(), dict(before.ndata), dict(before.edata), WORDS, _ONES * 2],
        )
        assert inputs["feat"].grad is None

    @pytest.mark.parametrize("case", FINITE)
    def test_finite_results(self, case):
        probs = self.predict(clean(**FINITE[case]))
        torch.testing.assert_close(probs.sum(dim=1), torch.ones(len(probs)))

    @pytest.mark.parametrize("case", REFUSED)
    def test_refused_before_any_work(self, case):
        (changes, message), model = REFUSED[case], self.make(D, C)
        before = copy.deepcopy(model.state_dict())
        with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
            self.fit(clean(**changes), model)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

    @pytest.mark.parametrize(
        "clone",
        [
            copy.deepcopy,
            lambda m: pickle.loads(pickle.dumps(m)),
            lambda m: copy.deepcopy(m).double(),
        ],
        ids=["deepcopy", "pickle", "double"],
    )
    def test_a_copy_predicts_alike_and_fits_again_on_its_own(self, clone):
        model = self.fit(clean())
        other, expected = clone(model), self.predict(clean(), model)
        torch.testing.assert_close(
            self.predict(clean(), other).float(), expected, atol=1e-4, rtol=0
        )
        again = self.predict(clean(), self.fit(clean(), other))
        assert again.isfinite().all()
        assert not torch.allclose(again.float(), expected)
        assert torch.equal(self.predict(clean(), model), expected)

    def test_a_fit_without_progress_is_silent(self, capfd):
        self.predict(clean(feat=WORDS))
        assert capfd.readouterr() == ("", "")

    @pytest.mark.filterwarnings("ignore:Encountered")
    def test_a_diverging_fit_stops_and_still_predicts(self):
        model = self.make(D, C)
        with pytest.raises(FloatingPointError, match="not finite"):
            self.fit(clean(), model, lr=1e30, epochs=10)
        assert self.predict(clean(), model).isfinite().all()

    @pytest.mark.filterwarnings("ignore:Encountered")
    def test_a_diverging_refit_restores_the_earlier_fit(self):
        model = self.fit(clean())
        before = copy.deepcopy(model.state_dict())

        def ruin(record):
            if record["epoch"] == 3:
                next(model.parameters()).data.fill_(math.nan)

        with pytest.raises(FloatingPointError, match="keeps its earlier fit"):
            self.fit(clean(), model, epochs=5, callback=ruin)
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

    def test_an_interrupted_refit_keeps_the_earlier_calibration(self):
        model = self.fit(clean(), calibrate=True)
        scale, before = model.likelihood.scale.item(), self.predict(clean(), model)

        def interrupt(record):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.fit(clean(), model, callback=interrupt)
        assert model.likelihood.scale.item() == scale != 1
        assert not torch.equal(self.predict(clean(), model), before)

    def test_a_resumed_fit_equals_an_uninterrupted_one(self, tmp_path):
        def interrupt(record):
            if record["epoch"] == self.epochs + 1:
                raise KeyboardInterrupt

        options = {"epochs": 2 * self.epochs, "checkpoint": tmp_path / "fit", "checkpoint_every": 1}
        with pytest.raises(KeyboardInterrupt):
            self.fit(clean(), callback=interrupt, **options)
        for change in ({"feat": FEAT.flip(0)}, {"labels": (LABELS + 1) % C}, {"lr": 0.123}):
            with pytest.raises(ValueError, match="belongs to a fit with other"):
                self.fit(clean(**change), **options)
        seen = []
        resumed = self.fit(clean(), self.make(D, C), callback=seen.append, **options)
        assert len(seen) == self.epochs
        whole = self.fit(clean(), epochs=2 * self.epochs)
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
