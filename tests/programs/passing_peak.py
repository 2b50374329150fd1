"""One line keeps 40 MiB, has 440 MiB at the process's peak, and 540 MiB at another time."""


def load(mib):
    return bytes(mib << 20)


def work():
    for _ in range(200):
        bytes(2 << 20)


table = load(40)
for _ in range(3):
    work()
    both = load(400), bytes(300 << 20)
    del both
    work()
    alone = load(500)
    del alone
work()
