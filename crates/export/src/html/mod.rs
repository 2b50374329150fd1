//! One page that needs no network. The verdict and findings are plain HTML, and page.js builds the
//! rest from JSON. The program's text reaches the page only escaped, or as a text node.

mod chart;
mod flame;
mod step;

use gpumem_report::view::{FailureMap, Metric};
use gpumem_report::{Report, Row, inert, space_name};
use serde_json::{Value, json};

/// These bound the page, so that the largest record opens as fast as a small one.
const MAX_FINDINGS: usize = 50;
const MAX_TIMELINES: usize = 12;
const MAX_ROWS: usize = 5000;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub fn html(report: &Report) -> String {
    let (name, verdict) = (report.process().map_or("", |own| &own.name), report.verdict.name());
    // No `<` is left that could end the script's element.
    let data = data(report).to_string().replace('<', "\\u003c");
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>gpumem: {name} is {verdict}</title>
<style>{style}</style>
<body class="{verdict}">
{summary}
{steps}
{sections}
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</html>
"#,
        name = text(name),
        style = include_str!("page.css"),
        summary = summary(report),
        steps =
            String::from_iter(report.step_figures().iter().take(MAX_TIMELINES).map(step::section)),
        sections = include_str!("sections.html"),
        script = include_str!("page.js"),
    )
}

fn text(foreign: &str) -> String {
    html_escape::encode_text(&inert(foreign)).into_owned()
}

fn summary(report: &Report) -> String {
    let prose = report.to_prose();
    let block = |lines: &[String]| {
        format!(
            "<pre>{}</pre>",
            Vec::from_iter(lines.iter().map(|line| text(line.trim_end()))).join("\n")
        )
    };
    let headline = prose.headline.trim_start_matches("gpumem: ");
    let (verdict, reason) = headline.split_once("  ").unwrap_or((headline, ""));
    let mut parts = vec![format!("<h1><b>{}</b> {}</h1>", text(verdict), text(reason))];
    parts.extend((!prose.ranks.is_empty()).then(|| block(&prose.ranks)));
    parts.extend(prose.findings.iter().take(MAX_FINDINGS).map(|lines| {
        format!("<article><h3>{}</h3>{}</article>", text(&lines[0]), block(&lines[1..]))
    }));
    parts.extend(prose.tables.iter().map(|lines| block(lines)));
    let hidden = prose.findings.len().saturating_sub(MAX_FINDINGS);
    let more = (hidden > 0).then(|| format!("The JSON report has {hidden} more findings."));
    let notes = Vec::from_iter(prose.notes.iter().chain(&more).map(|note| text(note)));
    parts.push(format!("<p>{}</p>", notes.join(" ")));
    parts.join("\n")
}

fn data(report: &Report) -> Value {
    let (timelines, stacks, rows) = (report.timelines(), report.stacks(), report.rows());
    let is_shared = timelines.iter().any(|own| Some(own.process) != report.process());
    let charts = timelines.iter().take(MAX_TIMELINES).map(|own| {
        let title = if is_shared { own.title() } else { space_name(own.space) };
        json!({ "title": title, "chart": chart::draw(own) })
    });
    json!({
        "timelines": Value::from_iter(charts),
        "timelineCount": timelines.len(),
        "growth": flame::graph(&stacks, Metric::Growth),
        "peak": flame::graph(&stacks, Metric::Peak),
        "rows": Value::from_iter(rows.iter().take(MAX_ROWS).map(|own| row(own, report.has_ranks()))),
        "rowCount": rows.len(),
        "maps": Value::from_iter(report.failure_maps().iter().map(map)),
    })
}

fn row(row: &Row, has_ranks: bool) -> Value {
    let rank = row.rank.filter(|_| has_ranks).map(|rank| format!(", rank {rank}"));
    let mark = if row.is_inferred { " (inferred)" } else { "" };
    json!({
        "growth": row.figures.growth_bytes,
        "peak": row.figures.peak_bytes,
        "live": row.figures.live_bytes,
        "estimated": row.is_estimate,
        "space": space_name(row.line.space) + &rank.unwrap_or_default(),
        "line": inert(&row.line.name()) + mark,
        "path": inert(row.path.as_deref().unwrap_or_default()),
        "source": inert(row.source.unwrap_or_default()),
        "op": inert(row.op.unwrap_or_default()),
    })
}

fn map(map: &FailureMap) -> Value {
    let stretches = map.stretches.iter().map(|(own, line)| {
        json!({ "bytes": own.bytes, "free": own.free_bytes, "startsSlab": own.starts_slab, "line": line.as_deref().map(inert) })
    });
    json!({
        "title": format!("{} {}", space_name(map.space), if map.is_pool { "pool" } else { "slabs" }),
        "request": map.request_bytes,
        "stretches": Value::from_iter(stretches),
    })
}
