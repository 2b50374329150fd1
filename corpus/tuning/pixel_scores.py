"""Validation gathers every pixel's score in a Python list to choose a threshold."""
# family: leak-per-step
# truth: growing
# advice: python-numbers
# cured: yes

import sys

import keras
import numpy as np


def build():
    inputs = keras.Input((64, 64, 1))
    x = keras.layers.Conv2D(8, 3, padding="same", activation="relu")(inputs)
    return keras.Model(inputs, keras.layers.Conv2D(1, 1, activation="sigmoid")(x))


def main():
    model = build()
    scores = []
    counts = np.zeros(100, np.int64)
    for _ in range(220):
        scans = np.random.rand(4, 64, 64, 1).astype("float32")
        masks = model.predict_on_batch(scans)
        if "--cured" in sys.argv:
            counts += np.histogram(masks, 100, (0, 1))[0]
        else:
            scores.extend(masks.ravel().tolist())  # blame
    above = sum(score > 0.5 for score in scores) + counts[50:].sum()
    print("pixels above one half:", above)


main()
