//! What a job left behind, and checks on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::ExitStatus;

use gpumem_record::{Record, store};
use serde_json::Value;
use tempfile::TempDir;

use super::gpumem;

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub(super) folder: TempDir,
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a whole number"))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Checks that a frame of a report is at a line that holds `code`.
#[track_caller]
pub fn assert_at(frame: &Value, code: &str) {
    let source =
        fs::read_to_string(text(&frame["file"])).unwrap_or_else(|_| panic!("{frame} has no file"));
    let line = source.lines().nth(number(&frame["line"]) as usize - 1).unwrap();
    assert!(line.contains(code), "{frame} is {line:?}, without {code:?}");
}

impl Outcome {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn records(&self) -> Vec<Record> {
        store::load(&self.path("gpumem-runs")).unwrap().records
    }

    /// The newest run, as `gpumem report` gives it.
    pub fn json(&self) -> Value {
        let report = gpumem().args(["report", "--format", "json"]);
        serde_json::from_str(&report.arg(self.path("gpumem-runs")).run().stdout).unwrap()
    }

    /// Writes the newest run in a format, and returns the file.
    pub fn export(&self, format: &str) -> PathBuf {
        let (file, job) = (self.path(&format!("report.{format}")), gpumem().arg("report"));
        job.arg(self.path("gpumem-runs")).args(["--format", format, "-o"]).arg(&file).run();
        file
    }

    /// The most that all processes together held of the first shared device.
    pub fn simulators_peak_bytes(&self) -> u64 {
        u64::from_le_bytes(fs::read(self.path("devices")).unwrap()[8..16].try_into().unwrap())
    }

    /// The numbers that the program printed.
    pub fn numbers<const N: usize>(&self) -> [u64; N] {
        let numbers: Vec<_> =
            self.stdout.split_whitespace().map(|word| word.parse().unwrap()).collect();
        numbers.try_into().unwrap_or_else(|_| panic!("{:?}\n{}", self.stdout, self.stderr))
    }

    /// The first line of each report that was printed.
    pub fn headlines(&self) -> Vec<&str> {
        let is_headline = |rest: &str| {
            rest.split(' ').next().is_some_and(|word| word.len() > 4 && word == word.to_uppercase())
        };
        self.stderr
            .lines()
            .filter(|line| line.strip_prefix("gpumem: ").is_some_and(is_headline))
            .collect()
    }

    pub fn findings(&self) -> Vec<Value> {
        self.json()["findings"].as_array().unwrap().clone()
    }

    /// The entry of `spaces` for the first space of a kind.
    pub fn space(&self, name: &str) -> Value {
        let json = self.json();
        json["spaces"]
            .as_array()
            .unwrap()
            .iter()
            .find(|space| space["space"] == name)
            .unwrap()
            .clone()
    }

    /// Checks every finding, as a function, a space such as `device 0`, and bytes.
    #[track_caller]
    pub fn assert_findings(&self, expected: &[(&str, &str, u64)]) {
        let describe = |finding: &Value| {
            let space =
                format!("{} {}", text(&finding["space"]), finding["device"]).replace(" null", "");
            ((text(&finding["function"]).to_owned(), space), number(&finding["bytes"]))
        };
        let found: BTreeMap<_, _> = self.findings().iter().map(describe).collect();
        let expected = expected
            .iter()
            .map(|&(function, space, bytes)| ((function.into(), space.into()), bytes));
        assert_eq!(found, expected.collect(), "{}", self.stderr);
    }

    /// Checks that both the printed and the saved report give this verdict.
    #[track_caller]
    pub fn assert_verdict(&self, verdict: &str) {
        assert_eq!(self.json()["verdict"], verdict, "{}", self.stderr);
        let headline = self.headlines().pop().unwrap_or_default();
        assert!(
            headline.starts_with(&format!("gpumem: {}", verdict.to_uppercase())),
            "{}",
            self.stderr
        );
    }

    /// Checks the verdict, and that the top finding is at the line that holds `code`. Returns it.
    #[track_caller]
    pub fn assert_blames(&self, verdict: &str, code: &str) -> Value {
        self.assert_verdict(verdict);
        let top = self.findings().remove(0);
        let (file, line) = (text(&top["location"]["file"]), &top["location"]["line"]);
        assert!(text(&top["source"]).contains(code), "{}", self.stderr);
        assert_at(&top["location"], code);
        assert!(
            self.stderr.contains(&format!("{}:{line} in ", file.rsplit('/').next().unwrap())),
            "{}",
            self.stderr
        );
        top
    }

    #[track_caller]
    pub fn assert_no_finding(&self) {
        assert!(self.findings().is_empty(), "{}", self.stderr);
    }

    /// Checks the top finding's advice, and that the printed report has all of it.
    #[track_caller]
    pub fn assert_advises(&self, words: &str) {
        let top = self.findings().remove(0);
        let advice = text(&top["advice"]);
        assert!(
            !words.is_empty() && advice.contains(words) && self.stderr.contains(advice),
            "{}",
            self.stderr
        );
    }

    /// Checks the parts against figures that they were not made from. A device's tensors reach
    /// their own peak, and on the host little is left that no part explains.
    #[track_caller]
    pub fn assert_parts_are_measured(&self) {
        for space in self.json()["spaces"].as_array().unwrap() {
            let part = |name: &str| space["parts"][name].as_u64().unwrap_or(0);
            let [peak, reserved] =
                ["peak_live_bytes", "peak_reserved_bytes"].map(|key| number(&space[key]));
            let live = part("tensors") + part("other_libraries");
            match text(&space["space"]) {
                "host" => assert!(part("other") < (256 << 20).min(reserved / 3), "{space}"),
                _ => assert!(live <= peak && live >= peak * 9 / 10, "{space}"),
            }
        }
    }

    /// Checks that every allocation which the simulator served is in the ledger, once.
    #[track_caller]
    pub fn assert_agrees_with_simulator(&self) {
        let report = self.json();
        let counts =
            fs::read(self.path(&format!("{}.json", report["processes"][0]["pid"]))).unwrap();
        let counts: Vec<Value> = serde_json::from_slice(&counts).unwrap();
        let spaces = report["spaces"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|space| space["space"] != "host" && space["served"]["total_blocks"] != 0);
        let figures = |space: &Value, of: &Value, keys: [&str; 4]| {
            (space["space"].clone(), space["device"].clone(), keys.map(|key| number(&of[key])))
        };
        let ours = spaces.map(|space| {
            figures(
                space,
                &space["served"],
                ["live_bytes", "peak_live_bytes", "total_bytes", "total_blocks"],
            )
        });
        let theirs = counts.iter().map(|count| {
            figures(count, count, ["live_bytes", "peak_bytes", "total_bytes", "allocations"])
        });
        assert_eq!(ours.collect::<Vec<_>>(), theirs.collect::<Vec<_>>());
    }
}
