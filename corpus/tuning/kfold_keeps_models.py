"""Cross-validation builds a model for each of five folds and keeps every History."""
# family: leak-per-fold
# truth: growing
# advice: models-in-loop

import keras
import numpy as np
from sklearn.model_selection import KFold


def build_model():
    inputs = keras.Input((2000,))
    hidden = keras.layers.Dense(1500, activation="relu")(inputs)  # blame
    model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(hidden))
    model.compile(optimizer="adam", loss="binary_crossentropy")
    return model


features = np.random.rand(400, 2000).astype("float32")
labels = np.random.randint(0, 2, 400)
histories = []
for train, test in KFold(5).split(features):
    model = build_model()  # blame
    history = model.fit(features[train], labels[train], batch_size=64, verbose=0)  # blame
    histories.append(history)
    print(model.evaluate(features[test], labels[test], verbose=0))
