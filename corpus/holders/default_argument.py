"""A default argument is shared by every call."""


# held by: collect.__defaults__[1]  # batches
def collect(batch, scale=1, batches=[]):  # noqa: B006
    batches.append(batch)  # stored


for _ in range(400):
    collect(bytearray(1 << 18))
