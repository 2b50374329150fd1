"""A scoring loop keeps the exception from each rare bad batch, and with it the batch."""
# family: late-or-slow-leak
# truth: growing
# cured: yes

import sys

import keras
import numpy as np

rng = np.random.default_rng(11)
scorer = keras.Sequential([keras.Input((1500,)), keras.layers.Dense(4, activation="softmax")])


def read_shard(index):
    rows = rng.random((512, 1500), dtype=np.float32)  # blame
    if index % 23 == 22:
        rows[7, 7] = np.nan
    return rows


def score(index):
    rows = read_shard(index)
    if np.isnan(rows).any():
        raise ValueError(f"shard {index} has missing values")
    return scorer.predict_on_batch(rows).argmax(axis=1)


failures = []
totals = np.zeros(4, int)
for shard in range(560):
    try:
        totals += np.bincount(score(shard), minlength=4)
    except ValueError as error:
        failures.append(str(error) if "--cured" in sys.argv else error)
print(totals, len(failures), "shards skipped")
