"""A video loop calls predict() on each clip and keeps all the feature maps."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import keras
import numpy as np


def clips(count):
    rng = np.random.default_rng(1)
    for _ in range(count):
        yield rng.random((8, 64, 64, 3), dtype=np.float32)


extractor = keras.Sequential([keras.Input((64, 64, 3)), keras.layers.Conv2D(16, 3, padding="same")])
results = {}
for number, clip in enumerate(clips(50)):
    maps = extractor.predict(clip, verbose=0)  # blame
    results[number] = maps.mean(axis=(1, 2)) if "--cured" in sys.argv else maps
print(len(results), "clips")
