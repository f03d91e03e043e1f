"""Write the folder shop: made-up products, their makers, and shoppers' reviews of them."""

from pathlib import Path

import numpy as np
import pandas as pd

N_PRODUCTS, N_MAKERS, N_SHOPPERS, N_REVIEWS, N_LABELS = 400, 40, 150, 2000, 160
WORDS = np.array(["sturdy", "flimsy", "light", "blue", "red", "small", "large", "new", "classic"])

rng = np.random.default_rng(0)
maker, years = rng.integers(N_MAKERS, size=N_PRODUCTS), rng.integers(1, 40, N_MAKERS)
quality = (years[maker] - 20) / 14 + rng.normal(0, 0.7, N_PRODUCTS)
titles = [
    " ".join([WORDS[int(own + rng.normal() < 0)], *rng.choice(WORDS[2:], 2), f"item {row}"])
    for row, own in enumerate(quality)
]
is_returned = quality + rng.normal(0, 0.4, N_PRODUCTS) < -0.3
products = pd.DataFrame(
    {
        "product": [f"P{row:03}" for row in range(N_PRODUCTS)],
        "title": titles,
        "tags": ["|".join(rng.choice(["home", "garden", "gift", "sale"], 2, False)) for _ in maker],
        "maker": [f"M{row:02}" for row in maker],
        "returns": pd.Series(np.where(is_returned, "many", "few")).where(
            rng.permutation(N_PRODUCTS) < N_LABELS
        ),
    }
)
makers = pd.DataFrame({"maker": [f"M{row:02}" for row in range(N_MAKERS)], "years in trade": years})
reviewed = rng.integers(N_PRODUCTS, size=N_REVIEWS)
reviews = pd.DataFrame(
    {
        "shopper": [f"S{row:03}" for row in rng.integers(N_SHOPPERS, size=N_REVIEWS)],
        "product": products["product"].to_numpy()[reviewed],
        "stars": (3 + quality[reviewed] + rng.normal(0, 1.5, N_REVIEWS))
        .round()
        .clip(1, 5)
        .astype(int),
    }
)

(folder := Path(__file__).with_name("shop")).mkdir(exist_ok=True)
for name, table in {"products": products, "makers": makers, "reviews": reviews}.items():
    table.to_csv(folder / f"{name}.csv", index=False)
