"""Each metric has a list of its own."""

# held by: history[*]
import collections

history = collections.defaultdict(list)
for _ in range(150):
    for metric in ("loss", "recall", "precision"):
        history[metric].append(bytearray(1 << 18))  # stored
