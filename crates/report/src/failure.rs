//! A request that failed for good, and why there was no room for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::{
    Failure, FrameworkId, Gauge, Kind, LimitState, Reservation, Space, Tensor, Usage,
};
use serde::Serialize;

use crate::finding::{Detail, Finding, Share, Verdict};
use crate::growth::{MIN_REPEATS, Phase};
use crate::site::Site;
use crate::step_peak::{Imbalance, StepPeak};
use crate::subject::Subject;
use crate::{group, growing, parts, pool, slabs, steps};

/// Parts of the names of functions that ask for memory which they can do without.
const PROBERS: &[&str] = &[
    "ScratchAllocator",
    "RedzoneAllocator",
    "Autotun",
    "AlgorithmPicker",
    "generate_and_filter_plans",
    "try_plans",
    "try_configs",
];
/// Free or unclaimed bytes are the cause only if they are one part in this many of the whole.
const TELLING_PART: u64 = 10;
const MAX_HOLDERS: usize = 5;
/// PyTorch may ask the driver for this much more than a tensor needs.
const PYTORCH_ROUNDING_BYTES: u64 = 20 << 20;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    TooLarge,
    Fragmentation,
    Growth,
    NeverClaimed,
    /// There was room, in the slabs of another framework in the process.
    OtherFramework,
    /// There would have been room, but the rest of its group held most of their limit.
    Group,
}

pub(crate) struct Shortage<'a> {
    pub failure: &'a Failure,
    pub requester: Site<'a>,
    pub cause: Cause,
    /// What the program's lines held, which leaves out imports.
    pub judged_bytes: u64,
    /// What the allocator had in all, and how much of that was free.
    pub budget_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    /// What the device had free outside the framework's slabs, if the request was for those.
    pub unclaimed_bytes: Option<u64>,
    /// The other framework that had the most unused.
    pub other: Option<Reservation>,
    /// The room that gpumem's pool would have had, if it was off.
    pub pool_room_bytes: Option<u64>,
    /// The setting that left gpumem's pool no room, if the device had some.
    pub setting: Option<Setting>,
    /// Set if the request was part of a model's step.
    pub step: Option<StepPeak<'a>>,
    pub imbalance: Option<Imbalance>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Setting {
    MemoryLimit,
    Headroom,
}

impl<'a> Shortage<'a> {
    pub fn tensor(&self) -> Option<&'a Tensor> {
        self.failure.tensor.as_ref().filter(|tensor| tensor.is_plausible())
    }

    pub fn pool_would_fit(&self) -> Option<bool> {
        self.pool_room_bytes.map(|room_bytes| room_bytes >= self.failure.bytes)
    }

    /// Whether the pool is known to have room for the rest of the step too. A step that has never been
    /// finished may have needed any amount more, unless its plan says.
    pub fn pool_would_cure(&self) -> bool {
        let is_first_step =
            steps::position(&self.failure.moment, &self.requester).is_some_and(|own| own.step == 1);
        match self.step.as_ref().filter(|step| step.is_compiled) {
            Some(StepPeak { plan, .. }) => {
                self.pool_room_bytes >= Some(plan.block_bytes.saturating_add(plan.result_bytes))
            }
            None => self.pool_would_fit() == Some(true) && !is_first_step,
        }
    }

    /// gpumem's pool has what is left after its headroom, up to the user's own limit.
    fn narrow_to_pool(&mut self, subject: &Subject) {
        let (failure, all_free_bytes) = (self.failure, self.free_bytes.unwrap_or(0));
        let headroom_bytes =
            subject.record.coverage.pool_headroom_bytes.filter(|_| failure.limit.is_none());
        let less_headroom =
            |bytes: Option<u64>| Some(bytes?.saturating_sub(headroom_bytes.unwrap_or(0)));
        (self.budget_bytes, self.free_bytes) =
            (less_headroom(self.budget_bytes), less_headroom(self.free_bytes));
        let is_short = self.free_bytes < Some(failure.bytes);
        self.setting = (is_short && all_free_bytes >= failure.bytes).then_some(Setting::Headroom);
        if let Some(limit) =
            failure.users_limit.filter(|limit| limit.free_bytes() < failure.bytes && !is_short)
        {
            (self.budget_bytes, self.free_bytes) = (Some(limit.bytes), Some(limit.free_bytes()));
            self.setting = Some(Setting::MemoryLimit);
        }
    }

    pub fn outcome(&self) -> &'static str {
        match self.failure {
            Failure { is_kill: true, .. } => "was resident when the process was killed",
            Failure { was_allowed: true, .. } => "passed the limit",
            _ => "was refused",
        }
    }
}

/// The last failure in each space. One that a limit let through is only a note in the end.
pub(crate) fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let failures = subject
        .record
        .failures
        .iter()
        .map(|failure| (failure, subject.sites[failure.callsite as usize]));
    let real = failures.filter(|(failure, requester)| {
        let is_past = failure.was_allowed && subject.record.process.has_ended;
        !is_past && (failure.is_kill || !requester.passes_through(PROBERS))
    });
    let last: BTreeMap<_, _> = real.map(|pair| (pair.1.space, pair)).collect();
    last.into_values().map(|(failure, requester)| diagnose(subject, failure, requester)).collect()
}

/// Whether a rise is only the way up to a failure that has another cause.
pub(crate) fn explains(failure: &Finding, rise: &Finding) -> bool {
    let is_by_growth =
        matches!(&failure.detail, Detail::Shortage(why) if why.cause == Cause::Growth);
    let has_many_steps = steps::count(rise.record) >= Some(MIN_REPEATS as u64);
    // Libraries' code is read in, and a compiler's heap is kept, as the first step is set up.
    let is_set_up =
        rise.space == Space::Host && failure.space != Space::Host && rise.part.is_some();
    (failure.space == rise.space && rise.part.is_none() || is_set_up)
        && !is_by_growth
        && !has_many_steps
}

fn diagnose<'a>(subject: &Subject<'a>, failure: &'a Failure, requester: Site<'a>) -> Finding<'a> {
    let (space, levels, bytes) = (requester.space, &failure.levels, failure.bytes);
    let usage = subject.record.spaces.get(&space);
    let capacity_bytes =
        failure.limit.map(|limit| limit.bytes).or_else(|| Some(usage?.capacity?.bytes));
    let outside_bytes = match space {
        _ if failure.limit.is_some() => failure.limit.map(|limit| limit.free_bytes()),
        Space::Host => capacity_bytes.map(|all| all.saturating_sub(levels.get(Gauge::Anonymous))),
        _ => failure.device_free_bytes.or_else(|| parts::unclaimed_bytes(usage?, levels)),
    };
    let in_slabs = requester.stack.tags.kind == Kind::Carved && !failure.was_allowed;
    let mut holders = holders(subject, failure);
    let judged_bytes = holders.iter().map(|share| share.bytes).fold(0, u64::saturating_add);
    holders.truncate(MAX_HOLDERS);
    let mut shortage = Shortage {
        failure,
        requester,
        cause: Cause::TooLarge,
        judged_bytes,
        budget_bytes: capacity_bytes,
        free_bytes: outside_bytes.map(|free| free.saturating_add(levels.get(Gauge::PoolIdle))),
        unclaimed_bytes: None,
        other: requester.stack.tags.framework.and_then(|own| slabs::idlest_besides(failure, own)),
        pool_room_bytes: outside_bytes.and_then(|free| {
            pool::room_at_failure(subject.record, space, requester.stack.tags.kind, failure, free)
        }),
        setting: None,
        step: None,
        imbalance: None,
    };
    if failure.pool.is_some() {
        shortage.narrow_to_pool(subject);
    }
    if in_slabs {
        // The pool stands in for no slabs but TensorFlow's.
        shortage.pool_room_bytes.take_if(|_| requester.framework() != FrameworkId::TensorFlow);
        // A slab that may still grow can have what is below its limit and free on the device.
        let own = slabs::own(failure, requester.framework());
        let limit_bytes =
            usage.and_then(|usage| limit_of(usage, own.framework, bytes, outside_bytes));
        let spare_bytes =
            limit_bytes.unwrap_or(0).saturating_sub(own.slab_bytes).min(outside_bytes.unwrap_or(0));
        shortage.budget_bytes = Some(own.slab_bytes.saturating_add(spare_bytes));
        shortage.free_bytes = Some(own.free_bytes().saturating_add(spare_bytes));
        shortage.unclaimed_bytes =
            outside_bytes.filter(|_| space != Space::Host).map(|free| free - spare_bytes);
        if own.framework == FrameworkId::PyTorch && limit_bytes.is_none() {
            // Nothing says what the user's fraction allows.
            shortage.budget_bytes = None;
        }
    }

    let (free_bytes, unclaimed_bytes) =
        (shortage.free_bytes.unwrap_or(0), shortage.unclaimed_bytes.unwrap_or(0));
    let is_telling = |part: u64, whole: Option<u64>| part >= whole.unwrap_or(0) / TELLING_PART;
    let could_ever_fit =
        failure.is_kill || shortage.budget_bytes.is_none_or(|budget| bytes <= budget);
    let grown = grown(subject, failure, space, judged_bytes).filter(|_| could_ever_fit);
    let has_holes = in_slabs || failure.pool.is_some_and(|pool| !pool.maps_pages);
    let idle_bytes = shortage.other.map_or(0, |own| own.free_bytes());
    shortage.cause = match () {
        _ if has_holes && free_bytes >= bytes && is_telling(free_bytes, shortage.budget_bytes) => {
            Cause::Fragmentation
        }
        _ if grown.is_some() => Cause::Growth,
        _ if in_slabs
            && free_bytes.saturating_add(unclaimed_bytes) >= bytes
            && is_telling(unclaimed_bytes, capacity_bytes) =>
        {
            Cause::NeverClaimed
        }
        _ if idle_bytes.saturating_add(free_bytes) >= bytes
            && is_telling(idle_bytes, capacity_bytes) =>
        {
            Cause::OtherFramework
        }
        _ if failure.limit.is_some_and(|limit| is_starved(limit, bytes)) => Cause::Group,
        _ => Cause::TooLarge,
    };
    let is_resident = shortage.cause == Cause::Growth && grown.iter().any(|own| own.is_resident);
    if !matches!(shortage.cause, Cause::Growth | Cause::OtherFramework) {
        shortage.step = StepPeak::at_failure(subject, &shortage);
        shortage.imbalance = shortage.step.as_ref().and_then(|step| step.imbalance(subject, true));
    }
    let step = shortage.step.as_ref();
    let layer =
        step.and_then(|step| step.line_of(step.top_layer()?)).map(|own| requester.blaming(own));
    let sites = match (shortage.cause, grown, holders.first(), layer) {
        (Cause::Growth, Some(grown), ..) => grown.sites,
        (.., Some(layer)) if step.is_some_and(StepPeak::is_mostly_computed) => vec![layer],
        (Cause::TooLarge | Cause::NeverClaimed, _, Some(top), _)
            if top.bytes > bytes || failure.is_kill =>
        {
            top.sites.clone()
        }
        _ => vec![layer.unwrap_or(requester)],
    };
    Finding {
        blocks: 1.0,
        is_resident,
        sites,
        shares: holders,
        detail: Detail::Shortage(Box::new(shortage)),
        ..Finding::new(Verdict::OutOfMemory, subject.record, space, bytes)
    }
}

fn is_starved(limit: LimitState, bytes: u64) -> bool {
    limit.others_bytes > Some(limit.bytes / 2)
        && limit.own_bytes.saturating_add(bytes) <= limit.bytes
}

/// The most that a framework's slabs could have been, given that it was refused `bytes`.
fn limit_of(
    usage: &Usage,
    framework: FrameworkId,
    bytes: u64,
    outside_bytes: Option<u64>,
) -> Option<u64> {
    match framework {
        // It has a limit only if the user set one, and then gives up while the device has room.
        FrameworkId::PyTorch => {
            (outside_bytes < Some(bytes.saturating_add(PYTORCH_ROUNDING_BYTES))).then_some(u64::MAX)
        }
        _ => usage
            .tensor_limit_bytes
            .filter(|_| usage.tensor_limit_owner.is_none_or(|own| own == framework)),
    }
}

/// The line that grew the most up to the failure, if growth made a quarter of what was live.
fn grown<'a>(
    subject: &Subject<'a>,
    failure: &Failure,
    space: Space,
    live_bytes: u64,
) -> Option<Finding<'a>> {
    let steps = subject.step_source.map(|source| failure.moment.steps[source as usize].number);
    let is_one_steps_need = steps.is_some_and(|steps| (1..MIN_REPEATS as u64).contains(&steps));
    let periods = &subject.record.periods;
    let before = periods.partition_point(|period| period.end_ns <= failure.moment.at_ns);
    // TensorFlow waits and logs before it gives up, and that is no levelling off.
    let live = subject.gauge(space, Gauge::Live);
    let resident = subject.gauge(space, Gauge::Untouched);
    let has_risen = |period: usize| {
        live.0[period].events > 0 || resident.0[period].low_bytes < resident.0[period].high_bytes
    };
    let before = (0..before).rposition(has_risen).map_or(0, |last| last + 1);
    let phases = Phase::all(&periods[..before], subject.step_source);
    let groups = subject.groups_in(space).filter(|_| !is_one_steps_need && before > 0);
    let rises: Vec<_> =
        groups.filter_map(|group| growing::of_group(subject, group, &phases)).collect();
    let bytes = rises.iter().map(|finding| finding.bytes).fold(0, u64::saturating_add);
    rises
        .into_iter()
        .max_by_key(|finding| finding.bytes)
        .filter(|_| bytes >= live_bytes.saturating_sub(failure.levels.get(Gauge::Untouched)) / 4)
}

fn holders<'a>(subject: &Subject<'a>, failure: &Failure) -> Vec<Share<'a>> {
    let mut by_culprit = BTreeMap::new();
    for holder in &failure.holders {
        let site = subject.sites[holder.callsite as usize].weighing(holder.bytes);
        if site.stack.tags.kind != Kind::Slab && !site.stack.warm_up {
            let share = by_culprit.entry(site.culprit()).or_insert(Share {
                sites: Vec::new(),
                bytes: 0,
                blocks: 0.0,
            });
            share.sites.push(site);
            share.bytes = share.bytes.saturating_add(holder.bytes);
            share.blocks +=
                if group::is_counted(&site, &share.sites[0]) { holder.blocks } else { 0.0 };
        }
    }
    let mut shares: Vec<_> = by_culprit.into_values().collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares
}
