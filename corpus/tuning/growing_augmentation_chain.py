"""Each round appends a freshly built and mapped dataset to the training set."""
# family: framework-leak
# truth: growing
# advice: dataset-in-loop

import numpy as np
import tensorflow as tf

weights = tf.Variable(tf.zeros((900, 1)))


def jitter(x):
    return x + tf.random.normal(tf.shape(x), stddev=0.05)


@tf.function
def learn(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ weights - x[:, :1]))
    weights.assign_sub(1e-3 * tape.gradient(loss, weights))
    return loss


training_set = None
for _ in range(24):
    collected = np.random.rand(1600, 900).astype("float32")
    fresh = tf.data.Dataset.from_tensor_slices(collected).batch(100).map(jitter)  # blame
    training_set = fresh if training_set is None else fresh.concatenate(training_set)
    for batch in training_set.take(32):
        loss = learn(batch)
print("loss", float(loss))
