//! Sets the holders that a report names against those in a program's comments.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use gpumem_report::Report;
use serde_json::Value;

use crate::programs::{self, Runner};

#[derive(Default)]
struct Counts {
    named: u32,
    wrong: u32,
    none: u32,
    right_stores: u32,
    wrong_stores: u32,
}

/// Runs each program in a folder, and returns the counts and a line for each miss.
pub fn score(runner: &Runner, folder: &Path) -> Result<String> {
    let (mut counts, mut misses) = (Counts::default(), String::new());
    for script in programs::scripts(folder) {
        let (text, name) = (
            fs::read_to_string(&script)?,
            script.file_stem().unwrap_or_default().to_string_lossy(),
        );
        let whole =
            runner.run(&script, &name, None).with_context(|| name.to_string())?.join("whole");
        let report: Value =
            serde_json::from_str(&Report::new(&gpumem_report::load(&whole, false)?).to_json())?;
        let (top, truth) = (
            &report["findings"][0],
            text.lines().filter_map(|line| line.strip_prefix("# held by: ")),
        );
        let paths = top["held_by"].as_array().map_or(&[][..], Vec::as_slice);
        let others =
            [("garbage", "garbage"), ("native", "native code"), ("unnamed", "native code")];
        let others =
            others.into_iter().filter(|(key, _)| top["search"][key].is_object()).map(|own| own.1);
        let said: BTreeSet<_> =
            paths.iter().filter_map(|own| own["path"].as_str()).chain(others).collect();
        let truth: BTreeSet<_> = truth.collect();
        *match () {
            _ if said == truth => &mut counts.named,
            _ if said.is_subset(&truth) => &mut counts.none,
            _ => &mut counts.wrong,
        } += 1;
        if said != truth {
            writeln!(misses, "{name}: {}, held by {said:?}", report["verdict"])?;
        }
        for line in paths.iter().filter_map(|own| own["stored_at"]["line"].as_u64()) {
            if text.lines().nth(line as usize - 1).is_some_and(|line| line.ends_with("# stored")) {
                counts.right_stores += 1;
            } else {
                counts.wrong_stores += 1;
                writeln!(misses, "{name}: stored at line {line}")?;
            }
        }
    }
    let Counts { named, wrong, none, right_stores, wrong_stores } = counts;
    Ok(format!(
        "named  wrong  none  right storing lines  wrong storing lines\n\
         {named:>5}{wrong:>7}{none:>6}{right_stores:>21}{wrong_stores:>21}\n{misses}"
    ))
}
