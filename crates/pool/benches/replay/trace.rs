//! Allocation traces, in the formats that docs/pool.md lists.

use std::collections::HashMap;
use std::path::Path;

/// minimalloc's problems fit 2^20 units, so this makes them fit 4 GiB.
const MINIMALLOC_UNIT_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Event {
    Allocate { block: usize, bytes: u64 },
    Free { block: usize },
    Step,
}

pub struct Trace {
    pub name: String,
    pub events: Vec<Event>,
    pub blocks: usize,
    pub peak_bytes: u64,
}

/// `None` for a file that is no trace.
pub fn read(path: &Path) -> Option<Trace> {
    let parse = match path.extension()?.to_str()? {
        "csv" => intervals,
        "tsv" => actions,
        _ => return None,
    };
    let events = parse(&std::fs::read_to_string(path).expect("a trace is text"));
    let (mut sizes, mut live_bytes, mut peak_bytes) = (HashMap::new(), 0, 0);
    for event in &events {
        match *event {
            Event::Allocate { block, bytes } => live_bytes += *sizes.entry(block).or_insert(bytes),
            Event::Free { block } => live_bytes -= sizes[&block],
            Event::Step => {}
        }
        peak_bytes = live_bytes.max(peak_bytes);
    }
    let name = path.file_name()?.to_str()?.split('.').next()?.into();
    Some(Trace { name, events, blocks: sizes.len(), peak_bytes })
}

fn number(field: &str) -> u64 {
    field.parse().unwrap_or_else(|_| panic!("{field:?} is not a number"))
}

/// `id,lower,upper,size`, live over `lower..upper`.
fn intervals(text: &str) -> Vec<Event> {
    let mut timed = Vec::new();
    for (block, line) in text.lines().skip(1).enumerate() {
        let fields: Vec<_> = line.split(',').skip(1).map(number).collect();
        timed.push((
            (fields[0], 1),
            Event::Allocate { block, bytes: fields[2] * MINIMALLOC_UNIT_BYTES },
        ));
        timed.push(((fields[1], 0), Event::Free { block }));
    }
    timed.sort_by_key(|&(time, _)| time);
    timed.into_iter().map(|(_, event)| event).collect()
}

/// `action address size`. A block that is freed unseen was live when the trace began.
fn actions(text: &str) -> Vec<Event> {
    let (mut earlier, mut events, mut live, mut numbers) =
        (Vec::new(), Vec::new(), HashMap::new(), 0..);
    for line in text.lines().skip(1) {
        let fields: Vec<_> = line.split('\t').collect();
        let mut add = |events: &mut Vec<Event>| {
            let block = numbers.next().unwrap_or_default();
            events.push(Event::Allocate { block, bytes: number(fields[2]) });
            block
        };
        match fields[0] {
            "alloc" => drop(live.insert(fields[1], add(&mut events))),
            "free_requested" => {
                let block = live.remove(fields[1]).unwrap_or_else(|| add(&mut earlier));
                events.push(Event::Free { block });
            }
            "step" => events.push(Event::Step),
            _ => {}
        }
    }
    [earlier, events].concat()
}
