"""A comprehension reads everything before it returns."""


# held by: <temporary>
def read(index):
    return bytearray(1 << 18)


def main():
    return len([read(index) for index in range(400)])  # stored


main()
