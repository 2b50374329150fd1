"""One predict() call upscales a whole archive and holds every output until it ends."""
# family: framework-leak
# truth: growing
# advice: predict-outputs
# cured: yes

import sys

import keras
import numpy as np


class Archive(keras.utils.PyDataset):
    def __len__(self):
        return 150

    def __getitem__(self, index):
        return np.random.default_rng(index).random((8, 40, 40, 3), dtype=np.float32)


upscaler = keras.Sequential(
    [
        keras.Input((40, 40, 3)),
        keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
        keras.layers.Conv2DTranspose(3, 3, strides=3),
    ]
)
archive = Archive()
if "--cured" in sys.argv:
    means = [upscaler.predict_on_batch(archive[i]).mean() for i in range(len(archive))]
    print("brightness", np.mean(means))
else:
    enlarged = upscaler.predict(archive, verbose=0)  # blame
    print("brightness", enlarged.mean())
