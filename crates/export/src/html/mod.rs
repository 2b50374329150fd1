//! One page that needs no network. What it says is plain HTML, which reads without scripts, and
//! script/ draws the charts from JSON. The program's text reaches the page only escaped, or as a
//! text node.

mod data;
mod findings;
mod flame;
mod spaces;
mod step;

use gpumem_report::{Report, Verdict, inert, size};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
const STYLE: &str = concat!(
    include_str!("style/page.css"),
    include_str!("style/findings.css"),
    include_str!("style/charts.css"),
);
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("script/elements.js"),
    include_str!("script/figures.js"),
    include_str!("script/zoom.js"),
    include_str!("script/plot.js"),
    include_str!("script/chart.js"),
    include_str!("script/timeline.js"),
    include_str!("script/step.js"),
    include_str!("script/holes.js"),
    include_str!("script/stacks.js"),
    include_str!("script/flame.js"),
    include_str!("script/lines.js"),
    include_str!("script/main.js"),
);

pub fn html(report: &Report) -> String {
    let (name, verdict) = (report.process().map_or("", |own| &own.name), report.verdict.name());
    let (lines, prose) = (report.line_figures(), report.to_prose());
    let headline = prose.headline.trim_start_matches("gpumem: ");
    let (word, reason) = headline.split_once("  ").unwrap_or((headline, ""));
    // No `<` is left that could end the script's element.
    let data = data::all(report, &lines).to_string().replace('<', "\\u003c");
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>gpumem: {name} is {verdict}</title>
<style>{STYLE}</style>
<body class="{verdict}">
<header><b>gpumem</b><span>{about}</span><nav aria-label="Sections"></nav></header>
<main>
<section id="verdict">
<h1><b>{word}</b> <span>{reason}</span></h1>
<p class="lead">{meaning}</p>
{ranks}{findings}{notes}
</section>
<noscript><p>The charts and the table of lines need JavaScript.</p></noscript>
<section id="timeline" data-name="Timeline" hidden><h2>Memory over time, by line</h2></section>
{steps}
<section id="holes" data-name="Holes" hidden><h2>Blocks and holes at the failure</h2></section>
{spaces}
<section id="stacks" data-name="Stacks" hidden><h2>Stacks</h2></section>
<section id="lines" data-name="Lines" hidden><h2>Every line</h2></section>
</main>
<script id="data" type="application/json">{data}</script>
<script>{SCRIPT}</script>
</html>
"#,
        name = text(name),
        about = about(report),
        word = text(word),
        reason = text(&sentence(reason)),
        meaning = meaning(report.verdict),
        ranks = spaces::ranks(report, &prose.ranks),
        findings = findings::all(report, &lines),
        steps = step::section(report),
        spaces = spaces::section(report),
        notes = notes(report.notes()),
    )
}

/// The program's text, made fit for an element or a quoted attribute.
fn text(foreign: &str) -> String {
    html_escape::encode_double_quoted_attribute(&inert(foreign)).into_owned()
}

fn bytes(bytes: u64) -> String {
    size(bytes as f64)
}

/// The report's phrases start in lower case, as its own name always does.
fn sentence(phrase: &str) -> String {
    let mut letters = phrase.chars();
    match letters.next().filter(|_| !phrase.starts_with("gpumem")) {
        Some(first) => first.to_uppercase().chain(letters).collect(),
        None => phrase.into(),
    }
}

/// `cells` are HTML. Each names its column, for a screen too narrow for the headings.
fn table(class: &str, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let row = |cells: Vec<String>| {
        let cell = |(name, cell)| format!(r#"<td data-name="{name}">{cell}</td>"#);
        format!("<tr>{}</tr>", String::from_iter(headings.iter().zip(cells).map(cell)))
    };
    let body = String::from_iter(rows.map(row));
    let head = String::from_iter(headings.iter().map(|own| format!("<th>{own}</th>")));
    match body.is_empty() {
        true => body,
        false => format!(r#"<table class="rows {class}"><thead><tr>{head}<tbody>{body}</table>"#),
    }
}

fn about(report: &Report) -> String {
    let Some(process) = report.process() else { return String::new() };
    let seconds = process.elapsed_ns as f64 / 1e9;
    let state = if report.is_running() { " so far" } else { "" };
    let time =
        if seconds < 120.0 { format!("{seconds:.1} s") } else { gpumem_report::duration(seconds) };
    let facts = [Some(process.name.clone()), Some(time + state), report.steps_taken()];
    text(&Vec::from_iter(facts.into_iter().flatten()).join(" · "))
}

fn meaning(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::OutOfMemory => "The job needed more memory than it could get.",
        Verdict::Growing => {
            "The job keeps more memory as it repeats its work, so a long enough run will run out."
        }
        Verdict::Leaked => "These blocks were still allocated when the program ended.",
        Verdict::Retained => {
            "The program freed this memory, but its allocator has not given it back, so it still counts."
        }
        Verdict::Spike => {
            "The memory was given back, but the job needs room for its peak and not only for its usual level."
        }
        Verdict::Steady => "Nothing in this run calls for a change.",
        Verdict::Inconclusive => "This run does not show whether memory would keep growing.",
    }
}

fn notes(notes: &[String]) -> String {
    match notes {
        [] => String::new(),
        _ => format!(r#"<p class="notes">{}</p>"#, text(&notes.join(" "))),
    }
}
