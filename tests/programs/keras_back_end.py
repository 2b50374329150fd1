"""Keras 3, on the back end that KERAS_BACKEND names, keeps each batch's outputs."""

import keras
import numpy as np

model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(2048, name="wide")])
model.compile("adam", "mse", jit_compile=False)
model.fit(np.zeros((512, 64), "f4"), np.zeros((512, 2048), "f4"), batch_size=64, verbose=0)
rows, outputs = keras.ops.zeros((256, 64)), []
for _ in range(400):
    outputs.append(model(rows))
