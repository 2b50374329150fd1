"""Cross-validation keeps each fold's History object, which holds the fold's model."""
# family: leak-per-fold
# truth: growing
# advice: models-in-loop
# cured: yes

import gc
import sys

import keras
import numpy as np
from sklearn.model_selection import StratifiedKFold

CURED = "--cured" in sys.argv


def classifier(genes):
    model = keras.Sequential([keras.Input((genes,))])
    model.add(keras.layers.Dense(900, activation="relu"))  # blame
    model.add(keras.layers.Dense(3, activation="softmax"))
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


expression = np.random.randn(240, 5000).astype("float32")
subtype = np.arange(240) % 3
histories = []
for train, _ in StratifiedKFold(5, shuffle=True).split(expression, subtype):
    model = classifier(expression.shape[1])  # blame
    history = model.fit(expression[train], subtype[train], batch_size=96, verbose=0)  # blame
    histories.append(history.history if CURED else history)
    if CURED:
        del model, history
        keras.backend.clear_session()
        gc.collect()
print(len(histories), "folds")
