//! Seeded runs against a device that checks every call.

mod model;

use fastrand::Rng;
use gpumem_pool::{Error, Lane, Patience, Pool};
use model::{LANES, MIB, Model, OPAQUE, pair};

const ONE: Lane = Lane(1);

/// As likely to be in one octave as in any other.
fn size(random: &mut Rng, least: u64, most: u64) -> u64 {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())) as u64
}

fn free_any(pool: &mut Pool, model: &mut Model, random: &mut Rng, lane: Lane) {
    if let Some(address) = random.choice(model.live.keys().copied()) {
        model.free(pool, address, lane);
    }
}

/// Does everything at random on a crowded device, and then checks that all of it can be given back.
fn churn(pool: &mut Pool, model: &mut Model, seed: u64, steps: usize) {
    let random = &mut Rng::with_seed(seed);
    for _ in 0..steps {
        let lane = Lane(random.u32(1..LANES as u32));
        match random.u32(..100) {
            0..50 => drop(model.allocate(pool, size(random, 1 << 14, 48 * MIB), lane)),
            50..92 => free_any(pool, model, random, lane),
            92..97 => model.finish(lane),
            97 => pool.trim(model, random.u64(..64 * MIB), Patience::Waits),
            98 => pool.trim(model, 0, Patience::NeverWaits),
            _ => {
                model.finish(lane);
                pool.retire(lane);
            }
        }
    }
    model.fails = None;
    while !model.live.is_empty() {
        free_any(pool, model, random, ONE);
    }
    pool.trim(model, 0, Patience::Waits);
    assert_eq!(
        (pool.live_bytes(), pool.reserved_bytes(), model.held_bytes()),
        (0, 0, 0),
        "seed {seed}"
    );
}

#[test]
fn nothing_overlaps_is_reused_early_or_is_lost() {
    for (seed, has_pages) in (0..60).zip([true, true, false].into_iter().cycle()) {
        let (mut pool, mut model) = pair(has_pages, 128 * MIB);
        let mut random = Rng::with_seed(seed);
        model.fails = Some(Box::new(move |_| random.u64(..100) < seed % 4 * 5));
        churn(&mut pool, &mut model, seed, 1500);
    }
}

#[test]
fn each_call_in_turn_may_fail() {
    for has_pages in [true, false] {
        let (mut pool, mut model) = pair(has_pages, 64 * MIB);
        churn(&mut pool, &mut model, 7, 150);
        assert!(model.calls > 50);
        for failing in 1..=model.calls {
            let (mut pool, mut model) = pair(has_pages, 64 * MIB);
            model.fails = Some(Box::new(move |call| call == failing));
            churn(&mut pool, &mut model, 7, 150);
        }
    }
}

#[test]
fn scattered_holes_serve_a_large_block() {
    let (mut pool, mut model) = pair(true, 256 * MIB);
    let blocks: Vec<_> =
        (0..32).map(|_| model.allocate(&mut pool, 8 * MIB, ONE).unwrap()).collect();
    blocks.iter().step_by(2).for_each(|&block| model.free(&mut pool, block, OPAQUE));
    assert_eq!(pool.largest_free_bytes(), 8 * MIB);
    assert_eq!(model.allocate(&mut pool, 128 * MIB + 1, ONE), Err(Error::OutOfMemory));
    model.allocate(&mut pool, 128 * MIB, ONE).unwrap();
}

#[test]
fn neighbours_join_and_small_blocks_share_pages() {
    for has_pages in [true, false] {
        let (mut pool, mut model) = pair(has_pages, 64 * MIB);
        let blocks: Vec<_> =
            (0..4096).map(|_| model.allocate(&mut pool, 300, ONE).unwrap()).collect();
        assert_eq!(pool.reserved_bytes(), 2 * MIB);
        let (even, odd) = (blocks.iter().step_by(2), blocks.iter().skip(1).step_by(2));
        even.chain(odd).for_each(|&block| model.free(&mut pool, block, ONE));
        assert_eq!(pool.largest_free_bytes(), 2 * MIB);
    }
}

#[test]
fn random_sizes_fill_the_device_and_the_reserve_does_not_creep() {
    for (device_bytes, live_bytes) in [(4096 * MIB, 3892 * MIB), (4096 * MIB, 1024 * MIB)] {
        let ((mut pool, mut model), random) = (pair(true, device_bytes), &mut Rng::with_seed(3));
        // A step that once repeated earns no lasting room.
        for _ in 0..40 {
            let block = model.allocate(&mut pool, 4 * MIB, ONE).unwrap();
            model.free(&mut pool, block, Lane(2));
        }
        model.finish(Lane(2));
        for _ in 0..1500 {
            let bytes = size(random, 4096, 400 * MIB);
            while pool.live_bytes() + bytes > live_bytes {
                free_any(&mut pool, &mut model, random, ONE);
            }
            model.allocate(&mut pool, bytes, ONE).unwrap();
            assert!(pool.reserved_bytes() <= live_bytes + live_bytes / 8 + 32 * MIB);
        }
    }
}

#[test]
fn a_step_that_repeats_stops_calling_the_driver() {
    for seed in 0..40 {
        let ((mut pool, mut model), lanes) = (pair(seed % 4 != 0, 4096 * MIB), 1 + seed as u32 % 2);
        let mut calls = Vec::new();
        for _ in 0..8 {
            let (random, before) = (&mut Rng::with_seed(seed), model.slow_calls);
            let mut blocks = Vec::new();
            for _ in 0..60 {
                let lane = Lane(random.u32(1..=lanes));
                blocks.push(
                    model.allocate(&mut pool, size(random, 1 << 16, 64 * MIB), lane).unwrap(),
                );
                if random.u32(..3) > 0 {
                    model.free(&mut pool, blocks.swap_remove(random.usize(..blocks.len())), lane);
                }
            }
            blocks.into_iter().for_each(|block| model.free(&mut pool, block, ONE));
            calls.push(model.slow_calls - before);
        }
        assert!(calls[3..].iter().all(|&calls| calls == 0), "seed {seed}: {calls:?}");
    }
}

#[test]
fn a_ceiling_is_passed_only_for_want_of_idle_memory() {
    let (mut pool, mut model) = pair(true, 256 * MIB);
    pool.ceiling_bytes = 64 * MIB;
    let blocks: Vec<_> = (0..8).map(|_| model.allocate(&mut pool, 8 * MIB, ONE).unwrap()).collect();
    blocks.iter().step_by(2).for_each(|&block| model.free(&mut pool, block, ONE));
    for reserved_mib in [64, 64, 80] {
        model.allocate(&mut pool, 16 * MIB, ONE).unwrap();
        assert_eq!(pool.reserved_bytes(), reserved_mib * MIB);
    }
}

#[test]
fn a_trim_keeps_what_it_is_told_to_and_what_work_may_touch() {
    let (mut pool, mut model) = pair(true, 256 * MIB);
    let block = model.allocate(&mut pool, 100 * MIB, ONE).unwrap();
    model.free(&mut pool, block, ONE);
    pool.trim(&mut model, 0, Patience::NeverWaits);
    assert_eq!(pool.reserved_bytes(), 100 * MIB);
    model.finish(ONE);
    pool.trim(&mut model, 31 * MIB, Patience::NeverWaits);
    assert_eq!(pool.reserved_bytes(), 32 * MIB);
    assert_eq!(model.allocate(&mut pool, u64::MAX, ONE), Err(Error::OutOfMemory));
}
