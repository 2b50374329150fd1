"""A cache has a maxsize that is never reached."""

# held by: Tiles.fetch
import functools


class Tiles:
    @functools.lru_cache(maxsize=100_000)  # noqa: B019
    def fetch(self, x, y):
        return bytearray(1 << 18)


for x in range(400):
    Tiles().fetch(x, 0)  # stored
