"""A smoke test builds a stack of attention blocks and trains it for one step."""
# family: training
# truth: healthy

import keras
import numpy as np
from keras import layers

tokens = keras.Input((64,), dtype="int32")
x = layers.Embedding(8000, 256)(tokens)
for _ in range(4):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
model = keras.Model(tokens, layers.Dense(8000)(x))
model.compile("adamw", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
batch = np.random.randint(8000, size=(8, 65))
assert np.isfinite(model.train_on_batch(batch[:, :-1], batch[:, 1:]))
