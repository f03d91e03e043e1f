"""The shared loop, on a learner of one noisy number."""

import math

import pytest
import torch

from dgl_bayes_gsl.io import names
from dgl_bayes_gsl.io.checkpoint import Call, Checkpoint
from dgl_bayes_gsl.training.fit import descend
from dgl_bayes_gsl.training.loop import Loop


class Layer(torch.nn.Linear):
    _name = "Toy"

    def _named(self, state):
        return state


@pytest.fixture(autouse=True)
def keys_as_they_are(monkeypatch):
    monkeypatch.setattr(names, "to_paths", dict)


class Toy:
    """Keeps the epochs in ``good``, and moves the number again after each callback."""

    shown = ("loss",)

    def __init__(self, good=range(99), nan_at=None):
        self.layer, self.good, self.nan_at = Layer(1, 1), good, nan_at
        self.optimiser = torch.optim.Adam(self.layer.parameters(), 0.1)

    def epoch(self, epoch):
        assert self.layer.training
        loss = self.layer(torch.randn(3, 1)).square().sum()
        loss = descend(self.optimiser, loss * (math.nan if epoch == self.nan_at else 1))
        return {"loss": loss, "bias": self.layer.bias.item()}

    def keeps(self, record):
        return record["epoch"] in self.good

    def after_epoch(self, epoch):
        self.layer.bias.data += 1

    def state_dict(self):
        return self.optimiser.state_dict()

    def load_state_dict(self, state):
        self.optimiser.load_state_dict(state)

    def fit(self, callback=None, checkpoint=None, progress=False):
        return Loop(self.layer, checkpoint).run(self, 7, progress, callback, None)


def interrupt_at(epoch, seen):
    def callback(record):
        seen.append(record)
        if record["epoch"] == epoch:
            raise KeyboardInterrupt

    return callback


@pytest.mark.parametrize("progress", [False, True])
def test_ends_at_the_kept_epoch(progress, capsys):
    toy = Toy(good=[2, 4])
    history = toy.fit(progress=progress)
    assert [record["epoch"] for record in history if record["kept"]] == [4]
    assert toy.layer.bias.item() == history[3]["bias"]
    assert not toy.layer.training
    assert ("loss=" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(("good", "kept"), [([1, 2, 3, 4], 3), ([1, 2], 2)])
def test_a_state_that_gave_a_nan_is_not_kept(good, kept):
    toy, seen = Toy(good, nan_at=5), []
    with pytest.raises(FloatingPointError, match=f"at epoch 5 .* of epoch {kept}"):
        toy.fit(seen.append)
    assert toy.layer.bias.item() == seen[kept - 1]["bias"]


def test_ctrl_c_leaves_the_kept_state():
    toy, seen = Toy(good=[3]), []
    with pytest.raises(KeyboardInterrupt):
        toy.fit(interrupt_at(5, seen))
    assert toy.layer.bias.item() == seen[2]["bias"]


@pytest.mark.parametrize("good", [[2], [6]])
def test_a_resumed_fit_equals_an_uninterrupted_one(good, tmp_path):
    def checkpoint():
        return Checkpoint(tmp_path / "fit", 2, "Toy", Call({}, [], {"feat": torch.arange(3)}))

    torch.manual_seed(0)
    whole = Toy(good)
    expected, next_draw = whole.fit(), torch.rand(1)
    torch.manual_seed(0)
    with pytest.raises(KeyboardInterrupt):
        Toy(good).fit(interrupt_at(5, []), checkpoint())
    for epochs_left in (3, 0):
        resumed, seen = Toy(good), []
        assert resumed.fit(seen.append, checkpoint()) == expected
        assert len(seen) == epochs_left
        assert torch.equal(resumed.layer.weight, whole.layer.weight)
        assert torch.rand(1) == next_draw


@pytest.mark.parametrize(
    "change", [{"feat": torch.eye(3).flip(0)}, {"lr": 0.2}, {"pair": (None, "b")}, {"more": 1}]
)
def test_a_checkpoint_of_another_fit_is_refused(change, tmp_path):
    first = {"feat": torch.eye(3), "lr": 0.1, "pair": (None, "a"), "empty": torch.zeros(0)}

    def checkpoint(given):
        data = {name: value for name, value in given.items() if torch.is_tensor(value)}
        arguments = {name: value for name, value in given.items() if name not in data}
        return Checkpoint(tmp_path / "fit", 5, "Toy", Call(arguments, list(arguments), data))

    Toy().fit(checkpoint=checkpoint(first))
    assert checkpoint(first).found["is_finished"]
    with pytest.raises(ValueError, match=f"other {next(iter(change))}\\."):
        checkpoint(first | change)
