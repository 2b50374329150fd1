//! Seeded histories. Each is a loop of one family, amid loading, set-up, churn and an ending.

use std::collections::VecDeque;
use std::ops::Range;

use crate::process::{Block, Process};
use crate::score::{Table, Truth};

const MIB: f64 = (1 << 20) as f64;
const CUTS: [f64; 3] = [0.4, 0.6, 0.8];

const LOADING_LINE: u32 = 1;
const MODEL_LINE: u32 = 2;
const CHURN_LINE: u32 = 3;
/// What sets a family apart happens here.
const OWN_LINE: u32 = 4;
const ENDING_LINE: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    LeakPerStep,
    LeakPerEpoch,
    LeakPerRequest,
    LateLeak,
    LeakAfterFilling,
    LeakInSawtooth,
    LeakByCopying,
    ResidentPages,
    Flat,
    FullCache,
    RandomMemo,
    RefilledCache,
    Sawtooth,
    WanderingQueue,
    LongestBatch,
    OneOffs,
}

const FAMILIES: [Family; 16] = {
    use Family::*;
    [
        LeakPerStep,
        LeakPerEpoch,
        LeakPerRequest,
        LateLeak,
        LeakAfterFilling,
        LeakInSawtooth,
        LeakByCopying,
        ResidentPages,
        Flat,
        FullCache,
        RandomMemo,
        RefilledCache,
        Sawtooth,
        WanderingQueue,
        LongestBatch,
        OneOffs,
    ]
};

struct Loop {
    family: Family,
    steps: usize,
    /// What leaks in all, or what the healthy family holds.
    bytes: f64,
    /// The steps in an epoch, and a share of the run that each family has its own use for.
    epoch_steps: usize,
    share: f64,
    kept: Vec<Block>,
    passing: VecDeque<Block>,
    largest_bytes: f64,
}

pub fn score(seeds: Range<u64>) -> Table {
    let mut table = Table::default();
    seeds.for_each(|seed| add(seed, &mut table));
    table
}

fn add(seed: u64, table: &mut Table) {
    let (family, mut process) = (FAMILIES[seed as usize % FAMILIES.len()], Process::new(seed));
    let (name, mut own) = (format!("{family:?} {seed}"), Loop::new(family, &mut process));
    let (has_steps, step_seconds) = (process.random.bool(), process.between(1e-3, 1.0));
    let loop_seconds = step_seconds * own.steps as f64;
    // Without steps, only its length tells the loop from what surrounds it.
    let aside_seconds = loop_seconds * process.between(0.01, if has_steps { 10.0 } else { 0.1 });
    let pieces = if has_steps { process.random.usize(1..300) } else { own.steps / 20 + 1 };
    let mut held = Vec::new();
    let loaded_bytes = process.between(1.0, 2000.0) * MIB;
    for _ in 0..pieces {
        process.wait(aside_seconds / pieces as f64);
        held.push(process.allocate(LOADING_LINE, loaded_bytes / pieces as f64));
    }
    let set_up_bytes = process.between(1.0, 200.0) * MIB;
    held.extend(process.set_up(MODEL_LINE, set_up_bytes, aside_seconds));
    own.begin(&mut process);

    let churn_line = if process.random.bool() { CHURN_LINE } else { OWN_LINE };
    let churn_bytes = process.between(0.2, 100.0) * MIB;
    for step in 0..own.steps {
        if has_steps {
            process.step();
        }
        let churn = [1.0, 0.5, 0.25].map(|part| process.allocate(churn_line, part * churn_bytes));
        process.wait(step_seconds);
        own.step(step, &mut process);
        process.free(churn);
        let is_cut = CUTS.iter().any(|cut| (cut * own.steps as f64) as usize == step);
        if is_cut && own.can_be_told_at(step) {
            table.add(
                "cut short",
                &format!("{name} at step {step}"),
                &Truth::Healthy,
                &process.run(false),
            );
        }
    }
    if has_steps && process.random.bool() {
        held.extend(process.set_up(ENDING_LINE, set_up_bytes, aside_seconds));
    }
    process.free(held.into_iter().chain(own.kept).chain(own.passing));
    let cure = if family == Family::ResidentPages { "preallocated-array" } else { "kept-tensors" };
    let truth = match family.leaks() {
        true => Truth::Grows { lines: vec![OWN_LINE], cures: vec![cure.into()] },
        false => Truth::Healthy,
    };
    table.add(&format!("{family:?}"), &name, &truth, &process.run(true));
}

impl Family {
    fn leaks(self) -> bool {
        (self as u8) < Self::Flat as u8
    }
}

impl Loop {
    fn new(family: Family, process: &mut Process) -> Self {
        let epochs = process.between(4.0, 30.0) as usize;
        let epoch_steps = (process.between(200.0, 1500.0) as usize).div_ceil(epochs);
        let (bytes, share) = (process.between(24.0, 4000.0) * MIB, process.random.f64());
        let (kept, passing, largest_bytes) = Default::default();
        Self {
            family,
            steps: epochs * epoch_steps,
            bytes,
            epoch_steps,
            share,
            kept,
            passing,
            largest_bytes,
        }
    }

    /// The steps that a cache takes to fill, which is a twentieth to a half of the run.
    fn filling_steps(&self) -> usize {
        ((0.05 + 0.45 * self.share) * self.steps as f64) as usize
    }

    /// While a cache fills, or the first tooth of a saw rises, nothing tells it from a leak.
    fn can_be_told_at(&self, step: usize) -> bool {
        match self.family {
            Family::FullCache | Family::RandomMemo => step >= 2 * self.filling_steps(),
            Family::Sawtooth => step >= 2 * self.epoch_steps,
            family => !family.leaks(),
        }
    }

    fn begin(&mut self, process: &mut Process) {
        match self.family {
            Family::ResidentPages => {
                self.kept.push(process.reserve(OWN_LINE, 4 * self.bytes as u64))
            }
            Family::RefilledCache | Family::WanderingQueue => {
                let fill = |_| process.allocate(LOADING_LINE, self.bytes / 100.0);
                self.passing.extend((0..100).map(fill));
            }
            _ => {}
        }
    }

    fn step(&mut self, step: usize, process: &mut Process) {
        let (each, done) = (self.bytes / self.steps as f64, step as f64 / self.steps as f64);
        let (ends_epoch, filling) =
            ((step + 1).is_multiple_of(self.epoch_steps), self.filling_steps());
        let kept_bytes = match self.family {
            Family::LeakPerStep | Family::LeakAfterFilling | Family::LeakInSawtooth => Some(each),
            Family::LeakPerEpoch => ends_epoch.then_some(each * self.epoch_steps as f64),
            Family::LeakPerRequest => {
                (process.random.u32(..8) == 0).then(|| 8.0 * each * process.between(0.5, 2.0))
            }
            Family::LateLeak => {
                (done >= 0.75 * self.share).then(|| each / (1.0 - 0.75 * self.share))
            }
            // The chance of a new key falls as the memo fills.
            Family::RandomMemo => (process.random.f64()
                < (-3.0 * step as f64 / filling as f64).exp())
            .then(|| 3.0 * self.bytes / filling as f64),
            Family::OneOffs => [0.2, 0.5, 0.7 + 0.29 * self.share]
                .iter()
                .any(|at| (at * self.steps as f64) as usize == step)
                .then(|| self.bytes * process.between(0.5, 2.0)),
            _ => None,
        };
        self.kept.extend(kept_bytes.map(|bytes| process.allocate(OWN_LINE, bytes)));

        // The block that goes into a buffer, and how many blocks the buffer then keeps.
        let (bytes, room) = match self.family {
            Family::FullCache => (self.bytes / filling as f64, filling),
            Family::LeakAfterFilling => (each * 4.0, filling),
            Family::Sawtooth | Family::LeakInSawtooth => {
                let tooth_bytes = self.bytes * (0.1 + 2.0 * self.share);
                (tooth_bytes / self.epoch_steps as f64, if ends_epoch { 0 } else { usize::MAX })
            }
            Family::RefilledCache if process.random.f64() < 100.0 / (3 * filling) as f64 => {
                (self.bytes / 100.0, 100)
            }
            Family::WanderingQueue => {
                let pull = (100.0 - self.passing.len() as f64) / 50.0;
                let taken = process.random.f64() * 3.0 - pull;
                (self.bytes / 100.0, (self.passing.len() + 1).saturating_sub(taken as usize))
            }
            Family::LeakByCopying => (self.bytes * done + each, 1),
            Family::LongestBatch => {
                let bytes = self.bytes * process.random.f64().powi(4);
                if bytes <= self.largest_bytes {
                    return;
                }
                self.largest_bytes = bytes;
                (bytes, 1)
            }
            Family::ResidentPages if step.is_multiple_of(5) => {
                return process.touch(4 * self.bytes as u64, (self.bytes * done) as u64);
            }
            _ => return,
        };
        self.passing.push_back(process.allocate(OWN_LINE, bytes));
        process.free(self.passing.drain(..self.passing.len().saturating_sub(room)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearly_every_leak_is_found_and_nearly_nothing_else() {
        let halves = [0..320, 320..640].map(|seeds| std::thread::spawn(|| score(seeds)));
        let [first, second] = halves.map(|half| half.join().unwrap());
        let (mut all, text) = (first.all, first.to_text(true) + &second.to_text(true));
        all.add(second.all);
        assert!(all.leaks >= 300 && 100 * all.right_line >= 98 * all.leaks, "{text}");
        assert!(all.healthy >= 300 && 100 * all.false_alarms <= all.healthy, "{text}");
        assert_eq!(all.wrong_advice, 0, "{text}");
    }
}
