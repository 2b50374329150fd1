"""An on-policy learner gathers a rollout, learns from it and throws it away, six times."""
# family: caches
# truth: healthy

import numpy as np
import tensorflow as tf

policy = tf.Variable(tf.zeros((12_000, 4)))


@tf.function
def act(observation):
    return tf.random.categorical(observation[None] @ policy, 1)[0, 0]


def gather(steps):
    rng = np.random.default_rng()
    rollout = []
    for _ in range(steps):
        observation = rng.random(12_000, dtype=np.float32)
        rollout.append((observation, int(act(observation))))
    return rollout


def improve(rollout):
    for start in range(0, len(rollout), 100):
        seen, taken = map(np.array, zip(*rollout[start : start + 100]))
        with tf.GradientTape() as tape:
            surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(taken, seen @ policy)
            loss = tf.reduce_mean(surprise * (taken == 2).astype("float32"))
        policy.assign_sub(1e-4 * tape.gradient(loss, policy))
    return float(loss)


for iteration in range(6):
    print(iteration, improve(gather(1000)))
