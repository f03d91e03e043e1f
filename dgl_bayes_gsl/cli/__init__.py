"""The command ``dgl-bayes-gsl``, as docs/command.md describes it.

``commands`` parses the arguments into a ``request``, and ``paths`` checks the outputs. These and
``messages`` import no torch, so that help and usage errors come at once. ``job`` runs the rest:

- ``files`` reads each file's cells, and ``layout`` finds the ``table`` among them. ``typos``
  points out doubtful cells, and ``decimals`` settles doubtful numbers.
- ``keys`` and ``links`` work out the ``plan`` that joins the tables. A ``saved`` model has the
  plan of its fit.
- ``target`` reads the labels, and ``results`` makes and writes the table of predictions.

Cells of text stay text here. The estimators type them, as they do a DataFrame's.
"""
