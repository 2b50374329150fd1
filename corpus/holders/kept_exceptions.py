"""Each error is kept, and its traceback keeps the failed call's variables."""


# held by: errors
def attempt():
    workspace = bytearray(1 << 18)
    raise ValueError(len(workspace))


errors = []
for _ in range(400):
    try:
        attempt()
    except ValueError as error:
        errors.append(error)  # stored
