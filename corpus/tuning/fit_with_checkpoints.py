"""A convolutional classifier is fitted with validation, checkpoints and a final save."""
# family: training
# truth: healthy

import pathlib
import tempfile

import keras
import numpy as np
from keras import layers

x = np.random.randint(0, 256, (3000, 28, 28, 1)).astype("float32") / 255
y = keras.utils.to_categorical(np.random.randint(0, 10, 3000))
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Conv2D(8, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.3),
        layers.Dense(128, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "categorical_crossentropy", metrics=["accuracy"])
with tempfile.TemporaryDirectory() as name:
    folder = pathlib.Path(name)
    callbacks = [
        keras.callbacks.ModelCheckpoint(folder / "epoch-{epoch}.keras"),
        keras.callbacks.CSVLogger(folder / "log.csv"),
        keras.callbacks.ReduceLROnPlateau(patience=2),
    ]
    model.fit(x, y, batch_size=64, epochs=8, validation_split=0.2, callbacks=callbacks, verbose=2)
    model.save(folder / "final.keras")
    print(keras.models.load_model(folder / "final.keras").evaluate(x, y, verbose=0))
