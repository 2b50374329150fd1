//! The patterns of `GPUMEM_SUPPRESS`, and the callsites that they match.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_record::Record;
use wildmatch::WildMatch;

use crate::blame::Frame;
use crate::site::Site;
use crate::words;

pub(crate) struct Patterns {
    unused: BTreeSet<String>,
    all: Vec<(String, WildMatch)>,
    /// The answer for each frame tried, by the address of its entry in the record.
    answers: BTreeMap<(usize, u64), bool>,
}

impl Patterns {
    /// The patterns of any process apply to the whole run.
    pub fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let unused: BTreeSet<_> =
            records.into_iter().flat_map(|record| record.suppressions.clone()).collect();
        let all = unused.iter().map(|text| (text.clone(), WildMatch::new(text))).collect();
        Self { unused, all, answers: BTreeMap::new() }
    }

    pub fn unused(&self) -> impl Iterator<Item = &String> {
        self.unused.iter()
    }

    pub fn matches(&mut self, site: &Site) -> bool {
        if self.all.is_empty() {
            return false;
        }
        let frames = site.frames().chain(site.blamed).chain(site.defined_at());
        let by_frame = frames.fold(false, |found, frame| self.matches_frame(frame) | found);
        let names = [site.op(), site.op_type(), site.function()];
        names.into_iter().flatten().fold(by_frame, |found, name| self.matches_path(name) | found)
    }

    fn matches_frame(&mut self, frame: Frame) -> bool {
        let key = match frame {
            Frame::Python(frame) => (std::ptr::from_ref(frame).addr(), 0),
            Frame::Native { symbol: Some(symbol), .. } => (std::ptr::from_ref(symbol).addr(), 0),
            Frame::Native { module, address, .. } => (std::ptr::from_ref(module).addr(), address),
        };
        if let Some(&answer) = self.answers.get(&key) {
            return answer;
        }
        let place = frame
            .place()
            .map(|(file, line)| [file.to_text(), format!("{}:{line}", file.to_text())]);
        let names = [frame.function().into_owned(), words::short_function(&frame.function())];
        let texts = place
            .into_iter()
            .flatten()
            .chain(names)
            .chain(frame.module().map(|module| module.path.to_text()));
        let answer = texts.fold(false, |found, text| self.matches_path(&text) | found);
        *self.answers.entry(key).or_insert(answer)
    }

    /// A pattern matches the whole text, or its end from any slash on.
    fn matches_path(&mut self, text: &str) -> bool {
        let ends = || {
            [text].into_iter().chain(text.match_indices('/').map(|(slash, _)| &text[slash + 1..]))
        };
        let matching =
            self.all.iter().filter(|(_, pattern)| ends().any(|end| pattern.matches(end)));
        matching.map(|(text, _)| self.unused.remove(text)).count() > 0
    }
}
