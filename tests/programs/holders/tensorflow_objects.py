"""Each kind of TensorFlow's objects keeps another amount, and then a list grows on the GPU."""

import keras
import tensorflow as tf
from asking import ask


def record():
    weights = tf.Variable(tf.ones([512, 512]))
    with tf.GradientTape() as tape:
        for _ in range(60):
            tf.tanh(weights)
    return tape


tape = record()
variables = [tf.Variable(tf.ones([512, 512])) for _ in range(40)]
model = keras.Sequential([keras.Input([2048]), keras.layers.Dense(4096)])
rows = tf.data.Dataset.range(400).map(lambda index: tf.fill([1 << 17], index))
batches = iter(rows.cache())
for _ in range(100):
    next(batches)
outputs, inputs = [], tf.ones([256, 256])
for step in range(2000):
    logits = tf.square(inputs)
    outputs.append(logits)
    if step == 1000:
        ask()
