"""A keyword-only default serves as a cache."""


# held by: load.__kwdefaults__['cache']
def load(index, *, cache={}):  # noqa: B006
    return cache.setdefault(index, bytearray(1 << 18))  # stored


for index in range(400):
    load(index)
