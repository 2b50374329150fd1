"""A stream's embeddings are accumulated with np.concatenate to compute their mean."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import keras
import numpy as np

encoder = keras.Sequential([keras.Input((100,)), keras.layers.Dense(1024, activation="tanh")])
seen = np.zeros((0, 1024), dtype="float32")
for _ in range(90):
    embeddings = encoder.predict_on_batch(np.random.rand(256, 100))
    if "--cured" in sys.argv:
        embeddings = embeddings.mean(axis=0, keepdims=True)
    seen = np.concatenate([seen, embeddings])  # blame
print(seen.mean(axis=0)[:4])
