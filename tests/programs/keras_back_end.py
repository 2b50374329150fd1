"""Keras 3, on the back end that KERAS_BACKEND names, keeps each batch's outputs."""

import keras
import numpy as np

model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(2048, name="wide")])
model.compile("adam", "mse", jit_compile=False)
batch = np.zeros((64, 64), "f4"), np.zeros((64, 2048), "f4")
rows, outputs = keras.ops.zeros((256, 64)), []
for _ in range(200):
    model.train_on_batch(*batch)
    outputs.append(model(rows))
