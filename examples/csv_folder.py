"""Read a folder in the layout of DGL's ``CSVDataset``, with pandas and PyYAML alone."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from csv_table import Table

MASKS = "train_mask", "val_mask", "test_mask"


def read_folder(folder: Path) -> dict:
    """The edges and node data of the folder's first graph. Nodes are in the order of their ids."""
    meta = read_meta(folder / "meta.yaml")
    (node_meta,), (edge_meta,) = meta["node_data"], meta["edge_data"]
    nodes, edges = (read_first_graph(folder, meta, part) for part in (node_meta, edge_meta))
    id_field = node_meta.get("node_id_field", "node_id")
    ids = sort_by_id(nodes, id_field)

    ends = edge_meta.get("src_id_field", "src_id"), edge_meta.get("dst_id_field", "dst_id")
    arrays = {"edges": np.stack([positions(edges, end, ids) for end in ends])}
    arrays |= {name: nodes.flags(name) for name in MASKS if nodes.find(name)}
    arrays["label"] = read_labels(nodes, arrays.get("train_mask"))
    if nodes.find("feat"):
        arrays["feat"] = nodes.numbers("feat")
        nodes.refuse("feat", np.isnan(arrays["feat"]).any(1), "is missing. Every node needs one.")

    read = [id_field, node_meta.get("graph_id_field", "graph_id"), "feat", "label", *MASKS]
    if unread := sorted(set(nodes.rows) - {"", *map(nodes.find, read)}):
        print(f"{nodes.path}: ignoring {unread}, and reading only {read}.", file=sys.stderr)
    return arrays


def read_meta(path: Path) -> dict:
    try:
        meta = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from None
    match meta:
        case {"node_data": [{"file_name": str()}], "edge_data": [{"file_name": str()}]}:
            return meta
    raise SystemExit(f"{path} must list one file_name under node_data and one under edge_data.")


def read_first_graph(folder: Path, meta: dict, part: dict) -> Table:
    """A file's rows for the first graph that ``graph_data`` lists, or else the nodes' file."""

    def read(part: dict) -> tuple[Table, str]:
        table = Table(folder / part["file_name"], meta.get("separator", ","))
        return table, part.get("graph_id_field", "graph_id")

    table, field = read(part)
    if table.find(field):
        graphs, graphs_field = read(meta.get("graph_data") or meta["node_data"][0])
        table.rows = table.rows[table.text(field).isin(graphs.text(graphs_field)[:1])]
    return table


def sort_by_id(nodes: Table, field: str) -> pd.Index:
    """Sort the rows and return their ids: numbers if all are distinct ones, otherwise text."""
    text = nodes.text(field)
    if text.empty:
        raise SystemExit(f"{nodes.path} lists no node.")
    nodes.refuse(field, text == "", "is blank. Every node needs an id.")
    nodes.refuse(field, text.duplicated(), "is the id of an earlier row too.")
    numbers = pd.to_numeric(text, errors="coerce")
    ids = (numbers if numbers.notna().all() and numbers.is_unique else text).sort_values()
    nodes.rows = nodes.rows.loc[ids.index]
    return pd.Index(ids)


def positions(edges: Table, field: str, ids: pd.Index) -> np.ndarray:
    ends = edges.text(field)
    if pd.api.types.is_numeric_dtype(ids):
        ends = pd.to_numeric(ends, errors="coerce")
    found = ids.get_indexer(ends)
    edges.refuse(field, found < 0, "is the id of no node.")
    return found


def read_labels(nodes: Table, train_mask: np.ndarray | None) -> np.ndarray:
    """The labels, once it is clear what they mean."""
    labels = nodes.labels("label")
    if labels.shape[1] > 1:
        is_flags = (np.isin(labels, [0, 1]) | np.isnan(labels)).all(1)
        nodes.refuse("label", ~is_flags, "is neither one number nor a list of 0 and 1.")
        return labels

    labels = labels[:, 0]
    known = labels[~np.isnan(labels)]
    values = set(known)
    if (known % 1).any() or values == {-1, 1}:
        return labels
    if len(values) > max(20, len(known) / 2):
        reason = "is one of too many whole numbers for classes. For regression, scale to fractions."
        nodes.refuse("label", labels == known.max(), reason)
    # One negative number beside the classes marks a missing label, but -1, 0, 1 is also a scale.
    is_negative = labels < 0
    may_be_classes = values <= {-1, 0, 1} or len(set(labels[is_negative])) > 1
    if may_be_classes and (train_mask is None or train_mask[is_negative].any()):
        reason = (
            "may be a class or a missing label. Number the classes from 0 or name them, and leave "
            "a missing label blank or out of train_mask."
        )
        nodes.refuse("label", is_negative, reason)
    return labels
