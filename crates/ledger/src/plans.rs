//! The plans that XLA has compiled.

use gpumem_record::{Plan, Record};

const MAX_PLANS: usize = 16;

#[derive(Debug, Default)]
pub struct Plans {
    plans: Vec<Plan>,
}

impl Plans {
    /// When the list is full, the smallest of the older plans makes way.
    pub fn add(&mut self, plan: Plan) {
        self.plans.retain(|known| *known != plan);
        let smallest = (0..self.plans.len()).min_by_key(|&index| self.plans[index].block_bytes);
        if let Some(index) = smallest.filter(|_| self.plans.len() == MAX_PLANS) {
            self.plans.remove(index);
        }
        self.plans.push(plan);
    }

    pub fn export(&self, record: &mut Record) {
        record.plans = self.plans.clone();
    }
}
