"""A shuffle buffer of a million elements swallows every decoded recording before yielding."""
# family: input-pipeline
# truth: growing
# advice: shuffle-buffer

import tensorflow as tf


def decode(index):
    noise = tf.random.stateless_normal((8, 16000), seed=[index, 1])
    return tf.reduce_mean(tf.sin(noise), axis=0)  # blame


recordings = tf.data.Dataset.range(2200).map(decode)  # blame
recordings = recordings.shuffle(1_000_000)  # blame
for batch in recordings.batch(32).take(20):
    energy = tf.reduce_mean(tf.square(batch))
print(float(energy))
