"""A large table that the same helper made is not the leak."""


# held by: seen
def make(size):
    return bytearray(size)


table, seen = [make(1 << 24) for _ in range(4)], []
for _ in range(1000):
    seen.append(make(1 << 18))  # stored
