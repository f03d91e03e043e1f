"""Format 2: an estimator's records lacked the constants that their answers depend on.

A learner's file needs no change. ``Options.earlier`` supplies what its recipe lacks.
"""

from typing import Any

_VIEW_OPTIONS = {
    "smoothing_hops": (1, 2, 4, 8, 16),
    "smoothed_directions": 128,
    "topics": ((0, 8), (0, 32), (2, 24), (4, 8), (4, 64), (8, 24)),
    "plain_topics": 32,
    "position_widths": (4, 16, 128),
    "label_hops": (1, 2, 4, 8),
    "label_folds": 3,
}
_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "coding": {"caution": 0.5, "floor": 1e-6},
    "fit": {"n_draws": 32, "group_size": 2000, "picks_per_group": 200},
    "forest": {"directions": 32},
    "layout": {"reads_own_weight": False},
    "learner member": {"least_trust": 0.05},
    "memory": {"same_nodes": 0.5, "same_edges": 0.5, "same_features": 0.9, "position_reach": 4},
    "process member": {"view_options": {"view options": _VIEW_OPTIONS}},
}


def record(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    return fields | _ADDED_FIELDS.get(name, {})
