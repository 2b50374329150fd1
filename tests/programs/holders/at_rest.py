"""Nothing grows, and the keys and values are the program's secrets."""

import time

from asking import ask


def blocks(count):
    return [bytearray(b"secret-value") * (1 << 15) for _ in range(count)]


class Link:
    def __init__(self, rest):
        self.rest, self.data = rest, blocks(1)[0]


Odd = type("<script>\x1b[2J", (list,), {})
by_key = {"alice@secret.example": blocks(100), "other": None}
by_number, by_name, odd = {-(1 << 40): blocks(90)}, {"größe": blocks(80)}, Odd(blocks(70))
head = None
for _ in range(60):
    head = Link(head)
time.sleep(3)  # Long enough for a thread with nothing to do to end.
ask()
