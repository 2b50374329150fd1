"""Four epochs' validation scores are kept as lists of Python floats."""
# family: leak-per-epoch
# truth: growing
# advice: python-numbers kept-tensors
# cured: yes

import sys

import keras
import numpy as np

x = np.random.rand(8000, 50).astype("float32")
y = (np.random.rand(8000, 100) > 0.9).astype("float32")
tagger = keras.Sequential([keras.Input((50,)), keras.layers.Dense(100, activation="sigmoid")])
tagger.compile("rmsprop", "binary_crossentropy")

report = {"loss": [], "scores": []}
for _ in range(4):
    report["loss"] += tagger.fit(x, y, batch_size=16, verbose=0).history["loss"]
    scores = tagger.predict(x, batch_size=500, verbose=0)
    if "--cured" in sys.argv:
        scores = scores.mean(axis=0)
    report["scores"].append(scores.tolist())  # blame
print(report["loss"])
