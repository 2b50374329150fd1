//! Interns the names of ops and functions.

use gpumem_record::{LabelId, Record};

use crate::Map;

const MAX_LABELS: usize = 50_000;
const MAX_LABEL_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct Labels {
    ids: Map<Box<str>, LabelId>,
    names: Vec<String>,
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
        (!self.overflowed).then(|| {
            self.names.push(name.into());
            *self.ids.entry(name.into()).or_insert(id)
        })
    }

    pub fn get(&self, id: LabelId) -> Option<&str> {
        self.names.get(id.0 as usize).map(String::as_str)
    }

    pub fn export(&self, record: &mut Record) {
        record.labels.clone_from(&self.names);
        if self.overflowed {
            record.coverage.gaps.push("A table was full, so later ops have no names.".into());
        }
    }
}
