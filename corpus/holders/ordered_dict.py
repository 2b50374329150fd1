"""A cache never evicts."""

# held by: cache
import collections

cache = collections.OrderedDict()
for key in range(400):
    cache[key, "rgb"] = bytearray(1 << 18)  # stored
