"""A replay buffer has no maxlen."""

# held by: agent.replay
import collections
import types

Transition = collections.namedtuple("Transition", "observation reward")
agent = types.SimpleNamespace(replay=collections.deque())
for step in range(400):
    agent.replay.append(Transition(bytearray(1 << 18), step / 2))
