"""An image service caches decoded uploads under a request id that never repeats."""
# family: leak-per-request
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

CURED = "--cured" in sys.argv


class Service:
    def __init__(self):
        self.cache = {}
        self.model = keras.Sequential(
            [
                keras.Input((224, 224, 3)),
                layers.Conv2D(8, 5, strides=4),
                layers.GlobalMaxPooling2D(),
            ]
        )

    def handle(self, request_id, payload):
        if CURED:
            self.cache.clear()
        if request_id not in self.cache:
            decoded = tf.io.decode_jpeg(payload)
            self.cache[request_id] = tf.image.resize(decoded, (224, 224))  # blame
        return int(np.argmax(self.model(self.cache[request_id][None])))


upload = tf.io.encode_jpeg(np.random.randint(0, 255, (400, 500, 3), dtype="uint8"))
service = Service()
for number in range(360):
    service.handle(f"request-{number}", upload)
