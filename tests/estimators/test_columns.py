"""Columns as people write them must give the clean column's numbers, or be refused by name."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
import torch
from sklearn.linear_model import PoissonRegressor

from dgl_bayes_gsl import LAG, NodeClassifier, NodeRegressor
from dgl_bayes_gsl.checks import as_tensor
from dgl_bayes_gsl.data.features import as_data
from dgl_bayes_gsl.data.schema import Schema
from dgl_bayes_gsl.features.columns import Numbers
from dgl_bayes_gsl.features.tables import TableEncoder
from tests.estimators.data import CLASSES, EDGES, LINKS, NAMES, TABLE, TRAIN, N, estimator

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

_random = np.random.default_rng(0)
WHOLE = _random.integers(5000, size=200)
AMOUNTS = _random.integers(-(10**8), 10**8, 200) / 100
TIMES = pd.Timestamp("2020-01-01") + pd.to_timedelta(_random.integers(2 * 10**6, size=200), "min")
NORMAL = _random.normal(size=200)


def table(cells):
    return pd.DataFrame({"x": cells})


def fitted(cells):
    return TableEncoder.fit(table(cells), "feat")


def encoded(cells, later=None):
    later = table(cells if later is None else later)
    return fitted(cells).encode(later, len(later), "feat").to_dense()


def numbers(cells, later=None):
    (column,) = fitted(cells).columns
    return column.numbers(table(cells if later is None else later)["x"], "feat")


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "plain": (WHOLE, str),
    "thousands": (WHOLE, "{:,}".format),
    "thousands with points": (WHOLE, lambda x: german(f"{x:,}")),
    "zeros": (WHOLE, "{:06}".format),
    "spaces": (WHOLE, "{:>8} ".format),
    "a unit": (WHOLE, "{} kg".format),
    "bytes": (WHOLE, lambda x: str(x).encode()),
    "thousands as k": (WHOLE, lambda x: f"{x / 1000}k" if x > 999 else str(x)),
    "decimal commas": (AMOUNTS, lambda x: german(str(x))),
    "euros": (AMOUNTS, lambda x: german(f"{x:,.2f}\u00a0€")),
    "dollars": (AMOUNTS, lambda x: f"{'-' * int(x < 0)}${abs(x):,.2f}"),
    "a currency's code": (AMOUNTS, "USD {:,.2f}".format),
    "accounts": (AMOUNTS, lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}"),
    "Swiss": (AMOUNTS, lambda x: f"{x:,.2f}".replace(",", "'")),
    "French": (AMOUNTS, lambda x: german(f"{x:,.2f}".replace(",", "\u202f"))),
    "a true minus": (AMOUNTS, lambda x: str(x).replace("-", "\u2212")),
    "exponents": (AMOUNTS, "{:.12e}".format),
    "percent": (WHOLE / 100, "{}%".format),
    "three decimals": (WHOLE / 1000, "{:.3f}".format),
}


@pytest.mark.parametrize(("values", "spell"), SPELLINGS.values(), ids=SPELLINGS)
def test_numbers_are_read_from_text(values, spell):
    cells = [*map(spell, values)]
    torch.testing.assert_close(encoded(cells).float(), encoded(values).float())
    for row in range(5):  # Alone, a row is read as it was in the fit.
        assert encoded(cells, cells[row : row + 1]).item() == pytest.approx(values[row])


@pytest.mark.parametrize("word", ["unknown", "N/A", "-", "ask Ann", "12-15"])
@pytest.mark.parametrize("count", [1, 150])
@pytest.mark.parametrize("kind", [str, int])
def test_a_stray_word_among_numbers_is_a_gap(word, count, kind):
    cells = [word] * count + [*map(kind, WHOLE[count:])]
    assert encoded(cells).equal(encoded(np.where(np.arange(200) < count, np.nan, WHOLE)))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{x % 40}{'ABCDEF'[x % 6]}" for x in WHOLE],
        [f"{x % 3}.{x % 7}.{x % 11 + 3}" for x in WHOLE],
        [f"{x % 20:05}" for x in WHOLE],
        [f"n{x}" for x in WHOLE],
        [["1", "2", "studio"][x % 3] for x in WHOLE],
        [["yes", "no"][x % 2] for x in WHOLE],
        pd.Categorical(WHOLE.astype(str)),
    ],
    ids=["seats", "versions", "codes", "keys", "rooms", "flags", "declared"],
)
def test_codes_are_no_numbers(cells):
    assert not isinstance(fitted(cells).columns[0], Numbers)


@pytest.mark.parametrize(
    "form",
    [
        *["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%y-%m-%d", "%Y/%m/%d"],
        *["%d %B %Y", "%b %d, %Y", "%d-%b-%y", "%A, %B %dth %Y", "%Y年%m月%d日", " %Y-%m-%d "],
        *["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", "%d%b%Y"],
        *["%a %b %d %H:%M:%S +0000 %Y", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%S.%fZ"],
        *["%B %Y", "%Y-%m", "%m/%Y", "01/%m/%Y"],
        *["%b-%y", "%Y%m%dT%H%M%S", "%d/%b/%Y:%H:%M:%S +0000"],
    ],
)
def test_dates_are_read_from_text(form):
    cells = [*TIMES.strftime(form)]
    expected = numbers(pd.to_datetime(cells, format=form))
    np.testing.assert_array_equal(numbers(cells), expected)
    np.testing.assert_array_equal(numbers(["unknown", *cells]), [np.nan, *expected])
    early = np.flatnonzero(TIMES.day <= 12)[:3]
    np.testing.assert_array_equal(numbers(cells, [cells[i] for i in early]), expected[early])


def test_times_of_day_durations_and_old_years():
    assert numbers(["0:30", "1:05 PM", "2 days 00:00:01"]).tolist() == [1800, 47100, 172801]
    births = pd.to_datetime([f"{year}-03-25" for year in range(1935, 2006)])
    np.testing.assert_array_equal(numbers([*births.strftime("%d/%m/%y")]), numbers(births))


def test_open_ranges_time_objects_and_vectors_as_text():
    assert numbers(["10+ years", "< 1 year", "3 years"]).tolist() == [10, 1, 3]
    assert numbers(TIMES.time).tolist() == (3600 * TIMES.hour + 60 * TIMES.minute).tolist()
    vectors = NORMAL.reshape(-1, 2).round(3)
    for texts in (map(str, vectors), map(str, vectors.tolist())):
        assert encoded([*texts]).equal(encoded(vectors.tolist()))
    assert not isinstance(fitted(TIMES.strftime("%b-%d")).columns[0], Numbers)


def test_a_learner_names_a_column_of_text():
    with pytest.raises(TypeError, match="in column 'b'"):
        LAG(5, 3).fit(EDGES, TABLE.astype({"b": str}), CLASSES, TRAIN)


def test_dates_as_text_give_the_time_and_keep_their_order():
    feat = table(TIMES.strftime("%d/%m/%Y %H:%M"))
    schema, data = Schema.infer(None, feat, WHOLE % 2, None, "x")
    assert data.target.time.tolist() == numbers(TIMES).tolist()
    early = TIMES.day <= 12
    assert schema.read(None, feat[early], None).target.time.equal(data.target.time[early])


AMBIGUOUS = {
    "2 rows.*no row shows the order": (["01/02/2020", "03/04/2020"], None),
    "'25/01/2020' and '01/25/2020' differ": (["25/01/2020", "01/25/2020", "03/04/2020"], None),
    "'01/25/2020' differs from the fit": (["25/01/2020"], ["01/25/2020", "03/04/2020"]),
    "no row shows": (TIMES, ["03/04/2020"]),
    "decimal mark": (["1,5", "2.5", "1,234"], None),
    "1 rows are in another unit": (["$5", "$6", "7 €"], None),
    "is in 'kg'": (["5 kg", "6 kg"], ["7 lb"]),
}


@pytest.mark.parametrize(("message", "columns"), AMBIGUOUS.items(), ids=AMBIGUOUS)
def test_what_can_be_read_in_two_ways_is_refused(message, columns):
    with pytest.raises(ValueError, match=f"feat's column 'x'.*{message}"):
        encoded(*columns)


TOWNS = np.array(["Oslo", "New York", "Rome"])[WHOLE % 3]
UNTIDY = [
    [town, town, town.upper(), f" {town}", town.replace(" ", "  ").encode()][row % 5]
    for row, town in enumerate(TOWNS.tolist())
]


def test_spaces_case_and_bytes_make_no_other_category_unless_it_is_declared():
    assert encoded(UNTIDY).equal(encoded(TOWNS))
    assert encoded(TOWNS, UNTIDY).equal(encoded(TOWNS.astype("S")))
    assert fitted(pd.Categorical(["a", "A"] * 2)).width == 2


PRICES = np.exp(NORMAL)
CHANGED = {
    "larger": (NORMAL, 1000 * NORMAL + 5000, "another unit"),
    "smaller": (NORMAL, NORMAL / 1000, "another unit"),
    "cents": (PRICES, 100 * PRICES, "another unit"),
    "fractions": (WHOLE / 50, WHOLE / 5000, "another unit"),
    "kelvins": (15 + 5 * NORMAL, 288 + 5 * NORMAL, "another unit"),
    "milliseconds": (1.6e9 + WHOLE, 1000 * (1.6e9 + WHOLE), "another unit"),
    "a running total in cents": (PRICES.cumsum(), 100 * PRICES.cumsum(), "another unit"),
    "emptied": (NORMAL, [None] * 200, "empty in 200 of 200 rows"),
    "unknown": (NORMAL, ["n/a"] * 200, "empty in 200 of 200 rows"),
    "zeros": (NORMAL, 0 * NORMAL, "0 in all 200 rows"),
    "no categories": (TOWNS, [""] * 200, "empty in 200 of 200 rows"),
    "unknown categories": (TOWNS, ["N/A"] * 200, "200 rows of categories"),
    "recoded": (TOWNS, WHOLE % 3, "200 rows of categories"),
}


@pytest.mark.parametrize(("cells", "later", "message"), CHANGED.values(), ids=CHANGED)
def test_a_later_column_that_is_emptied_or_rescaled_is_refused(cells, later, message):
    with pytest.raises(ValueError, match=f"feat's column 'x'.*{message}"):
        encoded(cells, later)


def test_so_is_a_matrixs_column():
    matrix = np.column_stack([NORMAL, PRICES])
    with pytest.raises(ValueError, match="column 1 seems to be in another unit"):
        TableEncoder.fit(matrix, "feat").encode(matrix * [1, 100], 200, "feat")


USUAL = {
    "a few far values": (NORMAL, [*NORMAL[:190], *[1e6] * 10]),
    "a small table": (NORMAL, 1000 * NORMAL[:5]),
    "the largest": (PRICES**3, np.sort(PRICES**3)[-20:]),
    "the smallest": (PRICES**3, np.sort(PRICES**3)[:20]),
    "some drift": (NORMAL, 1.5 * NORMAL + 2),
    "later dates": (TIMES, TIMES + pd.Timedelta(days=9000)),
    "later years": (2018 + WHOLE % 2, 2025 + WHOLE % 9),
    "later Unix times": (1.6e9 + WHOLE, 1.7e9 + WHOLE),
    "a new category": (TOWNS, ["Bern"] * 200),
    "new campaigns": ([f"c{i // 25}" for i in range(200)], [f"c{9 + i // 25}" for i in range(200)]),
    "a running total": (PRICES.cumsum(), PRICES.cumsum() + 3 * PRICES.sum()),
}


@pytest.mark.parametrize(("cells", "later"), USUAL.values(), ids=USUAL)
def test_a_later_column_may_have_moved_on(cells, later):
    assert len(encoded(cells, later)) == len(later)


def test_a_total_that_grows_with_the_dates_may_move_on():
    totals = table(WHOLE / 7)
    encoder = TableEncoder.fit(totals, "feat", None, torch.tensor(WHOLE + 500 * NORMAL))
    assert len(encoder.encode(totals + 3000, 200, "feat")) == 200


def test_odd_edge_columns_and_an_index_of_dates_are_fitted():
    feat = TABLE.set_axis(pd.date_range("2020", periods=N, name="date"))
    links = pd.DataFrame({"u": feat.index[EDGES[0]], "v": feat.index[EDGES[1]]})
    links["tags"] = [None] + [["a"]] * (len(links) - 1)
    model = estimator(cv=2).fit(links, feat, CLASSES, time="date")
    assert model.predict(links, feat).index.equals(feat.index)


def test_a_member_for_counts_gets_the_counts():
    counts = np.random.default_rng(0).poisson(rate := np.exp(1 + 0.7 * NORMAL))
    model = NodeRegressor([PoissonRegressor(alpha=0.01)], cv=2, random_state=0, progress=False)
    assert model.fit(None, table(NORMAL), counts).score(None, table(NORMAL), rate) > 0.8


def test_the_report_and_the_file_keep_how_each_column_was_read(tmp_path):
    feat = TABLE.reset_index().assign(
        price=[german(f"{x:,.2f} €") for x in AMOUNTS[:N]],
        joined=["n/a", *TIMES[1:N].strftime("%d/%m/%Y")],
        town=TOWNS[:N],
        plan=NAMES.where(TRAIN).to_numpy(),
    )
    links = LINKS.assign(calls=1 + np.arange(len(LINKS)) % 3)[["calls", "from", "to"]]
    with sklearn.config_context(transform_output="pandas"):
        model = estimator(cv=2).fit(links, feat, feat["plan"])
    model.save(tmp_path / "model")
    loaded = NodeClassifier.load(tmp_path / "model")
    assert loaded.predict_proba(links, feat).equals(model.predict_proba(links, feat))
    assert loaded.report().read_as == dict.fromkeys("abcde", "numbers") | {
        "id": "keys",
        "price": "numbers, from text in '€' with decimal commas",
        "joined": "dates, from text with the day first, of which 1 held none and count as missing",
        "town": "categories",
        "plan": "left out, as it gives the labels away",
        ("edges", "from"): "sources of edges",
        ("edges", "to"): "targets of edges",
        ("edges", "calls"): "numbers",
    }
    assert 'The column "plan" was left out' in repr(model.report())
    assert "town" not in repr(model.report())
    with pytest.raises(ValueError, match="'a' seems to be in another unit"):
        loaded.predict(links, feat.assign(a=1000 * feat["a"]))


def test_a_learner_matches_columns_by_name(tmp_path):
    model = LAG(5, 3)
    model.fit(EDGES, TABLE, CLASSES, TRAIN, epochs=2, calibrate=False, progress=False)
    model.save(tmp_path / "model")
    expected, copy = model.predict(EDGES, TABLE), LAG(5, 3)
    copy.load_state_dict(model.state_dict())
    for learner in (model, copy.eval(), LAG.load(tmp_path / "model")):
        assert learner.predict(EDGES, TABLE[list("cabed")].assign(f="more")).equal(expected)
    assert model.predict(EDGES, TABLE.to_numpy()).equal(expected)
    with pytest.raises(ValueError, match="feat lacks the column 'a'"):
        model.predict(EDGES, TABLE.rename(columns={"a": "z"}))


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i4", ">u2", "u8"])
def test_any_byte_order_and_width(dtype):
    cells = WHOLE.astype(dtype)
    assert as_tensor(cells, "feat").tolist() == WHOLE.tolist()
    feat = pd.DataFrame({"x": cells}, np.arange(1, 201).astype(dtype))
    links = pd.DataFrame(1 + EDGES.T.astype(dtype)).astype(dtype)
    model = estimator(cv=2).fit(links, feat, (WHOLE > 2500).astype(dtype))
    assert model.score(links, feat, (WHOLE > 2500).astype(dtype)) > 0.9


def test_large_unsigned_numbers_and_repeated_entries_do_not_wrap_around():
    assert as_tensor(np.array([2**63], "u8"), "feat").item() == 2**63
    repeats = scipy.sparse.coo_array((np.ones(256, "u1"), ([0] * 256, [1] * 256)), (2, 2))
    assert as_data(repeats, "feat").to_dense()[0, 1] == 256
    assert Schema().read(repeats, np.eye(2), None).edges.weight.tolist() == [256]
