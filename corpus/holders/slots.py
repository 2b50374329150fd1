"""An object with slots keeps its pages in a set."""


# held by: store.pages
class Store:
    __slots__ = ("name", "pages")


store = Store()
store.pages = set()
for number in range(400):
    page = number.to_bytes(1 << 18, "little")
    store.pages.add(page)  # stored
