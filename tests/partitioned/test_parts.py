"""The sparse product, rows, medians and keys in partitions, against NumPy and pandas."""

import numpy as np
import pandas as pd
import pytest
import torch

from dgl_bayes_gsl.ops.product import SparseMatrix
from dgl_bayes_gsl.partitioned import product
from dgl_bayes_gsl.partitioned.keys import KeyIndex
from dgl_bayes_gsl.partitioned.parts import Parts, bounds_of, starts_of
from dgl_bayes_gsl.partitioned.rows import PartitionedRows, middle_values, taken


def partitioned(values, sizes):
    return PartitionedRows(Parts.of(values.split(sizes)), sizes, values)


def whole(rows):
    return torch.cat(rows.parts.compute())


@pytest.mark.parametrize("seed", range(4))
def test_both_forms_of_the_product_give_the_same_bits_in_any_order(seed, monkeypatch):
    monkeypatch.setattr("dgl_bayes_gsl.ops.product._BAND", 4)
    monkeypatch.setattr(product, "_ENTRIES_AT_ONCE", 30)
    torch.manual_seed(seed)
    row, column, weight = torch.randint(13, (400,)), torch.randint(21, (400,)), torch.rand(400)
    state, dense = torch.randn(21, 1 + 6 * seed), np.zeros((13, 21))
    np.add.at(dense, (row, column), weight.double().numpy())
    in_memory = SparseMatrix.of(row, column, weight, 13) @ state
    np.testing.assert_allclose(in_memory, dense @ state.double().numpy(), rtol=1e-7)

    sizes, chunks, order, parts = [6, 0, 7], [9, 1, 0, 11], torch.randperm(400), []
    for start, size in zip(bounds_of(sizes).tolist(), sizes, strict=False):
        own = order[(row[order] >= start) & (row[order] < start + size)]
        entries = row[own] - start, column[own], weight[own]
        parts.append(SparseMatrix.of(*entries, size, starts_of(chunks)))
        assert sorted(zip(*(part.tolist() for part in parts[-1].entries()), strict=True)) == sorted(
            zip(entries[0].tolist(), entries[1].tolist(), strict=True)
        )
    matrix = product.PartitionedMatrix(Parts.of(parts), sizes)
    assert whole(matrix @ partitioned(state, chunks)).equal(in_memory)


def test_operations_on_rows_work_by_partition_and_others_are_refused():
    def formula(x):
        first, second = x.split([1, 2], dim=1)
        return torch.cat(
            [torch.nn.functional.normalize(second), (first * 2).where(first > 0, 0)], 1
        )

    values = torch.randn(9, 3)
    rows, wanted = partitioned(values, [4, 0, 5]), torch.tensor([8, 0, 4, 0])
    torch.testing.assert_close(whole(formula(rows)), formula(values))
    assert taken([rows], wanted)[0].equal(values[wanted])
    for mixing in (lambda: rows.mean(dim=0), lambda: rows[:2], lambda: torch.cat([rows, rows])):
        with pytest.raises(TypeError, match="mixes rows"):
            mixing()


@pytest.mark.parametrize("count", [1, 2, 7, 500])
def test_the_middle_values_are_exact(count):
    values = np.random.default_rng(count).standard_cauchy(count).astype(np.float32)
    ascending = np.sort(values)
    expected = count, ascending[(count - 1) // 2], ascending[count // 2]
    assert middle_values(Parts.of(np.array_split(values, 3))) == expected


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ([5, -7, 12, 2**60], ["-7", " 005", 12.0, 2**60, "x", None]),
        (["a", "B", "007", "é"], [" B ", "A", 7, "é", "c", None]),
    ],
)
def test_every_spelling_of_a_key_finds_its_row(keys, named):
    parts = Parts.of([pd.Index(keys[:1]), pd.Index(keys[1:3]), pd.Index(keys[3:])])
    index = KeyIndex.of(parts, bounds_of([1, 2, 1]), isinstance(keys[0], int), "feat")
    assert index.rows_in_memory(pd.Index(named, dtype=object), "graph").tolist() == [
        1,
        0,
        2,
        3,
        -1,
        -1,
    ]
