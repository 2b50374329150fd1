"""A tile cache is emptied whenever it reaches its limit, and fills again."""
# family: caches
# truth: healthy

import random

import tensorflow as tf


class Tiles:
    LIMIT = 220

    def __init__(self):
        self.rendered = {}
        self.flushes = 0

    def get(self, x, y):
        if (x, y) not in self.rendered:
            if len(self.rendered) >= self.LIMIT:
                self.rendered.clear()
                self.flushes += 1
            terrain = tf.random.stateless_uniform((16, 16, 3), (x, y))
            self.rendered[x, y] = tf.image.resize(terrain, (160, 160)).numpy()
        return self.rendered[x, y]


tiles = Tiles()
brightness = 0.0
for _ in range(1500):
    brightness += tiles.get(random.randrange(60), random.randrange(60)).mean()
print(tiles.flushes, "flushes", brightness)
