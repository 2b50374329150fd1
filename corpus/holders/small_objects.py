"""Millions of small objects lie in Python's own arenas."""

# held by: events
events = []
for step in range(500_000):
    events.append((step, step / 3))  # stored
