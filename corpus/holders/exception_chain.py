"""Each retry names the last failure as its cause."""


# held by: last(.__cause__)*
def attempt(cause):
    payload = bytearray(1 << 18)
    raise OSError(len(payload)) from cause


last = None
for _ in range(400):
    try:
        attempt(last)
    except OSError as error:
        last = error
