"""A function is traced for each Python number."""

# held by: scale
# needs: tensorflow
import tensorflow as tf


@tf.function
def scale(rows, factor):
    for _ in range(20):
        rows = tf.tanh(rows * factor)
    return rows


for step in range(150):
    scale(tf.ones([4]), step / 7)  # stored
