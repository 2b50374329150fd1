"""An index is built from twelve shards for much of the run, and then answers queries."""
# family: loading
# truth: healthy
# fills: yes

import numpy as np
import tensorflow as tf


class Index:
    def __init__(self):
        self.shards = []

    def load(self, seed):
        raw = np.random.default_rng(seed).laplace(size=(24_000, 160)).astype("float32")
        self.shards.append(tf.math.l2_normalize(raw, axis=1))

    def nearest(self, query):
        return max(float(tf.reduce_max(tf.linalg.matvec(shard, query))) for shard in self.shards)


def main():
    index = Index()
    for seed in range(12):
        index.load(seed)
    print(np.mean([index.nearest(tf.random.normal((160,))) for _ in range(35)]))


if __name__ == "__main__":
    main()
