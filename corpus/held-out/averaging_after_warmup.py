"""Weight averaging begins late in training and keeps a copy of the kernel at each step."""
# family: late-or-slow-leak
# truth: growing
# advice: kept-tensors

import numpy as np
import tensorflow as tf

kernel = tf.Variable(tf.random.normal((256, 256), stddev=0.05))


@tf.function
def step():
    x = tf.random.normal((384, 256))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ kernel - x))
    kernel.assign_sub(0.1 * tape.gradient(loss, kernel))


copies = []
for number in range(1100):
    step()
    if number >= 750:
        copies.append(kernel.numpy())  # blame
print(float(np.mean(sum(copies) / len(copies))))
