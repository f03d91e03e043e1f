"""Write customers.csv and calls.csv: 400 made-up customers, and who calls whom.

They are links to the files of the package's demo.
"""

from pathlib import Path

import numpy as np
import pandas as pd

N_NODES, N_LABELS, N_MISTAKES, N_EDGES, RANDOM_SHARE = 400, 150, 3, 1200, 0.3
PLANS, REGIONS = np.array(["basic", "business", "family"]), np.array(["city", "coast", "hills"])

rng = np.random.default_rng(0)
plan = rng.integers(3, size=N_NODES)
keys = pd.Index([f"C{row:03}" for row in range(N_NODES)], name="customer")

src, anyone = rng.integers(N_NODES, size=(2, N_EDGES))
alike = [rng.choice(np.flatnonzero(plan == own)) for own in plan[src]]
dst = np.where(rng.random(N_EDGES) < RANDOM_SHARE, anyone, alike)
calls = pd.DataFrame({"caller": keys[src], "callee": keys[dst]})[src != dst].drop_duplicates()

age = pd.Series(rng.normal(np.array([32, 44, 42])[plan], 9).clip(18).round(), dtype="Int64")
minutes = rng.lognormal(np.array([4.6, 5.4, 4.8])[plan], 0.45).round().astype(int)
# A customer spends more beside callers who talk a lot.
nearby = pd.Series(np.log(minutes)[[*dst, *src]]).groupby(np.array([*src, *dst])).mean()
spend = 8 * np.log(minutes) + 25 * nearby.reindex(range(N_NODES), fill_value=5) - 110
recorded, is_known = plan.copy(), rng.permutation(N_NODES) < N_LABELS
mistaken = np.flatnonzero(is_known)[:N_MISTAKES]
recorded[mistaken] = (plan[mistaken] + 1) % 3
customers = pd.DataFrame(
    {
        "age": age.where(rng.random(N_NODES) > 0.1),
        "region": REGIONS[np.where(rng.random(N_NODES) < 0.4, plan, rng.integers(3, size=N_NODES))],
        "joined": np.datetime64("2020-01-01") + rng.integers(1500, size=N_NODES),
        "minutes": minutes,
        "spend": (spend + rng.normal(0, 3, N_NODES)).round(2).where(is_known),
        "plan": pd.Series(PLANS[recorded]).where(is_known),
    }
).set_index(keys)

customers.to_csv(Path(__file__).with_name("customers.csv"))
calls.to_csv(Path(__file__).with_name("calls.csv"), index=False)
print("Recorded with the wrong plan:", *keys[mistaken])
