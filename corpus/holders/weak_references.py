"""A weak cache sees the objects that a list keeps."""

# held by: sessions
import weakref


class Session:
    def __init__(self):
        self.buffer = bytearray(1 << 18)


active, sessions = weakref.WeakValueDictionary(), []
for number in range(400):
    session = active[number] = Session()
    sessions.append(session)  # stored
