//! XLA's plans, and the user's lines that built the layers which they name.

use gpumem_record::{Plan, PythonFrameId, Record};

use crate::Map;

const MAX_PLANS: usize = 16;
const MAX_SCOPES: usize = 20_000;

#[derive(Debug, Default)]
pub struct Plans {
    plans: Vec<Plan>,
    /// The line that made the first variable in each name scope. It is `None` where two layers of one
    /// name were built at different lines.
    scopes: Map<Box<str>, Option<PythonFrameId>>,
}

impl Plans {
    /// `path` is a variable's, such as `attention/query/kernel`.
    pub fn add_variable(&mut self, path: &str, line: Option<PythonFrameId>) {
        for scope in path.trim_end_matches('/').rsplit('/').skip(1) {
            if let Some(known) = self.scopes.get_mut(scope) {
                known.take_if(|known| Some(*known) != line);
            } else if self.scopes.len() < MAX_SCOPES {
                self.scopes.insert(scope.into(), line);
            }
        }
    }

    pub fn scopes(&self) -> Map<Box<str>, Option<PythonFrameId>> {
        self.scopes.clone()
    }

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
