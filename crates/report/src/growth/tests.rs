use gpumem_record::{Period, Point};

use super::*;

const MIB: f64 = (1 << 20) as f64;
const PERIODS: usize = 100;
const SAMPLES_PER_PERIOD: usize = 20;

/// The floor of a level that is given as a function of the share of the run.
fn floor(mut level_mib: impl FnMut(f64) -> f64) -> Floor {
    let mut level = 0;
    let points = (0..PERIODS).map(|period| {
        let mut point = Point { low_bytes: level, high_bytes: level, ..Point::default() };
        for sample in 1..=SAMPLES_PER_PERIOD {
            let share = (period * SAMPLES_PER_PERIOD + sample) as f64
                / (PERIODS * SAMPLES_PER_PERIOD) as f64;
            let before = std::mem::replace(&mut level, (level_mib(share) * MIB) as u64);
            point.events += u32::from(level > before);
            point.low_bytes = point.low_bytes.min(level);
            point.high_bytes = point.high_bytes.max(level);
        }
        Point { end_bytes: level, ..point }
    });
    let phases = Phase::all(&[Period { events: 1, ..Period::default() }; PERIODS], None);
    Floor::new(&Vec::from_iter(points), &phases[0], |_| true)
}

fn growth_mib(level_mib: impl FnMut(f64) -> f64) -> Option<f64> {
    let growth = floor(level_mib).growth().filter(|growth| growth.bytes >= MIN_BYTES);
    growth.map(|growth| growth.bytes as f64 / MIB)
}

#[track_caller]
fn assert_grows(expected_mib: f64, level_mib: impl FnMut(f64) -> f64) {
    let found = growth_mib(level_mib).expect("it should be growing");
    assert!((found / expected_mib - 1.0).abs() < 0.2, "{found} MiB, not {expected_mib}");
}

#[test]
fn leaks_of_every_shape_grow() {
    assert_grows(100.0, |x| 100.0 * x);
    assert_grows(100.0, |x| if x < 0.995 { 100.0 * x } else { 0.0 });
    assert_grows(50.0, |x| 1000.0 + 50.0 * x);
    assert_grows(100.0, |x| 400.0 * (x - 0.75).max(0.0));
    assert_grows(200.0, |x| 200.0 * x * x);
    assert_grows(100.0, |x| 100.0 * x + 300.0 * (12.0 * x).fract());
    assert_grows(100.0, |x| 100.0 * x + if x < 0.1 { 900.0 } else { 0.0 });
    for filled_at in [0.2, 0.5] {
        let mib = growth_mib(|x| 1000.0 * (x / filled_at).min(1.0) + 100.0 * x);
        assert!(mib.is_some_and(|mib| mib <= 100.0), "{mib:?} after a start of {filled_at}");
    }
}

#[test]
fn four_repeats_are_enough_and_give_the_size_of_each() {
    for (epochs, offset) in [(4.0, 0.0), (4.0, 0.99), (6.0, 0.0), (10.0, 0.5)] {
        let growth = floor(|x| 100.0 * (epochs * x + offset).floor()).growth().unwrap();
        assert_eq!(growth.bytes as f64, 100.0 * epochs * MIB);
        assert_eq!(growth.repeats.unwrap().bytes_each, 100.0 * MIB);
    }
    assert!(floor(|x| 100.0 * x).growth().unwrap().repeats.is_none());
}

#[test]
fn fewer_are_neither_growth_nor_settled() {
    for epochs in [2.0, 3.0] {
        let floor = floor(|x| 100.0 * (epochs * x).floor());
        assert!(floor.growth().is_none() && !floor.has_settled());
        assert_eq!(floor.gained_bytes() as f64, 100.0 * epochs * MIB);
    }
    assert!(floor(|x| 500.0 * (x / 0.4).min(1.0)).has_settled());
}

#[test]
fn healthy_shapes_do_not_grow() {
    assert_eq!(growth_mib(|_| 500.0), None);
    assert_eq!(growth_mib(|x| 7.0 * x), None);
    assert_eq!(growth_mib(|x| x + if x > 0.9 { 500.0 } else { 0.0 }), None);
    assert_eq!(growth_mib(|x| 7.0 * x + if (0.4..0.5).contains(&x) { 900.0 } else { 0.0 }), None);
    let burst = |x: f64| if x < 0.9 { 1000.0 * x } else { 450.0 + 5000.0 * (x - 0.9) };
    assert_eq!(growth_mib(|x| if x < 0.995 { burst(x) } else { 0.0 }), None);
    for full_at in [0.1, 0.5, 0.7, 0.8] {
        assert_eq!(growth_mib(|x| 500.0 * (x / full_at).min(1.0)), None, "full at {full_at}");
    }
    for pace in [3.0, 5.0, 8.0, 20.0] {
        assert_eq!(growth_mib(|x| 4000.0 * (1.0 - (-pace * x).exp())), None, "pace {pace}");
    }
    for teeth in [1.99, 2.5, 2.99, 4.7, 9.99, 30.5] {
        assert_eq!(growth_mib(|x| 300.0 * (teeth * x).fract()), None, "{teeth} teeth");
    }
}

#[test]
fn noise_is_rarely_growth_and_rarely_hides_it() {
    let alarms = |slope_mib: f64| {
        let alarm = |seed: &u64| {
            let (mut random, mut noise) = (fastrand::Rng::with_seed(*seed), 0.0);
            let memory = [0.9, 0.99, 0.997][*seed as usize % 3];
            growth_mib(|x| {
                noise = memory * noise + random.f64() - 0.5;
                (500.0 + 10.0 * noise) * (10.0 * x).min(1.0) + slope_mib * x
            })
            .is_some()
        };
        (0..600).filter(alarm).count()
    };
    assert!(alarms(0.0) <= 6, "{} false alarms in 600", alarms(0.0));
    assert!(alarms(1000.0) >= 570, "{} found in 600", alarms(1000.0));
}
