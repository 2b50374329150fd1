//! Work that streams have queued, and the races in it.
//!
//! With `CUDA_SIM_LATE_STREAMS` a job runs only once something has waited for it. Vector clocks say
//! which jobs are ordered. Two that are not must not touch the same physical bytes.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::ops::Range;

use crate::pages::Pages;
use crate::streams::StreamId;

/// Beyond this many, the oldest job is done.
const MAX_PENDING: usize = 512;

/// For each stream, how many of its jobs come before some moment.
#[derive(Clone, Default)]
pub struct Clock(BTreeMap<StreamId, u64>);

pub enum Action {
    Nothing,
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    /// A copy from pageable memory, which was read when it was queued.
    Write {
        to: u64,
        data: Vec<u8>,
    },
    FillBytes {
        to: u64,
        value: u8,
        count: u64,
    },
    FillWords {
        to: u64,
        value: u32,
        count: u64,
    },
    Discard(Option<Pages>),
}

pub struct Touch {
    pub addresses: Range<u64>,
    /// The same for two addresses that are mapped to the same memory.
    pub physical: Range<u64>,
    pub writes: bool,
}

struct Job {
    stream: StreamId,
    clock: Clock,
    touches: Vec<Touch>,
    action: Action,
}

#[derive(Default)]
pub struct Work {
    pub is_late: bool,
    pending: VecDeque<Job>,
}

/// Stops a program that a real device would have given wrong bytes or a fault.
pub fn flag(what: impl Display) -> ! {
    eprintln!("cuda-sim: {what}");
    std::process::abort()
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Clock {
    pub fn tick(&mut self, stream: StreamId) {
        *self.0.entry(stream).or_default() += 1;
    }

    pub fn follow(&mut self, other: &Self) {
        for (&stream, &count) in &other.0 {
            let own = self.0.entry(stream).or_default();
            *own = count.max(*own);
        }
    }

    fn is_after(&self, job: &Job) -> bool {
        self.0.get(&job.stream) >= job.clock.0.get(&job.stream)
    }
}

impl Work {
    /// # Safety
    /// The action's addresses are valid until it has been waited for.
    pub unsafe fn queue(
        &mut self,
        stream: StreamId,
        clock: Clock,
        touches: Vec<Touch>,
        action: Action,
    ) {
        for other in
            self.pending.iter().filter(|job| !clock.is_after(job)).flat_map(|job| &job.touches)
        {
            let races = |own: &&Touch| {
                (own.writes || other.writes) && overlap(&own.physical, &other.physical)
            };
            if let Some(own) = touches.iter().find(races) {
                flag(format_args!(
                    "{:#x?} is reused while another stream's work is pending",
                    own.addresses.start
                ));
            }
        }
        self.pending.push_back(Job { stream, clock, touches, action });
        if !self.is_late || self.pending.len() > MAX_PENDING {
            self.pending.pop_front().into_iter().for_each(Job::run);
        }
    }

    pub fn is_done(&self, clock: &Clock) -> bool {
        !self.pending.iter().any(|job| clock.is_after(job))
    }

    pub fn finish(&mut self, clock: &Clock) {
        let (due, rest): (VecDeque<_>, _) =
            self.pending.drain(..).partition(|job| clock.is_after(job));
        self.pending = rest;
        due.into_iter().for_each(Job::run);
    }

    pub fn check_unused(&self, addresses: Range<u64>) {
        if self
            .pending
            .iter()
            .flat_map(|job| &job.touches)
            .any(|touch| overlap(&touch.addresses, &addresses))
        {
            flag(format_args!("{:#x} is unmapped while work on it is pending", addresses.start));
        }
    }
}

impl Job {
    fn run(self) {
        // SAFETY: the contract of `queue`.
        unsafe {
            match self.action {
                Action::Nothing => {}
                Action::Copy { to, from, bytes } => {
                    (to as *mut u8).copy_from(from as _, bytes as usize)
                }
                Action::Write { to, data } => (to as *mut u8).copy_from(data.as_ptr(), data.len()),
                Action::FillBytes { to, value, count } => {
                    (to as *mut u8).write_bytes(value, count as usize)
                }
                Action::FillWords { to, value, count } => {
                    std::slice::from_raw_parts_mut(to as *mut u32, count as usize).fill(value)
                }
                Action::Discard(pages) => drop(pages),
            }
        }
    }
}
