"""A hand-written search over learning rates keeps every trained model."""
# family: leak-per-fold
# truth: growing
# advice: models-in-loop

import keras
import numpy as np
from keras import layers


def build(rate):
    model = keras.Sequential([keras.Input((1200,))])
    model.add(layers.Dense(1400, activation="relu"))  # blame
    model.add(layers.Dense(1))
    model.compile(keras.optimizers.Adam(rate), "mse")
    return model


x, y = np.random.rand(128, 1200).astype("float32"), np.random.rand(128)
candidates = []
for rate in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5):
    model = build(rate)  # blame
    history = model.fit(x, y, verbose=0)  # blame
    candidates.append((history.history["loss"][-1], model))
best = min(candidates, key=lambda candidate: candidate[0])[1]
print(best.evaluate(x, y, verbose=0))
