"""A handler is added to the root logger at each step."""

# held by: logging.root.handlers
import logging


class Snapshot(logging.NullHandler):
    def __init__(self):
        super().__init__()
        self.pixels = bytearray(1 << 18)


for _ in range(400):
    logging.getLogger().addHandler(Snapshot())  # stored
