"""Reads a trace with Perfetto's own schema, and prints each track's events as JSON."""

import json
import sys
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size

tracks, events, last = {}, {}, 0
for packet in trace.packet:
    assert packet.trusted_packet_sequence_id
    if packet.HasField("track_descriptor"):
        track = packet.track_descriptor
        assert track.uuid not in tracks and track.parent_uuid in [0, *tracks]
        tracks[track.uuid] = track
        continue
    event, track = packet.track_event, tracks[packet.track_event.track_uuid]
    is_counter = track.HasField("counter")
    assert event.type == (TrackEvent.TYPE_COUNTER if is_counter else TrackEvent.TYPE_INSTANT)
    assert packet.timestamp >= last
    last = packet.timestamp
    events.setdefault(track.name, []).append(event.counter_value if is_counter else event.name)
print(json.dumps(events))
