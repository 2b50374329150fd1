"""A generator remembers what it has yielded."""


# held by: stream.gi_frame.f_locals['sent']
def batches():
    sent = []
    while True:
        batch = bytearray(1 << 18)
        sent.append(batch)  # stored
        yield len(batch)


stream = batches()
for _ in range(400):
    next(stream)
