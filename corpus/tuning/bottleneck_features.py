"""Features for a whole collection are written batch by batch into one np.zeros array."""
# family: resident-pages
# truth: growing
# advice: preallocated-array

import keras
import numpy as np

COUNT, BATCH = 4800, 32

backbone = keras.Sequential(
    [
        keras.Input((56, 56, 3)),
        keras.layers.Conv2D(32, 4, strides=4, activation="relu"),
    ]
)


def extract(count):
    features = np.zeros((count, 14, 14, 32))  # blame
    for start in range(0, count, BATCH):
        photos = np.random.rand(BATCH, 56, 56, 3).astype("float32")
        features[start : start + BATCH] = backbone.predict_on_batch(photos)
    return features


pooled = extract(COUNT).mean(axis=(1, 2))
head = keras.Sequential([keras.Input((32,)), keras.layers.Dense(1, activation="sigmoid")])
head.compile("adam", "binary_crossentropy")
head.fit(pooled, np.arange(COUNT) % 2, batch_size=256, verbose=0)
