//! Counts everything that might mark a step.

use gpumem_record::{BySource, LabelId, Moment, Step, StepSource};

use crate::Map;

#[derive(Debug, Default)]
pub struct Steps {
    current: BySource<Step>,
    calls: Map<LabelId, u64>,
    is_taping: bool,
    /// Graph ops were made while the tape recorded, so it is being traced and not run.
    tape_is_traced: bool,
}

impl Steps {
    pub fn begin(&mut self, source: StepSource, now_ns: u64) {
        let step = &mut self.current[source as usize];
        *step = Step { number: step.number + 1, began_ns: now_ns, ended_ns: 0 };
    }

    pub fn function_called(&mut self, function: LabelId, now_ns: u64) {
        let calls = self.calls.entry(function).or_default();
        *calls += 1;
        if *calls > self.current[StepSource::Function as usize].number {
            self.begin(StepSource::Function, now_ns);
        }
    }

    /// Tapes that are open together, as a GAN's are, make one step.
    pub fn tape_opened(&mut self, now_ns: u64) {
        if !std::mem::replace(&mut self.is_taping, true) {
            self.tape_is_traced = false;
            self.begin(StepSource::Gradient, now_ns);
        }
    }

    pub fn graph_op_made(&mut self) {
        self.tape_is_traced = true;
    }

    pub fn gradient_taken(&mut self) {
        if std::mem::take(&mut self.is_taping) && self.tape_is_traced {
            let step = &mut self.current[StepSource::Gradient as usize];
            step.number = step.number.saturating_sub(1);
        }
    }

    pub(crate) fn counts(&self) -> BySource<u64> {
        self.current.map(|step| step.number)
    }

    pub(crate) fn moment(&self, at_ns: u64) -> Moment {
        Moment { at_ns, steps: self.current, is_taping: self.is_taping }
    }

    /// Gives an earlier moment's steps their ends, if they have just ended.
    pub(crate) fn complete(&self, moment: &mut Moment) {
        for (then, now) in moment.steps.iter_mut().zip(self.current) {
            if then.ended_ns == 0 && now.number > then.number {
                then.ended_ns = now.began_ns;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_tapes_are_one_step_and_a_traced_tape_is_none() {
        let mut steps = Steps::default();
        for is_traced in [false, true, false] {
            steps.tape_opened(0);
            steps.tape_opened(0);
            if is_traced {
                steps.graph_op_made();
            }
            steps.gradient_taken();
            steps.gradient_taken();
        }
        [0, 1, 0, 1, 1].into_iter().for_each(|label| steps.function_called(LabelId(label), 0));
        assert_eq!(steps.counts(), [0, 2, 3, 0]);
    }
}
