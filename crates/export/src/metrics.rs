//! Gauges in Prometheus's text format. They have no timestamps, which node_exporter refuses.

use std::collections::BTreeMap;

use gpumem_record::{Process, Space};
use gpumem_report::view::space_key;
use gpumem_report::{Report, Row, Verdict, inert};
use prometheus::{GaugeVec, Opts, Registry, Result, TextEncoder};

/// Each line is a series of its own, so only those that grew most and those that hold most have one.
const MAX_LINES: usize = 10;

const SPACE: &[&str] = &["program", "host", "rank", "space", "device"];
const LINE: &[&str] = &["program", "host", "rank", "space", "device", "line"];
const RANK: &[&str] = &["program", "host", "rank"];

const GAUGES: &[(&str, &[&str], &str)] = &[
    ("live_bytes", SPACE, "What is in use"),
    ("peak_live_bytes", SPACE, "The most that has been in use"),
    ("reserved_bytes", SPACE, "What the driver gave or, for the host, the resident set"),
    ("tensor_bytes", SPACE, "What is in use for a framework's tensors"),
    ("limit_bytes", SPACE, "The limit that gpumem was given"),
    ("capacity_bytes", SPACE, "The most that the device, cgroup or machine allows"),
    ("time_left_seconds", SPACE, "When a growing space will be full, from the time of the record"),
    ("line_live_bytes", LINE, "What is in use of what a line allocated"),
    ("line_growth_bytes", LINE, "What a line has gained since warm-up"),
    ("steps", RANK, "The training steps that have begun"),
    ("record_timestamp_seconds", RANK, "When the record was saved"),
    ("verdict", &["program", "verdict"], "1 for the verdict, and 0 for each of the others"),
    ("running", &["program"], "1 until the job has ended"),
];

struct Gauges<'a> {
    all: BTreeMap<&'static str, GaugeVec>,
    program: &'a str,
    hosts: BTreeMap<Option<u32>, &'a Process>,
}

impl Gauges<'_> {
    fn set(&self, name: &str, labels: &[String], value: f64) {
        let labels = [self.program].into_iter().chain(labels.iter().map(String::as_str));
        self.all[name].with_label_values(&Vec::from_iter(labels.map(inert))).set(value);
    }

    fn of_rank(&self, rank: Option<u32>) -> Vec<String> {
        let host = self.hosts.get(&rank).and_then(|process| process.host.clone());
        vec![host.unwrap_or_default(), number(rank)]
    }

    fn of_space(&self, rank: Option<u32>, space: Space) -> Vec<String> {
        let (name, device) = space_key(space);
        [self.of_rank(rank), vec![name.into(), number(device)]].concat()
    }

    fn line(&self, row: &Row) {
        let labels = [self.of_space(row.rank, row.line.space), vec![row.line.name()]].concat();
        self.set("line_live_bytes", &labels, row.figures.live_bytes as f64);
        self.set("line_growth_bytes", &labels, row.figures.growth_bytes as f64);
    }
}

fn number(value: Option<u32>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn prometheus(report: &Report) -> Result<String> {
    let (registry, holdings) = (Registry::new(), report.holdings());
    let register = |&(name, labels, help): &(&'static str, &[&str], &str)| {
        let gauge = GaugeVec::new(Opts::new(name, help).namespace("gpumem"), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| (name, gauge))
    };
    let gauges = Gauges {
        all: GAUGES.iter().map(register).collect::<Result<_>>()?,
        program: report.process().map_or("", |process| &process.name),
        hosts: holdings.iter().map(|own| (own.rank, own.process)).collect(),
    };
    for own in &holdings {
        let values = [
            ("live_bytes", Some(own.live_bytes)),
            ("peak_live_bytes", Some(own.peak_bytes)),
            ("reserved_bytes", Some(own.reserved_bytes)),
            ("tensor_bytes", Some(own.tensor_bytes)),
            ("limit_bytes", own.limit_bytes),
            ("capacity_bytes", own.capacity_bytes),
        ];
        let values = values.into_iter().filter_map(|(name, bytes)| Some((name, bytes? as f64)));
        for (name, value) in values.chain(own.seconds_left.map(|left| ("time_left_seconds", left)))
        {
            gauges.set(name, &gauges.of_space(own.rank, own.space), value);
        }
        let labels = gauges.of_rank(own.rank);
        own.steps.into_iter().for_each(|steps| gauges.set("steps", &labels, steps as f64));
        gauges.set("record_timestamp_seconds", &labels, own.process.saved_unix_ns() as f64 / 1e9);
    }
    let mut rows = report.rows();
    rows.iter().take(MAX_LINES).for_each(|row| gauges.line(row));
    rows.sort_by_key(|row| row.figures.live_bytes);
    rows.iter().rev().take(MAX_LINES).for_each(|row| gauges.line(row));
    for verdict in Verdict::ALL {
        gauges.set("verdict", &[verdict.name().into()], (verdict == report.verdict).into());
    }
    gauges.set("running", &[], report.is_running().into());
    TextEncoder::new().encode_to_string(&registry.gather())
}
