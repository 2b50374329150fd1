"""A feature bank is filled on one line, and another line replaces its entries one by one."""
# family: caches
# truth: healthy

import keras
import tensorflow as tf


class FeatureBank:
    def __init__(self, shards):
        self.entries = {shard: tf.random.normal((256, 512)) for shard in range(shards)}
        self.encoder = keras.Sequential([keras.Input((512,)), keras.layers.Dense(512, "tanh")])

    def refresh(self, shard):
        self.entries[shard] = self.encoder(self.entries[shard])

    def best_match(self, query, shard):
        return float(tf.reduce_max(tf.matmul(query, self.entries[shard], transpose_b=True)))


bank = FeatureBank(240)
for step in range(2400):
    score = bank.best_match(tf.random.normal((32, 512)), step % 240)
    if step % 10 == 0:
        bank.refresh(step // 10)
print(score)
