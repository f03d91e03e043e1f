"""What the examples' ``--data`` reads from CSV folders and npz files, and what it refuses."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

META = "dataset_name: x\nedge_data:\n- file_name: edges.csv\nnode_data:\n- file_name: nodes.csv\n"
EDGES = "src_id,dst_id\n0,1\n1,2\n3,0\n"
NODES = """node_id,label,train_mask,feat
0,0,True,"0.5, 1"
1,1,True,"1.5, 2"
2,2,False,"2.5, 3"
3,,False,"3.5, 4"
"""


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module("graph_data").load


@pytest.fixture
def read(load, tmp_path):
    def read_files(nodes=NODES, edges=EDGES, meta=META, encoding="utf-8"):
        for name, text in ("nodes.csv", nodes), ("edges.csv", edges), ("meta.yaml", meta):
            (tmp_path / name).write_bytes(text.encode(encoding))
        return load(str(tmp_path))

    return read_files


def table(separator=",", **columns):
    """A file of nodes, from each column's cells joined by ``|``. Labels alternate by default."""
    columns = {name: cells.split("|") for name, cells in columns.items()}
    ids = range(len(next(iter(columns.values()))))
    columns = {"node_id": ids, "label": [i % 2 for i in ids], **columns}
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "\n".join(separator.join(f'"{cell}"' for cell in row) for row in rows)


def ids(mask):
    return mask.nonzero().flatten().tolist()


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text, id="plain"),
        pytest.param(lambda text: "\ufeff" + text.replace("\n", "\r\n"), id="windows"),
        pytest.param(
            lambda text: text.replace("True", "TRUE").replace("False", "FALSE"), id="caps"
        ),
        pytest.param(lambda text: f"\n{text},\n\n ,\n", id="blank rows"),
        pytest.param(lambda text: text.replace("\n", ",,\n"), id="blank columns"),
        pytest.param(lambda text: text.replace(",", " , ").replace("\n", " \n"), id="spaces"),
        pytest.param(str.title, id="titles"),
        pytest.param(lambda text: text.replace("_", " "), id="spaced headers"),
        pytest.param(lambda text: re.sub(r"(?m)^(\d),(\d)", r"\1.0,\2.0", text), id="floats"),
    ],
)
def test_a_folder_is_read_however_it_was_saved(read, save, monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    data = read(save(NODES), save(EDGES), "\ufeff" + META.replace("\n", "\r\n"))
    assert data.edges.tolist() == [[0, 1, 3], [1, 2, 0]]
    assert data.feat.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4]]
    assert (data.task, data.labels.tolist()) == ("classification", [0, 1, 2, -1])
    assert (ids(data.train_mask), ids(data.test_mask)) == ([0, 1], [2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("names", ["10|9|-2|100", "b|a10|a9|C", "007|3|20|1"])
def test_a_folder_is_read_as_dgl_reads_it(load, tmp_path, separator, names):
    dgl = pytest.importorskip("dgl")
    pytest.importorskip("pydantic")
    a, b, c, d = names.split("|")
    nodes = table(
        separator,
        key=f"{names}|{a}|{b}",
        part="5|5|5|5|2|2",
        label="3|1|-1|0|1|1",
        feat="[[1, 2], [3, 4e-3]]|[[5, 6], [7, -8]]|" * 2 + "[[0, 1], [1, 0]]|[[1, 1], [1, 1]]",
        train_mask="1,0|0,1|0,0|1,1|1,0|1,0",
    )
    edges = table(separator, u=f"{a}|{d}|{a}|{a}|{b}", v=f"{c}|{b}|{c}|{b}|{b}", part="5|5|5|2|5")
    (tmp_path / "people.txt").write_text(nodes)
    (tmp_path / "links.txt").write_text(edges)
    (tmp_path / "graphs.txt").write_text("graph_id\n5\n2\n")
    (tmp_path / "meta.yaml").write_text(f"""
        dataset_name: x
        separator: "{separator}"
        node_data: [{{file_name: people.txt, ntype: p, node_id_field: key, graph_id_field: part}}]
        edge_data:
        - {{file_name: links.txt, etype: [p, knows, p], src_id_field: u, dst_id_field: v,
            graph_id_field: part}}
        graph_data: {{file_name: graphs.txt}}
    """)
    data, graph = load(str(tmp_path)), dgl.data.CSVDataset(str(tmp_path), verbose=False)[0]
    assert torch.equal(data.edges, torch.stack(graph.edges()))
    assert torch.equal(data.feat, graph.ndata["feat"].flatten(1))
    assert torch.equal(data.labels, graph.ndata["label"])
    assert torch.equal(data.train_mask, graph.ndata["train_mask"][:, 0].bool())


@pytest.mark.parametrize(
    "cells",
    ["1|||1", "1.0|0.0|NaN|1", "TRUE||false|True", "yes|no|N|Y", "[True, False]|0, 1|0,1|[1 0]"],
)
def test_masks(read, cells):
    data = read(table(Train_Mask=cells))
    assert (ids(data.train_mask), ids(data.test_mask)) == ([0, 3], [1, 2])


def test_training_avoids_the_nodes_that_are_held_out(read):
    data = read(table(test_mask="1||1|||", val_mask="|1||||", label="0|1|0|1|0|"))
    assert (ids(data.train_mask), ids(data.test_mask)) == ([3, 4], [0, 2])
    data = read(table(val_mask="|".join("01" * 30)))
    assert not data.train_mask[1::2].any()


def test_without_masks_the_seed_draws_the_split(read):
    torch.manual_seed(0)
    data = read(table(label="|".join("01" * 30)))
    torch.manual_seed(0)
    assert torch.equal(data.train_mask, torch.rand(60) < 0.6)
    assert torch.equal(data.test_mask, ~data.train_mask)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("-1|1||-1", [0, 1, -1, 0]),
        ("+1|-1.0|1|NA", [1, 0, 1, -1]),
        ("0|1|2|-1", [0, 1, 2, -1]),
        ("0|1|-1|-1", [0, 1, -1, -1]),  # No -1 is in train_mask.
        ("0|1|-100|1", [0, 1, -100, 1]),
        ("1.0|3.0|#N/A|1.0", [1, 3, -1, 1]),
        ("2024|1999||2024", [1, 0, -1, 1]),
        ("dog|cat||émeu, grand", [1, 0, -1, 2]),
        ("25-34|18-24|65+|N/A", [1, 0, 2, -1]),
        ("TRUE|False|NA|true", [1, 0, -1, 1]),
    ],
)
def test_classes(read, cells, classes):
    data = read(table(label=cells, train_mask="1|1||"))
    assert (data.task, data.labels.tolist()) == ("classification", classes)
    assert ids(data.test_mask) == [i for i in (2, 3) if classes[i] >= 0]


def test_fractional_labels_mean_regression(read):
    data = read(table(label="0.5|-1||2.5E+01", train_mask="1|1|1|"))
    assert data.task == "regression"
    assert data.labels[[0, 1, 3]].tolist() == [0.5, -1, 25]
    assert (ids(data.train_mask), ids(data.test_mask)) == ([0, 1], [3])


def test_lists_of_flags_are_several_labels_a_node(read):
    data = read(table(label="[0, 1]|1, 1||[1, 0]", train_mask="1|1|1|"))
    assert (data.task, data.labels.tolist()) == ("multi-label", [[0, 1], [1, 1], [0, 0], [1, 0]])
    assert ids(data.train_mask) == [0, 1]


@pytest.mark.parametrize(
    ("cells", "feat"),
    [
        ("1|2.5|-3|1e2", [[1], [2.5], [-3], [100]]),
        ("0,1|2,5|3,10|1,0", [[0, 1], [2, 5], [3, 10], [1, 0]]),
        ("[1. 2.]|(3, 4)|5, 6,|[True, False]", [[1, 2], [3, 4], [5, 6], [1, 0]]),
    ],
)
def test_features(read, cells, feat):
    assert read(table(feat=cells, train_mask="1|1||")).feat.tolist() == feat


def test_a_folder_needs_no_features_or_edges_and_says_what_it_ignores(read, capsys):
    data = read(table(age="31|45|27|60", train_mask="1|1||"), "src_id,dst_id\n")
    assert (data.feat, data.edges.shape) == (None, (2, 0))
    assert "ignoring ['age']" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "cells", "value"),
    [
        ("label", "0,5|1,25|2,5|3,5", "0,5"),
        ("label", "0|1|0,1|1", "0,1"),
        ("label", "1.234,5|2.345,5|3.456,5|4.567,5", "1.234,5"),
        ("label", "5%|6%|7%|8%", "5%"),
        ("label", "1.5|(2.5)|3|4", "(2.5)"),
        ("label", "0.5|inf|1|2", "inf"),
        ("label", "0|-1|1|1", "-1"),
        ("label", "0|-2|-1|2", "-2"),
        ("label", "0|1|unknown|1", "unknown"),
        ("label", "EU|NA|EU|AS", "NA"),
        ("label", "cat|dog|Cat|dog", "Cat"),
        ("label", "|".join(map(str, range(500, 530))), "529"),
        ("train_mask", "1|2|0|0", "2"),
        ("test_mask", "|train||", "train"),
        ("feat", "1|2,5|3|4", "2,5"),
        ("feat", "1,5|2,05|3,5|4,5", "2,05"),
        ("feat", "0,5, 1,5|0,5, 1,5|0,5, 1,5|0,5, 1,5", "0,5, 1,5"),
        ("feat", "1, 2|1, 2, 3|1, 2|1, 2", "1, 2, 3"),
        ("feat", "1||3|4", ""),
        ("node_id", "0|1|1|3", "1"),
        ("node_id", "0|1||3", ""),
    ],
)
def test_a_doubtful_cell_is_refused_by_name(read, column, cells, value):
    message = rf"nodes\.csv, column '{column}', data row \d+: '{re.escape(value)}'"
    with pytest.raises(SystemExit, match=message):
        read(table(**{column: cells}))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"nodes": table(label="0|-1|1|1", train_mask="1|1|1|")}, "'-1' may be a class"),
        ({"nodes": table(train_mask="0|0|0|0")}, "no node with a 'label' to train on"),
        ({"nodes": table(label="|||")}, "no node with a 'label' to train on"),
        ({"nodes": table(Feat="1|2|3|4", FEAT="1|2|3|4")}, "several columns for 'feat'"),
        ({"nodes": table(label="é|a|é|a"), "encoding": "cp1252"}, r"nodes\.csv as UTF-8"),
        ({"nodes": "node_id,label\n0,0,5\n1,1,5\n"}, r"nodes\.csv.*line 2"),
        ({"nodes": "node_id,label\n"}, "lists no node"),
        ({"edges": EDGES.replace(",", ";")}, r"edges\.csv has no column 'src_id'.*separator"),
        ({"edges": EDGES + "2,7\n"}, r"edges\.csv, column 'dst_id', data row 4: '7'"),
        ({"meta": META + "- file_name: more.csv"}, "one file_name under node_data"),
        ({"meta": META.replace("edges.csv", "links.csv")}, r"Cannot read .*links\.csv"),
        (
            {
                "nodes": table(";", feat="0,5|1,5|2,5|3,5"),
                "edges": EDGES.replace(",", ";"),
                "meta": META + "separator: ;",
            },
            "'0,5' may have a decimal comma",
        ),
    ],
)
def test_a_doubtful_folder_is_refused_by_name(read, files, message):
    with pytest.raises(SystemExit, match=message):
        read(**files)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (np.array([0, 1, 2, 1]), "classification"),
        (np.array([0.5, -1, 2, np.nan], dtype="float32"), "regression"),
        (np.eye(4, 3, dtype="uint8"), "multi-label"),
    ],
)
def test_an_npz_file_keeps_its_labels_and_needs_no_features(load, tmp_path, labels, task):
    empty = np.zeros(0, dtype=int)
    feat = {"feat_data": empty, "feat_indices": empty, "feat_indptr": [0] * 5, "feat_shape": [4, 0]}
    np.savez(tmp_path / "g.npz", edges=[[0], [1]], labels=labels, test_mask=np.eye(2, 4), **feat)
    data = load(str(tmp_path / "g.npz"))
    assert (data.feat, data.task) == (None, task)
    np.testing.assert_array_equal(data.labels.numpy(), labels, strict=True)
    assert ids(data.train_mask) == ([1, 2] if task == "regression" else [1, 2, 3])
