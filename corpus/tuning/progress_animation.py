"""An autoencoder keeps an enlarged contact sheet from every epoch for an animation."""
# family: leak-per-epoch
# truth: growing

import keras
import numpy as np
from PIL import Image

digits = np.random.rand(1024, 784).astype("float32")
autoencoder = keras.Sequential(
    [
        keras.Input((784,)),
        keras.layers.Dense(48, activation="relu"),
        keras.layers.Dense(784, activation="sigmoid"),
    ]
)
autoencoder.compile("adam", "mse")
animation = []


def draw(epoch, logs):
    tiles = autoencoder(digits[:64]).numpy().reshape(8, 8, 28, 28)
    sheet = (tiles.transpose(0, 2, 1, 3).reshape(224, 224) * 255).astype("uint8")
    picture = Image.fromarray(sheet).convert("RGB")
    animation.append(picture.resize((1120, 1120), Image.Resampling.NEAREST))  # blame


autoencoder.fit(
    digits,
    digits,
    batch_size=64,
    epochs=22,
    verbose=0,
    callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=draw)],
)
print(len(animation), "frames of", animation[0].size)
