"""A graph-mode loop copies weights with a new assign operation on every round."""
# family: framework-leak
# truth: growing
# advice: ops-in-loop

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
v1.disable_eager_execution()
target = v1.get_variable("target", (300, 300))
inputs = v1.placeholder(tf.float32, (None, 300))
value = tf.reduce_mean(inputs @ target)
with v1.Session() as session:
    session.run(v1.global_variables_initializer())
    for _ in range(70):
        fresh = np.random.rand(300, 300).astype("float32")
        session.run(target.assign(fresh))  # blame
        for _ in range(10):
            session.run(value, {inputs: fresh})
