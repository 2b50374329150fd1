"""Each state points to the one before it."""


# held by: state(.previous)*
class State:
    def __init__(self, previous):
        self.previous, self.board = previous, bytearray(1 << 18)


state = None
for _ in range(400):
    state = State(state)
