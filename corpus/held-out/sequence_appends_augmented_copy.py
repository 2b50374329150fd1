"""A data loader adds a noisy copy of its images to its pool at the end of each epoch."""
# family: leak-per-epoch
# truth: growing

import random

import keras
import numpy as np
from keras import layers


class Loader(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.pool = [np.random.rand(400, 48, 48, 3).astype("float32")]

    def __len__(self):
        return 20

    def __getitem__(self, index):
        images = self.pool[-1][index * 20 : (index + 1) * 20]
        return images, images.mean(axis=(1, 2))

    def on_epoch_end(self):
        self.pool.append(self.pool[0] * np.float32(random.uniform(0.8, 1.2)))  # blame


def main():
    model = keras.Sequential(
        [
            keras.Input((48, 48, 3)),
            layers.Conv2D(12, 3, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3),
        ]
    )
    model.compile("adam", "mae")
    model.fit(Loader(), epochs=9, verbose=0)


if __name__ == "__main__":
    main()
