"""Input and use that could give a wrong answer without a word."""

import copy
import math
import os
import stat
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dgl
import numpy as np
import pytest
import scipy.sparse
import torch
from pyro.infer import Predictive

from dgl_bayes_gsl import LAG, DepthGNN
from tests.structure.data import C, D, inputs, planted

LEARNERS = {"LAG": LAG, "DepthGNN": partial(DepthGNN, truncation=3, n_samples=4)}
each_learner = pytest.mark.parametrize("learner", LEARNERS)
pytestmark = pytest.mark.filterwarnings("ignore:The fit is degenerate")


def fitted(learner, data, epochs=2, options=(), **settings):
    torch.manual_seed(0)
    model = LEARNERS[learner](data["feat"].shape[1], int(data["labels"].max()) + 1, **dict(options))
    model.fit(**data, epochs=epochs, progress=False, **settings)
    return model


def predicted(learner, data, epochs=2, **settings):
    return fitted(learner, data, epochs, **settings).predict(*inputs(data))


def share_right(probs, labels, nodes):
    return (probs.argmax(dim=1) == labels)[nodes].float().mean().item()


def noisy_blocks(n_nodes, n_classes, n_labels, noise, width=16):
    """Features too noisy to go by, on a graph of which nine edges in ten are within a class."""
    torch.manual_seed(0)
    labels, (src, dst) = torch.arange(n_nodes) % n_classes, torch.randint(n_nodes, (2, 5 * n_nodes))
    dst = dst.where(torch.rand(len(dst)) < 0.1, dst - labels[dst] + labels[src])
    return {
        "graph": dgl.graph((src, dst), num_nodes=n_nodes),
        "feat": torch.randn(n_classes, width)[labels] + noise * torch.randn(n_nodes, width),
        "labels": labels,
        "train_mask": torch.arange(n_nodes) < n_labels,
    }


@each_learner
@pytest.mark.parametrize("cells", [(70, slice(None)), (slice(70, 75), 0)], ids=["row", "entries"])
def test_sentinels_cost_the_other_nodes_nothing(learner, cells):
    data = planted(150, noise=0.3)
    clean = share_right(predicted(learner, data, 40), data["labels"], slice(75, None))
    data["feat"][cells] = -999
    assert share_right(predicted(learner, data, 40), data["labels"], slice(75, None)) > clean - 0.03
    assert clean > 0.85


@each_learner
def test_an_offset_of_the_features_changes_nothing(learner):
    data = planted()
    moved = data | {"feat": data["feat"].double() + 1.7e9}
    torch.testing.assert_close(
        predicted(learner, moved), predicted(learner, data), rtol=0, atol=1e-3
    )


@each_learner
@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_unit_of_the_edge_weights_changes_nothing(learner, unit):
    data, weight = planted(), 0.5 + torch.rand(60)
    plain, scaled = (predicted(learner, data | {"edge_weight": w}) for w in (weight, unit * weight))
    torch.testing.assert_close(scaled, plain)


@pytest.mark.parametrize("edges", ["scored", "binary"])
def test_euclidean_neighbours_stay_on_their_ring(edges):
    ring, angle = torch.arange(60) % 2, torch.arange(60) * math.pi / 30
    feat = (1 + ring[:, None]) * torch.stack([angle.cos(), angle.sin()], dim=1)
    data = {"graph": None, "feat": feat, "labels": ring, "train_mask": torch.arange(10)}
    options = {"metric": "euclidean", "candidates": 2, "edges": edges}
    model = fitted("LAG", data, options=options, cut_off=0)
    src, dst = model.learned_graph(None, feat).remove_self_loop().edges()
    assert len(src) >= 120
    assert torch.equal(ring[src], ring[dst])


def test_precomputed_distances_are_refused():
    with pytest.raises(ValueError, match=r"metric must be one of.*not 'precomputed'"):
        LAG(D, C, metric="precomputed")


@each_learner
def test_hops_that_help_stay_on_under_label_noise(learner):
    data = noisy_blocks(300, 3, 60, noise=3)
    truth = data["labels"]
    data["labels"] = truth.where(torch.arange(300) % 5 > 0, (truth + 1) % 3)
    assert share_right(predicted(learner, data, 100), truth, slice(60, None)) > 0.85


@each_learner
def test_many_classes_of_few_labels_are_right_and_as_sure(learner):
    data = noisy_blocks(400, 20, 80, noise=2)
    probs = predicted(learner, data, 120)
    accuracy = share_right(probs, data["labels"], slice(80, None))
    assert accuracy > 0.85
    assert probs[80:].amax(dim=1).mean().item() == pytest.approx(accuracy, abs=0.1)


@each_learner
def test_a_rare_class_is_still_predicted(learner):
    data, is_rare = noisy_blocks(600, 2, 300, noise=1), torch.arange(600) % 41 == 0
    data["feat"][is_rare] += 3
    data["labels"][is_rare] = 2
    tested = is_rare & ~data["train_mask"]
    assert share_right(predicted(learner, data, 100), data["labels"], tested) > 0.7


def test_consistency_starves_no_class():
    beliefs = torch.tensor([[[0.8, 0.2]], [[0.7, 0.3]], [[0.9, 0.1]], [[0.6, 0.4]]])
    outputs = torch.zeros(4, 2, requires_grad=True)
    LAG(D, 2).likelihood.agreement(beliefs, outputs).sum().backward()
    # The gradient is the target less a half. Plain sharpening would leave a share of 0.13.
    assert 0.18 < 0.5 + outputs.grad[:, 1].mean() <= 0.25


@each_learner
def test_added_nodes_are_as_sure_as_the_fitted_ones(learner):
    data = planted(300, false_share=0.3, noise=0.8) | {"train_mask": torch.arange(30)}
    old = {name: data[name][:200] for name in ("feat", "labels")}
    old = data | old | {"graph": data["graph"].subgraph(torch.arange(200))}
    model = fitted(learner, old, 80)
    sure = model.predict(*inputs(old))[30:].amax(dim=1).mean()
    probs = model.predict(*inputs(data))
    assert probs[200:].amax(dim=1).mean() > sure - 0.01
    entropy = torch.special.entr(probs).sum(dim=1)
    torch.testing.assert_close(model.uncertainty(*inputs(data)).entropy, entropy, atol=1e-4, rtol=0)


def hidden_entry(array):
    return np.ma.masked_where(np.arange(array.numel()).reshape(array.shape) == 1, array.numpy())


@each_learner
@pytest.mark.parametrize("name", ["feat", "labels", "train_mask"])
def test_what_a_numpy_mask_hides_is_never_read(learner, name):
    data = planted()
    with pytest.raises(ValueError, match=f"{name} has masked entries"):
        LEARNERS[learner](D, C).fit(**data | {name: hidden_entry(data[name])})


@each_learner
def test_codes_of_a_split_are_no_node_ids(learner):
    with pytest.raises(ValueError, match=r"train_mask has an entry for each node.*codes == 0"):
        fitted(learner, planted() | {"train_mask": torch.arange(30) // 10})


@each_learner
def test_tables_of_dummies_and_of_nullable_columns(learner):
    pandas, data = pytest.importorskip("pandas"), planted()
    table = pandas.DataFrame(
        {"size": data["feat"][:, 0], "kind": list("abc" * 10), "age": range(30)}
    )
    dummies = pandas.get_dummies(table)
    expected = predicted(learner, data | {"feat": dummies.to_numpy(float)})
    for feat in (dummies, dummies.convert_dtypes()):
        torch.testing.assert_close(predicted(learner, data | {"feat": feat}), expected)
    with pytest.raises(TypeError, match="column 'kind'"):
        fitted(learner, data | {"feat": table})
    feat.loc[4, "age"] = pandas.NA
    with pytest.raises(ValueError, match="feat is NaN or infinite in row 4"):
        fitted(learner, data | {"feat": feat})


@each_learner
@pytest.mark.parametrize("layout", ["csc", "csr"])
def test_a_dgl_graph_of_one_compressed_format(learner, layout):
    data = planted() | {"edge_weight": 0.5 + torch.rand(60)}
    compressed = data | {"graph": data["graph"].formats(layout)}
    torch.testing.assert_close(predicted(learner, compressed), predicted(learner, data))


@each_learner
def test_autocast_and_inference_mode_change_no_answer(learner):
    def answers(model):
        return [ask(*inputs(data)) for ask in (model, model.predict, model.uncertainty)]

    data = planted()
    expected = answers(fitted(learner, data))
    with torch.autocast("cpu"):
        model = fitted(learner, data)
        torch.testing.assert_close(answers(model), expected, rtol=0, atol=0)
    with torch.inference_mode():
        torch.testing.assert_close(answers(model), expected)
        with pytest.raises(ValueError, match=r"outside torch\.inference_mode"):
            model.fit(**data)
    assert len(model.fit(**data, epochs=2, progress=False)) == 2


@each_learner
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_refused(learner, dtype):
    data = planted()
    model = fitted(learner, data).to(dtype)
    for call in (partial(model.fit, **data), partial(model.predict, *inputs(data))):
        with pytest.raises(TypeError, match="needs float32 or float64"):
            call()


@each_learner
def test_asking_from_several_threads_changes_nothing(learner):
    data = planted()
    model = fitted(learner, data)
    before, expected = copy.deepcopy(model.state_dict()), model.uncertainty(*inputs(data))
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: model.uncertainty(*inputs(data)), range(8)))
    torch.testing.assert_close([seen, model.state_dict()], [[expected] * 8, before], rtol=0, atol=0)


@each_learner
def test_fits_in_two_threads(learner):
    data = planted(60, false_share=0, noise=0.1)
    with ThreadPoolExecutor(2) as pool:
        for probs in pool.map(lambda _: predicted(learner, data, 30, lr=0.05), range(2)):
            assert share_right(probs, data["labels"], slice(None)) > 0.9


@each_learner
@pytest.mark.parametrize(
    "failure", [{"lr": 1e30}, {"callback": lambda _: 1 / 0}], ids=["lr", "own"]
)
@pytest.mark.filterwarnings("ignore:Encountered")
def test_a_failed_refit_keeps_the_calibration(learner, failure):
    data = planted() | {"val_mask": torch.arange(15, 30)}
    model = fitted(learner, data)
    scale = model.likelihood.scale.item()
    with pytest.raises(ArithmeticError):
        model.fit(**data, epochs=10, progress=False, **failure)
    assert model.likelihood.scale.item() == scale != 1


@pytest.mark.parametrize("labels", [None, torch.ones(30, C)], ids=["no labels", "flags"])
def test_only_training_changes_a_pyro_model(labels):
    data, model = planted(), DepthGNN(D, C, 2)
    arguments, before = (data["graph"], data["feat"], labels), copy.deepcopy(model.state_dict())
    Predictive(model.model, guide=model.guide, num_samples=2)(*arguments)
    logits = model.model(*arguments)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    logits.sum().backward()
    assert model.scaler.is_set


def test_a_fit_that_never_updates_its_graph_warns():
    with pytest.warns(UserWarning, match="will not be learned.*burn_in=50"):
        fitted("LAG", planted(), burn_in=50)


@each_learner
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"feat": torch.ones(60, D), "graph": torch.zeros(2, 0).long()}, "feat is the same"),
        ({"train_mask": torch.arange(0, 60, C)}, "All training labels are the same"),
    ],
)
def test_a_degenerate_fit_names_its_cause(learner, changes, cause):
    with pytest.warns(UserWarning, match=f"The fit is degenerate.*{cause}"):
        fitted(learner, planted(60) | changes, 10)


@each_learner
def test_node_ids_as_features_are_named(learner):
    data = planted(60) | {"feat": scipy.sparse.eye(60), "graph": torch.zeros(2, 0).long()}
    options = {"candidates": 0} if learner == "LAG" else {}
    with pytest.warns(UserWarning, match="same for all unlabelled nodes.*one-hot ids"):
        fitted(learner, data, 150, options, consistency=0, calibrate=False)


@each_learner
def test_a_sound_fit_does_not_warn(learner):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted(learner, planted(60), 20)
    assert not [warning for warning in caught if "degenerate" in str(warning.message)]


@pytest.mark.skipif(os.name != "posix", reason="It needs links and modes.")
@each_learner
def test_saving_keeps_permissions_and_links(learner, tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to(file)
    model = LEARNERS[learner](D, C)
    model.save(link)
    assert (stat.S_IMODE(file.stat().st_mode), link.is_symlink()) == (0o600, True)
    torch.testing.assert_close(type(model).load(file).state_dict(), model.state_dict())


def test_an_interrupted_save_leaves_no_draft(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(os, "fsync", interrupt)
        LAG(D, C).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    (tmp_path / f".model.{'0' * 32}").touch()  # As a killed process leaves one.
    LAG(D, C).save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
