"""One line makes both halves of a pair, and each goes to a list of its own."""


# held by: data.inputs
# held by: data.targets
class Data:
    def __init__(self):
        self.inputs, self.targets = [], []


data = Data()
for _ in range(200):
    pair = [bytearray(1 << 18) for _ in range(2)]
    data.inputs.append(pair[0])  # stored
    data.targets.append(pair[1])  # stored
