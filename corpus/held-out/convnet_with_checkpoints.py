"""A small convolutional network trains with validation and checkpoints."""
# family: training
# truth: healthy

import tempfile

import keras
import numpy as np
from keras import layers

x, y = np.random.rand(1500, 28, 28, 1).astype("float32"), np.random.randint(0, 10, 1500)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Conv2D(16, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.3),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
with tempfile.TemporaryDirectory() as folder:
    checkpoint = keras.callbacks.ModelCheckpoint(f"{folder}/model.keras")
    model.fit(x, y, epochs=7, validation_split=0.2, callbacks=[checkpoint], verbose=0)
