"""Classes or values, and which labels are unknown."""

import pandas as pd
import pytest

from dgl_bayes_gsl.cli.request import Request
from dgl_bayes_gsl.cli.target import read_target


def target_of(cells, **options):
    labels = pd.Series([cell or None for cell in cells.split("|")], name="y").rename(
        lambda n: n + 2
    )
    return read_target(labels, "nodes.csv", Request((), **options))


@pytest.mark.parametrize(
    ("cells", "options", "labels"),
    [
        ("None|NA||mild", {}, ["None", "NA", "", "mild"]),
        ("EU|na|NA|EU", {"missing": ("NA",)}, ["EU", "", "", "EU"]),
        ("Dog|dog|dog|cat", {}, ["dog", "dog", "dog", "cat"]),
        ("1|0|1|0|1.0", {}, ["1", "0", "1", "0", "1"]),
        ("0.5|1.5|2.5", {"task": "classes"}, ["0.5", "1.5", "2.5"]),
        ("1|0|1|0", {"task": "values"}, [1, 0, 1, 0]),
        ("12|30|45|7", {}, [12, 30, 45, 7]),
        ("1,5|1.234,5|n/a||-999", {"missing": ("-999",)}, [1.5, 1234.5, "", "", ""]),
        ("1.234|2.345|3.456", {}, [1.234, 2.345, 3.456]),
        ("1,234|2,345|7", {"decimal": ","}, [1.234, 2.345, 7]),
        ("1,234|2,345|7", {"decimal": "."}, [1234, 2345, 7]),
    ],
)
def test_labels_are_read_and_their_kind_is_said(cells, options, labels):
    target, are_values = target_of(cells, **options), not isinstance(labels[0], str)
    assert target.labels.astype(object).fillna("").tolist() == labels
    assert target.are_values == are_values
    assert f"as {'values' if are_values else 'classes'}" in target.sentences[0]


def test_a_word_that_may_mean_unknown_is_pointed_out():
    assert "'NA' counts as a class. Pass --missing NA" in target_of("EU|NA").sentences[1]
    assert "'#DIV/0!' count as unknown, in 1 row" in target_of("1.5|#DIV/0!|2").sentences[1]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ("1|2|3|4|5|6|7|8|about 9", {}, "line 10: the column 'y' holds 'about 9', which is no"),
        ("7|1,234|2,345", {}, "line 3: .* '1,234', which can be read in two ways. Pass --decimal"),
        ("cat|dog", {"task": "values"}, "'cat', which is no number"),
        ("||", {}, "is empty"),
    ],
)
def test_doubtful_labels_are_refused(cells, options, message):
    with pytest.raises(ValueError, match=message):
        target_of(cells, **options)
