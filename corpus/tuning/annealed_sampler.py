"""A Python float that changes on every call makes a sampler trace again each time."""
# family: framework-leak
# truth: growing
# advice: retracing
# cured: yes

import sys

import numpy as np
import tensorflow as tf

coupling = np.random.randn(384, 384).astype("float32") / 20


@tf.function
def sweep(spins, temperature):
    field = tf.matmul(spins, coupling)  # blame
    up = tf.sigmoid(2 * field / temperature)
    return tf.sign(up - tf.random.uniform(tf.shape(up)))


spins = tf.ones((32, 384))
for step in range(110):
    temperature = 2.0 * 0.98**step
    if "--cured" in sys.argv:
        temperature = tf.constant(temperature)
    spins = sweep(spins, temperature)  # blame
print("magnetisation", float(tf.reduce_mean(spins)))
