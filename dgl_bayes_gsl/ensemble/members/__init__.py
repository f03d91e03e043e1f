"""The models that an estimator stacks. A new one takes a file and a line in ``MEMBERS``."""

from dgl_bayes_gsl.ensemble.members.boosting import Boosting
from dgl_bayes_gsl.ensemble.members.forest import Forest
from dgl_bayes_gsl.ensemble.members.learners import DepthModel, LagModel
from dgl_bayes_gsl.ensemble.members.member import Member
from dgl_bayes_gsl.ensemble.members.process import ProcessModel
from dgl_bayes_gsl.ensemble.members.residual import ResidualModel

MEMBERS = {
    "lag": Member(LagModel),
    "depth": Member(DepthModel, "trusted"),
    "process": Member(ProcessModel),
    "trusted_process": Member(ProcessModel, "trusted"),
    "trees": Member(Forest),
    "boosting": Member(Boosting),
    "residual": Member(ResidualModel),
    "process_no_graph": Member(ProcessModel, "none"),
    "trees_no_graph": Member(Forest, "none"),
}
