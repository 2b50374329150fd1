"""One buffer grows in place."""


# held by: writer.pending
class Writer:
    def __init__(self):
        self.pending = bytearray()


writer, chunk = Writer(), bytes(1 << 18)
for _ in range(400):
    writer.pending += chunk
