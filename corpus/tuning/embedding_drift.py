"""Four epochs of training each keep the whole catalogue's embeddings to measure drift."""
# family: leak-per-epoch
# truth: growing
# advice: kept-tensors
# cured: yes

import sys

import keras
import tensorflow as tf


class Experiment:
    def __init__(self):
        self.catalogue = tf.random.normal((18_000, 40))
        self.encoder = keras.Sequential([keras.Input((40,)), keras.layers.Dense(512)])
        self.optimizer = keras.optimizers.Adam()
        self.by_epoch = {}

    @tf.function
    def step(self):
        items = tf.gather(self.catalogue, tf.random.uniform((128,), 0, 18_000, tf.int32))
        with tf.GradientTape() as tape:
            left = self.encoder(items)
            right = self.encoder(tf.nn.dropout(items, 0.2))
            logits = tf.matmul(left, right, transpose_b=True)
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(128), logits)
        weights = self.encoder.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)

    def record(self, epoch):
        unit = tf.math.l2_normalize(self.encoder(self.catalogue), axis=1)  # blame
        self.by_epoch[epoch] = tf.reduce_mean(unit, 0) if "--cured" in sys.argv else unit

    def run(self):
        for epoch in range(4):
            for _ in range(140):
                self.step()
            self.record(epoch)
            print(epoch, float(tf.norm(self.by_epoch[epoch] - self.by_epoch[0])))


Experiment().run()
