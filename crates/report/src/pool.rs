//! gpumem's own pool: its figures, and what it would have done for a run that failed without it.

use gpumem_record::{Bound, Failure, Gauge, Kind, Levels, PoolState, Record, Space};
use serde_json::{Value, json};

use crate::words::{count, number, size};
use crate::{parts, steps};

/// The room that the pool would have had for a request that failed without it. `outside_bytes` were
/// free on the device, or under its limit.
pub(crate) fn room_at_failure(
    record: &Record,
    space: Space,
    kind: Kind,
    failure: &Failure,
    outside_bytes: u64,
) -> Option<u64> {
    let outside =
        (outside_bytes, if failure.limit.is_some() { Bound::Limit } else { Bound::Device });
    room_bytes(record, space, kind, &failure.levels, outside).filter(|_| !failure.was_allowed)
}

/// The room that it would have had for more tensors in a run that did not fail.
pub(crate) fn room_at_fullest(record: &Record, space: Space) -> Option<u64> {
    let (levels, outside) =
        (&record.spaces.get(&space)?.fullest, parts::room(record, space, Kind::Block)?);
    room_bytes(record, space, Kind::Tensor, levels, outside)
}

fn room_bytes(
    record: &Record,
    space: Space,
    kind: Kind,
    levels: &Levels,
    (outside_bytes, bound): (u64, Bound),
) -> Option<u64> {
    let usage = record.spaces.get(&space)?;
    let applies = matches!(space, Space::Device(_)) && !record.coverage.pool_is_on;
    // The pool cannot take the place of every library's slab.
    let limit_is_users =
        usage.tensor_limit_is_users.or((levels.get(Gauge::Slabs) == 0).then_some(false))?;
    let headroom_bytes = record.coverage.pool_headroom_bytes.filter(|_| applies)?;
    let idle_bytes = levels.reserved() - levels.get(Gauge::Live);
    let room_bytes = outside_bytes.saturating_add(idle_bytes);
    if !kind.is_tensor() {
        return Some(room_bytes);
    }
    let users_bytes = usage.tensor_limit_bytes.filter(|_| limit_is_users);
    let users_room_bytes =
        users_bytes.map_or(u64::MAX, |bytes| bytes.saturating_sub(levels.get(Gauge::Tensors)));
    Some(
        room_bytes
            .saturating_sub(if bound == Bound::Limit { 0 } else { headroom_bytes })
            .min(users_room_bytes),
    )
}

/// The step in which it last made a slow call, where 0 is before the first.
fn last_call_step(record: &Record, pool: &PoolState) -> Option<u64> {
    Some(pool.last_call.steps[steps::source(record)? as usize].number)
}

pub(crate) fn lines(record: &Record, pool: &PoolState) -> [String; 2] {
    let [live, peak_live, reserved, peak_reserved, largest] = [
        pool.live_bytes,
        pool.peak_live_bytes,
        pool.reserved_bytes,
        pool.peak_reserved_bytes,
        pool.largest_free_bytes,
    ]
    .map(|bytes| size(bytes as f64));
    let last = match (last_call_step(record, pool), steps::count(record)) {
        (Some(0), _) => ", all before the first step".into(),
        (Some(step), Some(all)) => {
            format!(", the last in step {} of {}", number(step as f64), number(all as f64))
        }
        _ => String::new(),
    };
    let (calls, waits) =
        (count(pool.calls.slow() as f64, "driver call"), count(pool.calls.waits as f64, "wait"));
    [
        format!(
            "  pool: live {live} (peak {peak_live}), reserved {reserved} (peak {peak_reserved})"
        ),
        format!("    largest free block {largest}; {calls} ({waits}){last}"),
    ]
}

pub(crate) fn json(record: &Record, pool: &PoolState) -> Value {
    json!({
        "live_bytes": pool.live_bytes,
        "peak_live_bytes": pool.peak_live_bytes,
        "reserved_bytes": pool.reserved_bytes,
        "peak_reserved_bytes": pool.peak_reserved_bytes,
        "largest_free_bytes": pool.largest_free_bytes,
        "backing": if pool.maps_pages { "pages" } else { "slabs" },
        "headroom_bytes": record.coverage.pool_headroom_bytes,
        "driver_calls": pool.calls,
        "last_call_step": last_call_step(record, pool),
    })
}
