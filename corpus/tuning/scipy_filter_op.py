"""An eager loop wraps a new closure in tf.py_function under a tape on every step."""
# family: framework-leak
# truth: growing
# advice: py-function

import tensorflow as tf
from scipy import ndimage

gain = tf.Variable(0.5)


def smoothed(image, sigma):
    def blur(values):
        return ndimage.gaussian_filter1d(values.numpy(), sigma)

    return tf.py_function(blur, [image], tf.float32)  # blame


for step in range(260):
    noisy = tf.random.uniform((256, 256))  # blame
    with tf.GradientTape() as tape:
        reference = smoothed(noisy, 1 + step % 3)  # blame
        loss = tf.reduce_mean(tf.square(gain * noisy - reference))
    gain.assign_sub(0.1 * tape.gradient(loss, gain))
print("gain", float(gain))
