"""Classify the rows of one CSV file, given the edges in another. By default: made-up customers."""

import argparse
from pathlib import Path

import pandas as pd

from dgl_bayes_gsl import NodeClassifier

DATA = Path(__file__).parent / "data"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("nodes", nargs="?", help="a CSV file whose first column holds the nodes' keys")
parser.add_argument("edges", nargs="?", help="one whose first two columns name each edge's ends")
parser.add_argument("--label", help="the column to predict, empty where unknown; the last one")
parser.add_argument("--members", nargs="+", help="the models to pool; all that suit the data")
parser.add_argument("--output", help="a CSV file for every node's label and probabilities")
parser.add_argument("--plot", help="a file for the report's picture; needs matplotlib")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
if arguments.nodes and not arguments.edges:
    parser.error("give a file of edges after the file of nodes")

# Keys are read as text, so that 007 and 7 stay apart, and NA is a name.
as_text, path = {"dtype": str, "keep_default_na": False}, arguments.nodes or DATA / "customers.csv"
nodes = pd.read_csv(path, index_col=0).set_index(pd.read_csv(path, **as_text).iloc[:, 0])
edges = pd.read_csv(arguments.edges or DATA / "calls.csv", **as_text)
if not arguments.nodes:
    del nodes["spend"]  # It is the target of the manual's regression.
column = arguments.label or nodes.columns[-1]
if column not in nodes:
    parser.error(f"--label must be one of {', '.join(nodes)}")
labels = nodes.pop(column)
print(f"{len(nodes):,} nodes, {len(edges):,} edges, {labels.count():,} known values of {column}")

model = NodeClassifier(arguments.members, random_state=arguments.seed).fit(edges, nodes, labels)
print(model.report(), end="\n\n")

predictions = model.predict_proba(edges, nodes).round(3)
predictions.insert(0, f"predicted {column}", model.predict(edges, nodes))
print(predictions[labels.isna()].head(), end="\n\n")
print("Labels to check:", *model.doubtful_labels(3).ids)
if n_unlabelled := int(labels.isna().sum()):
    print("Nodes to label next:", *model.next_to_label(edges, nodes, min(5, n_unlabelled)))

if arguments.output:
    predictions.to_csv(arguments.output)
if arguments.plot:
    model.report().plot()[0].figure.savefig(arguments.plot, dpi=90)
