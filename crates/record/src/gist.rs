//! A rank's verdict and findings in brief, by which ranks are compared without reading them whole.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gist {
    /// As the JSON report spells it.
    pub verdict: String,
    /// Format 2 had each finding as a phrase, such as `growing on the host, at a.py:3 in f`.
    phrases: Vec<String>,
    #[serde(default)]
    symptoms: Vec<Symptom>,
}

/// What a finding has in common with the same finding in another rank. It has no device number and
/// no folder, since those differ between ranks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Symptom {
    /// As the JSON report spells it.
    pub kind: String,
    pub memory: Memory,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    Gpu,
    Pinned,
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    Line(String),
    /// The name of a part of the space.
    Part(String),
    Unknown,
}

impl Gist {
    pub fn new(verdict: &str, symptoms: Vec<Symptom>) -> Self {
        Self { verdict: verdict.into(), phrases: Vec::new(), symptoms }
    }

    pub fn symptoms(self) -> impl Iterator<Item = Symptom> {
        self.phrases.into_iter().filter_map(|phrase| from_phrase(&phrase)).chain(self.symptoms)
    }
}

fn from_phrase(phrase: &str) -> Option<Symptom> {
    let (kind, rest) = phrase.split_once(' ')?;
    let (memory, place) = rest.split_once(", ").unwrap_or((rest, ""));
    let memory = match memory {
        "on the GPU" => Memory::Gpu,
        "of pinned memory" => Memory::Pinned,
        _ => Memory::Host,
    };
    let place = match place.split_once(' ') {
        Some(("at", line)) => Place::Line(line.into()),
        Some((_, part)) => Place::Part(part.into()),
        None => Place::Unknown,
    };
    Some(Symptom { kind: kind.into(), memory, place })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phrases_of_format_2_become_symptoms() {
        let phrases = [
            "growing on the GPU, at a, b.py:3 in f",
            "retained on the host, in freed but kept",
            "leaked of pinned memory",
        ];
        let gist = Gist { phrases: phrases.map(Into::into).into(), ..Gist::new("growing", vec![]) };
        let found: Vec<_> = gist.symptoms().map(|own| (own.kind, own.memory, own.place)).collect();
        let expected = [
            ("growing".into(), Memory::Gpu, Place::Line("a, b.py:3 in f".into())),
            ("retained".into(), Memory::Host, Place::Part("freed but kept".into())),
            ("leaked".into(), Memory::Pinned, Place::Unknown),
        ];
        assert_eq!(found, expected);
    }
}
