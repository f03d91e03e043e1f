from . import curvature as curvature
from . import depth as depth
from . import distributed as distributed
from . import metrics as metrics
from . import structure as structure
from .curvature.backends import GraphEF as GraphEF
from .curvature.backends import GraphGGN as GraphGGN
from .curvature.evidence import log_evidence as log_evidence
from .curvature.graph_model import GraphModel as GraphModel
from .curvature.link_model import LinkModel as LinkModel
from .curvature.node_model import NodeModel as NodeModel
from .curvature.predictive import node_predictive as node_predictive
from .depth.gnn import DepthGNN as DepthGNN
from .estimators.classifier import NodeClassifier as NodeClassifier
from .estimators.regressor import NodeRegressor as NodeRegressor
from .nn.hop import reweight_for_norm as reweight_for_norm
from .posthoc.laplace_gnn import LaplaceGNN as LaplaceGNN
from .structure.lag import LAG as LAG

__version__: str
