//! Interns the names of ops and functions.

use gpumem_record::{LabelId, Record};

use crate::Map;

const MAX_LABELS: usize = 50_000;
const MAX_LABEL_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct Labels {
    ids: Map<Box<str>, LabelId>,
    overflowed: bool,
}

impl Labels {
    /// `None` if the table is full. A long name keeps its end, which says the most.
    pub fn intern(&mut self, name: &str) -> Option<LabelId> {
        let start = name.len().saturating_sub(MAX_LABEL_BYTES);
        let name = (start..=name.len()).find_map(|start| name.get(start..))?;
        if let Some(&id) = self.ids.get(name) {
            return Some(id);
        }
        let id = LabelId(self.ids.len() as u32);
        self.overflowed |= self.ids.len() >= MAX_LABELS;
        (!self.overflowed).then(|| *self.ids.entry(name.into()).or_insert(id))
    }

    pub fn export(&self, record: &mut Record) {
        record.labels = vec![String::new(); self.ids.len()];
        for (name, id) in &self.ids {
            record.labels[id.0 as usize] = name.to_string();
        }
        if self.overflowed {
            record.coverage.gaps.push("A table was full, so later ops have no names.".into());
        }
    }
}
