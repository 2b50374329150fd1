//! Seeded damage to real records. The checksum is made good, so that the damage gets past it.
//! `FUZZ_ROUNDS` sets the number of rounds.

use std::path::Path;

use fastrand::Rng;
use gpumem_record::format::{self, FormatError};
use gpumem_record::store::Run;
use gpumem_report::Report;
use gpumem_report::view::Metric;
use rmpv::Value;

const HEADER_BYTES: usize = 24;

fn bodies() -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    let mut files = gpumem_record::store::record_files(&folder);
    files.sort();
    files.iter().map(|file| std::fs::read(file).unwrap().split_off(HEADER_BYTES)).collect()
}

fn rounds() -> u64 {
    std::env::var("FUZZ_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap())
}

/// Returns whether the record opened. It then gives a report in each format.
fn opens(body: &[u8]) -> bool {
    let record = match format::decode(&format::seal(body)[..]) {
        Ok(record) => record,
        Err(error) => {
            return error
                .to_string()
                .contains(char::is_control)
                .then(|| panic!("{error}"))
                .is_some();
        }
    };
    let outline = format::decode_outline(&format::seal(body)[..]).unwrap();
    let mut run = Run { outlines: vec![outline], ..Run::of("run".into(), vec![record; 3]) };
    for (index, record) in (0..).zip(run.records.iter_mut().skip(1).chain(&mut run.outlines)) {
        record.process.rank.iter_mut().for_each(|rank| rank.index ^= index);
    }
    gpumem_report::resolve_unfinished(&mut run);
    let report = Report::new(&run);
    let text = report.to_text(None);
    assert!(
        text.lines().count() <= 30 && !text.replace('\n', "").contains(char::is_control),
        "{text}"
    );
    assert!(!report.early_warning().unwrap_or_default().contains(char::is_control));
    assert_eq!(gpumem_export::html(&report).matches("</script>").count(), 2);
    assert!(
        !gpumem_export::folded(&report, Metric::Peak).replace('\n', "").contains(char::is_control)
    );
    assert!(
        gpumem_export::pprof(&report, Metric::Peak).is_ok() && gpumem_export::csv(&report).is_ok()
    );
    assert!(
        gpumem_export::prometheus(&report).is_ok() && !gpumem_export::perfetto(&report).is_empty()
    );
    // These repeat much of the analysis, so they get a sample of the records.
    if body.iter().map(|&byte| usize::from(byte)).sum::<usize>().is_multiple_of(8) {
        assert!(gpumem_export::markdown(&report).chars().count() < 65_536);
        let [mut before, mut after] = [&run.records[..1], &run.records[..]].map(<[_]>::to_vec);
        let change = gpumem_report::Live::between(&mut before, &mut after).to_text("now");
        assert!(!change.replace('\n', "").contains(char::is_control), "{change}");
    }
    serde_json::from_str::<serde_json::Value>(&report.to_json()).is_ok()
}

/// Changes a value somewhere below this one, and keeps its type.
fn damage(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            match (random.u32(..40), random.usize(..items.len())) {
                (0, at) => items.truncate(at),
                (1, at) => items.push(items[at].clone()),
                // One field of every item, such as every callsite's bytes.
                (2..10, _) => {
                    let seed = random.u64(..);
                    items.iter_mut().for_each(|item| damage(item, &mut Rng::with_seed(seed)));
                }
                (_, at) => damage(&mut items[at], random),
            }
        }
        Value::Map(entries) if !entries.is_empty() => {
            match (random.u32(..10), random.usize(..entries.len())) {
                (0, at) => drop(entries.remove(at)),
                (_, at) => damage(&mut entries[at].1, random),
            }
        }
        Value::Integer(_) => {
            *value = [0, 1, u64::MAX, u64::MAX / 2, random.u64(..) >> random.u32(..64)]
                [random.usize(..5)]
            .into()
        }
        Value::F64(_) => {
            *value = [f64::NAN, f64::INFINITY, -1.0, f64::MAX, 0.0][random.usize(..5)].into()
        }
        Value::Boolean(truth) => *truth = !*truth,
        Value::String(_) => {
            *value = ["", "\x1b[2J\n", "</script>", "_Z999", "é\u{202e}"][random.usize(..5)]
                .repeat(random.usize(1..60))
                .into()
        }
        Value::Binary(bytes) => {
            *bytes = [&b""[..], b"/dev/zero", b"/", b"\xff\n"][random.usize(..4)].into()
        }
        _ => {}
    }
}

#[test]
fn any_values_give_a_report_or_an_error() {
    for body in bodies() {
        let whole = rmpv::decode::read_value(&mut &body[..]).unwrap();
        let survives = |seed: &u64| {
            let (mut value, mut random, mut body) =
                (whole.clone(), Rng::with_seed(*seed), Vec::new());
            (0..random.u32(1..12)).for_each(|_| damage(&mut value, &mut random));
            rmpv::encode::write_value(&mut body, &value).unwrap();
            std::panic::catch_unwind(|| opens(&body)).unwrap_or_else(|_| panic!("seed {seed}"))
        };
        assert!((0..rounds()).filter(survives).count() as u64 > rounds() / 10);
    }
}

#[test]
fn any_bytes_give_a_report_or_an_error() {
    for (body, seed) in bodies().iter().cycle().zip(0..rounds()) {
        let (mut body, mut random) = (body.clone(), Rng::with_seed(seed));
        let at = random.usize(..body.len());
        match seed % 3 {
            0 => body[at] = random.u8(..),
            // The longest list, string or map that there can be.
            1 => {
                drop(body.splice(
                    at..at,
                    [[0xdd, 0xdb, 0xdf][random.usize(..3)], 0xff, 0xff, 0xff, 0xff],
                ))
            }
            _ => body.truncate(at),
        }
        assert!(!opens(&body) || seed % 3 != 2);
    }
}

#[test]
fn what_would_fill_memory_or_the_stack_is_refused_first() {
    let decode = |body: &[u8]| format::decode(&format::seal(body)[..]).unwrap_err();
    let count = 9_000_000u32;
    let empty_lists = [&[0xdd][..], &count.to_be_bytes(), &vec![0x90; count as usize]].concat();
    assert!(matches!(decode(&empty_lists), FormatError::Oversized));
    assert!(matches!(decode(&[0x91; 100_000]), FormatError::Corrupt(_)));

    let mut endless = format::seal(&[]);
    endless[16..].copy_from_slice(&u64::MAX.to_le_bytes());
    let source = std::io::Read::chain(&endless[..], std::io::repeat(0));
    assert!(matches!(format::decode(source), Err(FormatError::Oversized)));
}
