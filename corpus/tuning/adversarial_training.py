"""Adversarial training remembers the perturbation of every batch for a later plot."""
# family: leak-per-step
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import keras
import numpy as np
import tensorflow as tf

images = np.random.rand(960, 48, 48, 3).astype("float32")
labels = np.random.randint(0, 5, 960)
batches = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(960).batch(24).repeat(4)

net = keras.Sequential(
    [
        keras.Input((48, 48, 3)),
        keras.layers.Conv2D(6, 3, strides=3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(5),
    ]
)
crossentropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
sgd = keras.optimizers.SGD(0.01)

perturbations = []
for x, y in batches:
    with tf.GradientTape() as tape:
        tape.watch(x)
        clean_loss = crossentropy(y, net(x))
    direction = tf.sign(tape.gradient(clean_loss, x))
    delta = 0.03 * direction  # blame
    with tf.GradientTape() as tape:
        loss = crossentropy(y, net(x + delta))
    sgd.apply(tape.gradient(loss, net.trainable_weights), net.trainable_weights)
    if "--cured" in sys.argv:
        perturbations.append(float(tf.norm(delta)))
    else:
        perturbations.append(delta)

print("steps", len(perturbations), "loss", float(loss))
