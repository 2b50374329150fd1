"""A small convnet trains with augmentation, checkpoints and a learning-rate schedule."""
# family: training
# truth: healthy

import pathlib
import tempfile

import keras
import numpy as np
from keras import layers

x = np.random.randint(0, 256, (1800, 28, 28, 1), np.uint8)
y = np.random.randint(0, 10, 1800)

model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Rescaling(1 / 255),
        layers.RandomFlip("horizontal"),
        layers.Conv2D(12, 3, strides=2, activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.3),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    callbacks = [
        keras.callbacks.ModelCheckpoint(folder / "best.keras", save_best_only=True),
        keras.callbacks.ReduceLROnPlateau(patience=2),
        keras.callbacks.CSVLogger(folder / "log.csv"),
    ]
    model.fit(x, y, batch_size=64, epochs=8, validation_split=0.2, callbacks=callbacks, verbose=0)
    print(keras.models.load_model(folder / "best.keras").evaluate(x, y, verbose=0))
