"""A shuffle buffer larger than the data swallows every clip before the first step."""
# family: input-pipeline
# truth: growing
# advice: shuffle-buffer
# cured: yes

import sys

import numpy as np
import tensorflow as tf

BUFFER = 32 if "--cured" in sys.argv else 1_000_000


def clips():
    rng = np.random.default_rng(0)
    for index in range(3000):
        yield rng.standard_normal(16_000, dtype=np.float32), index % 12  # blame


signature = (tf.TensorSpec([16_000], tf.float32), tf.TensorSpec([], tf.int32))
speech = tf.data.Dataset.from_generator(clips, output_signature=signature)  # blame
speech = speech.shuffle(BUFFER)  # blame
speech = speech.batch(32)

kernel = tf.Variable(tf.zeros((16_000, 12)))
for audio, word in speech.take(60):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(word, audio @ kernel))
    kernel.assign_sub(1e-3 * tape.gradient(loss, kernel))
print("loss", float(loss))
