//! A trace with a counter track for each level. The messages have the fields of Perfetto's
//! perfetto_trace.proto that are used.

use gpumem_record::Process;
use gpumem_report::view::Timeline;
use gpumem_report::{Report, inert, space_name};
use prost::Message;

/// Values of `TrackEvent.Type` and of `CounterDescriptor.Unit`.
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;
const COUNT: i32 = 2;
const BYTES: i32 = 3;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp_ns: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<Event>,
    #[prost(message, optional, tag = "60")]
    track: Option<Track>,
}

#[derive(Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    counter: Option<Counter>,
}

#[derive(Message)]
struct Counter {
    #[prost(int32, tag = "3")]
    unit: i32,
}

#[derive(Message)]
struct Event {
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, optional, tag = "23")]
    name: Option<String>,
    #[prost(int64, optional, tag = "30")]
    value: Option<i64>,
}

pub fn perfetto(report: &Report) -> Vec<u8> {
    let mut timelines = report.timelines();
    timelines.sort_by_key(|own| (own.process.started_unix_ns, own.process.pid, own.space));
    let mut trace = Trace::default();
    for spaces in timelines.chunk_by(|a, b| std::ptr::eq(a.process, b.process)) {
        // Ids repeat between machines, so a process is a plain group and not one of Perfetto's.
        let (first, process) = (&spaces[0], spaces[0].process);
        let group = trace.track(name(process), None, None);
        trace.counter(group, "steps".into(), COUNT, first, &first.steps);
        spaces.iter().for_each(|timeline| trace.space(group, timeline));
    }
    let findings = trace.track("gpumem".into(), None, None);
    let at_ns = report.process().map_or(0, Process::saved_unix_ns);
    let prose = report.to_prose();
    let lines = prose.findings.iter().map(|lines| lines[..2.min(lines.len())].join(":"));
    for text in [prose.headline.clone()].into_iter().chain(lines) {
        trace.instant(findings, at_ns, text);
    }
    trace.packets.sort_by_key(|packet| packet.timestamp_ns);
    trace.encode_to_vec()
}

fn name(process: &Process) -> String {
    let rank = process.rank_index().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let host = process.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    format!("{rank}{} {}{host}", process.name, process.pid)
}

impl Trace {
    fn space(&mut self, group: u64, timeline: &Timeline) {
        let limits = timeline.limits.iter().map(|&(name, bytes)| (name, vec![bytes]));
        let levels = timeline.levels().into_iter().map(|(name, values)| (name, values.to_vec()));
        let space = space_name(timeline.space);
        for (name, values) in levels.chain(limits) {
            self.counter(group, format!("{space} {name}"), BYTES, timeline, &values);
        }
        for &at_ns in &timeline.failures_ns {
            let at_ns = timeline.process.started_unix_ns.saturating_add(at_ns);
            self.instant(group, at_ns, format!("{space}: out of memory"));
        }
    }

    fn track(&mut self, name: String, parent: Option<u64>, counter: Option<Counter>) -> u64 {
        let id = self.packets.len() as u64 + 1;
        let track = Some(Track { id, name: inert(&name), parent, counter });
        self.packets.push(Packet { sequence: 1, track, ..Packet::default() });
        id
    }

    fn counter(&mut self, group: u64, name: String, unit: i32, of: &Timeline, values: &[u64]) {
        if values.is_empty() {
            return;
        }
        let track = self.track(name, Some(group), Some(Counter { unit }));
        for (&at_ns, &value) in of.times_ns.iter().zip(values) {
            let value = Some(value.try_into().unwrap_or(i64::MAX));
            let event = Event { kind: COUNTER, track, name: None, value };
            self.event(of.process.started_unix_ns.saturating_add(at_ns), event);
        }
    }

    fn instant(&mut self, track: u64, at_ns: u64, name: String) {
        self.event(at_ns, Event { kind: INSTANT, track, name: Some(inert(&name)), value: None });
    }

    fn event(&mut self, at_ns: u64, event: Event) {
        let (timestamp_ns, event) = (Some(at_ns), Some(event));
        self.packets.push(Packet { timestamp_ns, sequence: 1, event, track: None });
    }
}
