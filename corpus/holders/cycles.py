"""Objects refer to themselves, and the collector is off."""

# held by: garbage
import gc


class Node:
    def __init__(self):
        self.payload, self.on_done = bytearray(1 << 18), self.finish

    def finish(self):
        pass


gc.disable()
for _ in range(400):
    Node()
