"""A TF1 loop builds a new assign op every time it copies weights to the target network."""
# family: framework-leak
# truth: growing
# advice: ops-in-loop
# cured: yes

import sys

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1
tf1.disable_eager_execution()

observations = tf1.placeholder(tf.float32, (None, 400))
online = tf1.get_variable("online", (400, 400))
target = tf1.get_variable("target", (400, 400), trainable=False)
error = tf.reduce_mean(tf.square(observations @ online - 0.9 * (observations @ target) - 1))
train = tf1.train.GradientDescentOptimizer(0.01).minimize(error)
incoming = tf1.placeholder(tf.float32, (400, 400))
sync = target.assign(incoming)

with tf1.Session() as sess:
    sess.run(tf1.global_variables_initializer())
    for step in range(400):
        _, value = sess.run([train, error], {observations: np.random.rand(32, 400)})
        if step % 10 == 0:
            latest = sess.run(online)
            if "--cured" in sys.argv:
                sess.run(sync, {incoming: latest})
            else:
                sess.run(target.assign(latest))  # blame
    print("error", value)
