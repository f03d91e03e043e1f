"""With built-in networks, no call reseeds or rewinds a generator that other threads share."""

import threading
from contextlib import contextmanager, suppress

import joblib
import pytest
import torch
from torch import nn

from dgl_bayes_gsl import LAG, DepthGNN
from dgl_bayes_gsl.depth.options import ProcessOptions
from dgl_bayes_gsl.depth.sticks import Sticks
from dgl_bayes_gsl.nn.layers import Dropout, Linear
from dgl_bayes_gsl.randomness import bookmark, fresh_seed, lent, seeded
from tests.estimators import data
from tests.estimators.data import CLASSES, EDGES, FEAT, TRAIN, answers, assert_same, estimator

GRAPH = torch.tensor(EDGES)
LEARNERS = {
    "scored": lambda: LAG(5, 3, hops=2),
    "binary": lambda: LAG(5, 3, edges="binary"),
    "diffusion": lambda: DepthGNN(5, 3, 2),
    "convolution": lambda: DepthGNN(5, 3, 2, hop="convolution"),
}
each_learner = pytest.mark.parametrize("name", LEARNERS)
each_batching = pytest.mark.parametrize("batching", [{}, {"sampler": [2, 2], "batch_size": 30}])


def fit(model, **settings):
    return model.fit(GRAPH, FEAT, CLASSES, TRAIN, epochs=4, progress=False, **settings)


@contextmanager
def another_thread_draws():
    """It must get the numbers that it would get alone."""
    draws, is_over = [], threading.Event()

    def draw():
        while not is_over.wait(0.001):
            draws.append(int(torch.randint(2**62, ())))

    alone = torch.Generator().set_state(torch.get_rng_state())
    (thread := threading.Thread(target=draw)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
    assert draws == [fresh_seed(alone) for _ in draws]
    assert alone.get_state().equal(torch.get_rng_state())


@pytest.fixture
def never_rewound(monkeypatch):
    for module in (torch, torch.random):
        monkeypatch.setattr(module, "set_rng_state", lambda _: pytest.fail("It was rewound."))


def test_a_private_stream_gives_the_numbers_that_torch_would():
    def draws(linear, dropout, draw_sticks):
        sticks = Sticks(ProcessOptions(truncation=3, temperature=0.1))
        (nu := draw_sticks(sticks)).sum().backward()
        return dropout(0.3)(linear(7, 4)(torch.ones(9, 7))), nu, sticks.raw_a.grad, fresh_seed()

    torch.manual_seed(3)
    expected = draws(nn.Linear, nn.Dropout, lambda sticks: sticks.posterior().rsample())
    with another_thread_draws(), seeded(3):
        torch.testing.assert_close(draws(Linear, Dropout, Sticks.rsample), expected, rtol=0, atol=0)


def test_a_users_code_goes_on_with_the_private_stream_and_is_replayed():
    before = torch.get_rng_state()
    with seeded(1):
        expected = [fresh_seed() for _ in range(3)]
    with seeded(1):
        found = [fresh_seed()]
        with lent():
            rewound = bookmark()
            found.append(int(torch.randint(2**62, ())))
        with rewound():
            assert torch.randint(2**62, ()) == found[-1]
        assert [*found, fresh_seed()] == expected
    assert torch.get_rng_state().equal(before)


@each_learner
@each_batching
def test_a_learner_only_draws_and_only_in_its_fit(name, batching, never_rewound, tmp_path):
    fit(model := LEARNERS[name](), **batching)
    expected = model.predict(GRAPH, FEAT, **batching), model.uncertainty(GRAPH, FEAT, **batching)
    with another_thread_draws():
        model.save(tmp_path / "model")
        model = type(model).load(tmp_path / "model")
        found = model.predict(GRAPH, FEAT, **batching), model.uncertainty(GRAPH, FEAT, **batching)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@each_learner
@each_batching
def test_a_resumed_fit_takes_its_random_state_for_itself(name, batching, tmp_path):
    def interrupt(record):
        if record["epoch"] == 3:
            raise KeyboardInterrupt

    models, settings = [], batching | {"checkpoint": tmp_path / "fit", "checkpoint_every": 2}
    for changes in (batching, settings | {"callback": interrupt}):
        torch.manual_seed(0)
        models.append(LEARNERS[name]())
        with suppress(KeyboardInterrupt):
            fit(models[-1], **changes)
    with another_thread_draws():
        fit(models[1], **settings)
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_retrained_copies_have_their_own_streams(never_rewound, monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.training.fit.ErrorEstimate.supports", lambda *_: False)
    monkeypatch.setattr("dgl_bayes_gsl.training.fit.guessing_error", lambda *_: torch.ones(1))
    states = []
    for calibrate in (False, True):
        torch.manual_seed(0)
        fit(DepthGNN(5, 3, 2, hop="convolution"), calibrate=calibrate)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


def with_networks(**options):
    model = estimator(members=["lag", "depth", "residual", "trees"], cv=2, **options)
    with data.few_epochs(4):
        return model.fit(EDGES, FEAT, CLASSES, TRAIN)


def test_an_estimator_and_other_threads_do_not_disturb_each_other(monkeypatch, tmp_path):
    monkeypatch.setattr("dgl_bayes_gsl.ensemble.members.residual._EPOCHS", 5)
    expected = answers(with_networks(), EDGES, FEAT)
    with another_thread_draws():
        with joblib.parallel_config("threading"):
            (model := with_networks(n_jobs=2)).save(tmp_path / "model")
        assert_same(answers(type(model).load(tmp_path / "model"), EDGES, FEAT), expected)


def test_joblibs_multiprocessing_backend_fits_the_same_model():
    expected = estimator().fit(EDGES, FEAT, CLASSES, TRAIN).predict_proba(EDGES, FEAT)
    with joblib.parallel_config("multiprocessing"):
        model = estimator(n_jobs=2).fit(EDGES, FEAT, CLASSES, TRAIN)
    torch.testing.assert_close(model.predict_proba(EDGES, FEAT), expected)
