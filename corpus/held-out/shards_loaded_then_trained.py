"""Shards are read into a list, joined into one array and then trained on."""
# family: loading
# truth: healthy

import tempfile

import keras
import numpy as np
from keras import layers

with tempfile.TemporaryDirectory() as folder:
    for number in range(20):
        np.save(f"{folder}/{number}.npy", np.random.rand(800, 1000).astype("float32"))
    x = np.concatenate([np.load(f"{folder}/{number}.npy") for number in range(20)])
model = keras.Sequential(
    [keras.Input((1000,)), layers.Dense(64, activation="relu"), layers.Dense(1)]
)
model.compile("adam", "mse")
for _ in range(8):
    for start in range(0, len(x), 128):
        model.train_on_batch(x[start : start + 128], x[start : start + 128, 0])
