"""Reads a trace with Perfetto's own schema, by the rules of its track events, and prints what it shows as JSON.

Usage: read.py TRACE
"""

import json
import sys
import zlib
from collections import defaultdict
from pathlib import Path

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import (
    Trace,
    TracePacket,
    TrackEvent,
)


def check_known(message):
    assert not len(UnknownFieldSet(message)), message
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                check_known(part)


def packets(data):
    for outer in Trace.FromString(data).packet:
        assert all(1000 <= field.field_number < 2000 for field in UnknownFieldSet(outer))
        if outer.compressed_packets:
            assert len(outer.compressed_packets) < 512 * 1024
            yield from Trace.FromString(zlib.decompress(outer.compressed_packets)).packet


tracks, events, texts = {}, [], None
for packet in packets(Path(sys.argv[1]).read_bytes()):
    check_known(packet)
    assert packet.trusted_packet_sequence_id
    if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
        texts = defaultdict(dict)
    for field, entries in packet.interned_data.ListFields():
        for entry in entries:
            texts[field.name][entry.iid] = entry.name if hasattr(entry, "name") else entry.str.decode()
    if packet.HasField("track_descriptor"):
        track = packet.track_descriptor
        assert not track.parent_uuid or track.parent_uuid in tracks
        tracks[track.uuid] = track
    if packet.HasField("track_event"):
        event, notes = packet.track_event, {}
        for note in event.debug_annotations:
            kind = note.WhichOneof("value")
            value = getattr(note, kind)
            if kind == "string_value_iid":
                value = texts["debug_annotation_string_values"][value]
            notes[texts["debug_annotation_names"][note.name_iid]] = value
        assert tracks[event.track_uuid].HasField("counter") == (event.type == TrackEvent.TYPE_COUNTER)
        events.append((packet.timestamp, event, event.name_iid and texts["event_names"][event.name_iid], notes))


def path(uuid):
    track = tracks[uuid]
    name = track.name or track.thread.thread_name or track.process.process_name
    return [*path(track.parent_uuid), name] if track.parent_uuid else [name]


slices, arrows, counters, stacks, flows = [], [], [], defaultdict(list), {}
for time, event, name, notes in sorted(events, key=lambda event: event[0]):
    stack = stacks[event.track_uuid]
    if event.type == TrackEvent.TYPE_COUNTER:
        counters.append({"track": path(event.track_uuid), "value": event.double_counter_value})
    elif event.type == TrackEvent.TYPE_SLICE_END:
        ended = stack.pop()
        ended["time"] = time - ended["start"]
    else:
        slices.append({"name": name, "track": path(event.track_uuid), "start": time, "depth": len(stack), "notes": notes})
        stack.extend(slices[-1:] if event.type == TrackEvent.TYPE_SLICE_BEGIN else [])
        arrows.extend([flows[flow], name] for flow in [*event.flow_ids, *event.terminating_flow_ids] if flow in flows)
        flows.update(dict.fromkeys(event.flow_ids, name))
        for flow in event.terminating_flow_ids:
            flows.pop(flow, None)

processes = [track.process.pid for track in tracks.values() if track.HasField("process")]
unended = sum(map(len, stacks.values()))
json.dump({"slices": slices, "arrows": arrows, "counters": counters, "processes": processes, "open": unended}, sys.stdout)
