"""``python -m dgl_bayes_gsl`` is the command ``dgl-bayes-gsl``."""

from dgl_bayes_gsl.cli.commands import main

if __name__ == "__main__":
    main(prog_name="dgl-bayes-gsl")
