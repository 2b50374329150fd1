//! The manual's commands print what it shows, and its links lead somewhere.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::{Job, built, source};

/// Each command of a page's `console` blocks, and the lines that are shown after it.
fn commands(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut commands = Vec::<(_, Vec<_>)>::new();
    for line in blocks.flat_map(str::lines).filter(|line| !["", "..."].contains(&line.trim())) {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command, Vec::new())),
            None => commands.last_mut().unwrap().1.push(line),
        }
    }
    commands
}

/// A figure may be off by a third, or by any amount if it depends on the machine's speed.
fn is_like(printed: &str, shown: &str, following: &[&str]) -> bool {
    let figure = |word: &str| word.replace([',', '%'], "").parse::<f64>().ok();
    let is_timed = matches!(following, ["when", ..] | ["s."] | [_, "a", "second"]);
    let is_near = |(printed, shown): (f64, f64)| is_timed || (printed - shown).abs() <= shown / 3.0;
    printed == shown || figure(printed).zip(figure(shown)).is_some_and(is_near)
}

/// Runs a page's commands as `make shell` would. It may leave out lines, and the ends of lines.
fn follow(name: &str) {
    let page = fs::read_to_string(source(&format!("docs/how-to/{name}.md"))).unwrap();
    let (commands, folder) = (commands(&page), TempDir::new().unwrap());
    assert!(!commands.is_empty());
    symlink(source("examples"), folder.path().join("examples")).unwrap();
    for (command, lines) in commands {
        let job = Job::new(source("scripts/shell")).without_preload().arg(built(""));
        let job = job.args(["bash", "-c", &format!("cd $0; exec 2>&1; {command}")]);
        let printed = job.arg(folder.path()).run_to_any_end().stdout;
        let mut rest = &Vec::from_iter(printed.split_whitespace())[..];
        for line in lines {
            let shown = Vec::from_iter(line.split_whitespace());
            let matches = |words: &[&str]| {
                (0..shown.len()).all(|at| is_like(words[at], shown[at], &shown[at + 1..]))
            };
            let at = rest.windows(shown.len()).position(matches);
            let at = at.unwrap_or_else(|| panic!("{command} did not print\n{line}\n\n{printed}"));
            rest = &rest[at + shown.len()..];
        }
    }
}

#[test]
fn a_job_was_killed() {
    follow("job-was-killed");
}

#[test]
fn the_first_step_does_not_fit() {
    follow("first-step-does-not-fit");
}

#[test]
fn memory_creeps_up() {
    follow("memory-creeps-up");
}

#[test]
fn a_gpu_is_shared() {
    follow("share-a-gpu");
}

#[test]
fn regressions_are_stopped() {
    follow("stop-regressions");
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|own: char| !own.is_alphanumeric() && own != '-', "")
    };
    let text = fs::read_to_string(page).unwrap();
    text.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let files = ["docs", "docs/how-to"].into_iter().flat_map(|own| source(own).read_dir().unwrap());
    let files = files.map(|entry| entry.unwrap().path()).chain([source("README.md")]);
    let mut broken = Vec::new();
    for page in files.filter(|path: &PathBuf| path.extension() == Some("md".as_ref())) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !anchors(&target).contains(&anchor.into())
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
