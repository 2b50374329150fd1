"""A TF1 loop adds an assign op, with its value as a constant, at every step."""
# family: framework-leak
# truth: growing
# advice: ops-in-loop
# cured: yes

import sys

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1
tf1.disable_eager_execution()

states = tf1.placeholder(tf.float32, (None, 256))
online = tf1.get_variable("online", (256, 256))
target = tf1.get_variable("target", (256, 256), trainable=False)
loss = tf.reduce_mean(tf.square(states @ online - 0.9 * (states @ target) - 1.0))
train = tf1.train.GradientDescentOptimizer(0.01).minimize(loss)
sync = target.assign(online)

with tf1.Session() as session:
    session.run(tf1.global_variables_initializer())
    for _ in range(90):
        session.run(train, {states: np.random.rand(32, 256)})
        if "--cured" in sys.argv:
            session.run(sync)
        else:
            session.run(target.assign(session.run(online)))  # blame
