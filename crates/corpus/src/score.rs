//! Sets reports against the truth, and adds the outcomes up by family.

use std::collections::BTreeMap;
use std::fmt::Write;

use gpumem_record::store::Run;
use gpumem_report::Report;
use serde_json::Value;

const HOLDERS_CURES: [&str; 4] =
    ["growing-container", "several-holders", "unbounded-cache", "collect-garbage"];

pub enum Truth {
    /// Any of these lines is the right one, and any of these cures.
    Grows {
        lines: Vec<u32>,
        cures: Vec<String>,
    },
    Healthy,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub leaks: u32,
    pub found: u32,
    pub right_line: u32,
    pub right_advice: u32,
    pub wrong_advice: u32,
    pub healthy: u32,
    pub false_alarms: u32,
    pub inconclusive: u32,
}

#[derive(Default)]
pub struct Table {
    families: BTreeMap<String, Counts>,
    pub all: Counts,
    mistakes: Vec<String>,
}

impl Table {
    pub fn add(&mut self, family: &str, name: &str, truth: &Truth, run: &Run) {
        let report = Report::new(run);
        let json: Value = serde_json::from_str(&report.to_json()).unwrap_or_default();
        let counts = Counts::of(truth, &json);
        if counts.right_line < counts.leaks || counts.wrong_advice + counts.false_alarms > 0 {
            let top = &json["findings"][0];
            let (line, cure) = (&top["location"]["line"], &top["cure"]);
            self.mistakes.push(format!("{name}: {}, line {line}, cure {cure}", report.headline()));
        }
        self.families.entry(family.into()).or_default().add(counts);
        self.all.add(counts);
    }

    pub fn to_text(&self, names_mistakes: bool) -> String {
        let mut text = format!(
            "{:<22}{}\n",
            "family",
            "leaks  found  right line  right advice  wrong advice  healthy  false alarms  inconclusive"
        );
        for (family, own) in self.families.iter().chain([(&"all".into(), &self.all)]) {
            let Counts { leaks, found, right_line, right_advice, wrong_advice, .. } = own;
            let Counts { healthy, false_alarms, inconclusive, .. } = own;
            let _ = writeln!(
                text,
                "{family:<22}{leaks:>5}{found:>7}{right_line:>12}{right_advice:>14}\
                 {wrong_advice:>14}{healthy:>9}{false_alarms:>14}{inconclusive:>14}"
            );
        }
        let mistakes = self.mistakes.iter().filter(|_| names_mistakes);
        mistakes.fold(text, |text, mistake| text + mistake + "\n")
    }
}

impl Counts {
    fn of(truth: &Truth, report: &Value) -> Self {
        let (verdict, top) = (&report["verdict"], &report["findings"][0]);
        let base = Self { inconclusive: (verdict == "inconclusive").into(), ..Self::default() };
        let Truth::Grows { lines, cures } = truth else {
            // A peak that passes and pages that glibc keeps are facts about healthy programs too.
            let is_alarm = ["growing", "leaked", "out-of-memory"].iter().any(|own| verdict == own);
            return Self { healthy: 1, false_alarms: is_alarm.into(), ..base };
        };
        let (is_found, is_right) =
            (verdict == "growing", cures.iter().any(|own| top["cure"] == *own));
        // These say no more than the holder does, and holders are scored apart.
        let is_of_holder = HOLDERS_CURES.iter().any(|own| top["cure"] == *own);
        let is_at_line = lines.iter().any(|&line| top["location"]["line"] == line);
        Self {
            leaks: 1,
            found: is_found.into(),
            right_line: (is_found && is_at_line).into(),
            right_advice: is_right.into(),
            wrong_advice: (!top["cure"].is_null() && !is_right && !is_of_holder).into(),
            ..base
        }
    }

    pub fn add(&mut self, other: Self) {
        self.leaks += other.leaks;
        self.found += other.found;
        self.right_line += other.right_line;
        self.right_advice += other.right_advice;
        self.wrong_advice += other.wrong_advice;
        self.healthy += other.healthy;
        self.false_alarms += other.false_alarms;
        self.inconclusive += other.inconclusive;
    }
}
