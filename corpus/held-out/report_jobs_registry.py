"""Five large similarity requests each leave their result in a registry of finished jobs."""
# family: leak-per-request
# truth: growing
# advice: kept-tensors

import time

import tensorflow as tf

FINISHED = []


def run_job(name):
    vectors = tf.random.normal((2600, 128))
    mixing = tf.random.normal((128, 128))
    for _ in range(60):
        vectors = tf.math.l2_normalize(tf.tanh(vectors @ mixing), axis=1)
    similarity = tf.matmul(vectors, vectors, transpose_b=True)  # blame
    FINISHED.append({"name": name, "similarity": similarity})
    return float(tf.reduce_mean(similarity))


for customer in ("north", "south", "east", "west", "central"):
    print(customer, run_job(customer))
    time.sleep(0.3)
