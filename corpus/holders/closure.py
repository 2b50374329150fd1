"""A decorator memoises in its closure."""


# held by: render.__closure__[1].cell_contents  # seen
def memoised(function):
    seen = {}

    def wrapper(key):
        if key not in seen:
            seen[key] = function(key)  # stored
        return seen[key]

    return wrapper


@memoised
def render(tile):
    return bytearray(1 << 18)


for tile in range(400):
    render(tile)
