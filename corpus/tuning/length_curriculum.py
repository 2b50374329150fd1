"""A text model trains on longer sequences in stages, then stays at the longest."""
# family: training
# truth: healthy

import keras
import numpy as np

tokens = keras.Input((None,), dtype="int32")
x = keras.layers.Embedding(2000, 32)(tokens)
x = x + keras.layers.MultiHeadAttention(2, 16)(x, x)
x = keras.layers.GlobalAveragePooling1D()(keras.layers.LayerNormalization()(x))
model = keras.Model(tokens, keras.layers.Dense(1, activation="sigmoid")(x))
model.compile("adam", "binary_crossentropy")

for length in (32, 64, 128, 256, 256, 256, 256, 256, 256):
    for _ in range(8):
        reviews = np.random.randint(0, 2000, (24, length))
        loss = model.train_on_batch(reviews, reviews[:, 0] % 2)
    print(length, loss)
