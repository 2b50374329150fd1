"""Patch embeddings are written batch by batch into one array sized for the whole archive."""
# family: resident-pages
# truth: growing
# advice: preallocated-array

import keras
import numpy as np
from keras import layers


def embed_archive(encoder, count, batch_size=32):
    table = np.empty((count, 16, 16, 32), dtype="float32")  # blame
    for start in range(0, count, batch_size):
        images = np.random.rand(batch_size, 64, 64, 3).astype("float32")
        table[start : start + batch_size] = encoder(images)  # blame
    return table


encoder = keras.Sequential([keras.Input((64, 64, 3)), layers.Conv2D(32, 4, strides=4)])
print(embed_archive(encoder, 8000).shape)
