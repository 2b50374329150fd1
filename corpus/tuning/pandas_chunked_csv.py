"""pandas aggregates a CSV file in chunks, several times over."""
# family: third-party
# truth: healthy

import os
import tempfile

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
sales = pd.DataFrame(rng.integers(0, 500, (400_000, 4)), columns=["shop", "item", "day", "units"])
with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "sales.csv")
    sales.to_csv(path, index=False)
    for _ in range(8):
        totals = pd.DataFrame()
        for chunk in pd.read_csv(path, chunksize=100_000):
            table = chunk.pivot_table("units", "shop", "item", aggfunc="sum")
            totals = totals.add(table, fill_value=0)
        print(totals.rolling(7).mean().max().max())
