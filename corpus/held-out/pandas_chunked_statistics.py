"""Pandas reads a table in chunks and each chunk's group means become a tensor."""
# family: third-party
# truth: healthy

import tempfile

import numpy as np
import pandas as pd
import tensorflow as tf

with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/sales.csv"
    pd.DataFrame(np.random.randint(0, 500, (120000, 12))).add_prefix("c").to_csv(path, index=False)
    for _ in range(32):
        for chunk in pd.read_csv(path, chunksize=20000):
            means = tf.constant(chunk.groupby("c0").mean().to_numpy())
print(means.shape)
