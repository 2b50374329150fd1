"""A saliency sweep stores the full input gradient of every batch to report its mean."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

CURED = "--cured" in sys.argv

model = keras.Sequential(
    [
        keras.Input((96, 96, 3)),
        layers.Conv2D(4, 3, strides=2),
        layers.GlobalAveragePooling2D(),
        layers.Dense(5),
    ]
)
strengths = []
for _ in range(130):
    images = tf.random.uniform((12, 96, 96, 3))
    with tf.GradientTape() as tape:
        tape.watch(images)
        top = tf.reduce_max(model(images), axis=1)
    gradient = tape.gradient(top, images)
    saliency = tf.abs(gradient)  # blame
    strengths.append(float(tf.reduce_mean(saliency)) if CURED else saliency)
print(np.mean([np.mean(s) for s in strengths]))
