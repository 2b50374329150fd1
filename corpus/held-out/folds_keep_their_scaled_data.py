"""Five-fold cross-validation stores each fold's scaled training matrix with its score."""
# family: leak-per-fold
# truth: growing
# cured: yes

import sys

import keras
import numpy as np
from keras import layers
from sklearn.model_selection import KFold

CURED = "--cured" in sys.argv

x = np.random.rand(9000, 900).astype("float32")
y = (x[:, 0] > 0.5).astype("float32")
model = keras.Sequential([keras.Input((900,)), layers.Dense(1, activation="sigmoid")])
model.compile("sgd", "binary_crossentropy")
initial = model.get_weights()
results = []
for train, test in KFold(5).split(x):
    mean = x[train].mean(axis=0)
    scaled = x[train] - mean  # blame
    model.set_weights(initial)
    for _ in range(2):
        for start in range(0, len(train), 60):
            model.train_on_batch(scaled[start : start + 60], y[train[start : start + 60]])
    score = model.test_on_batch(x[test] - mean, y[test])
    results.append({"score": score, "data": None if CURED else scaled})
print(np.mean([result["score"] for result in results]))
