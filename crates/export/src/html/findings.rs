//! Each finding as a card: its source lines, what holds the memory, and the cure.

use gpumem_report::view::{Card, HolderWords, LineFigures, Listing, SourceLine};
use gpumem_report::{Report, Verdict, space_name};

use super::{bytes, sentence, text};

const MAX_FINDINGS: usize = 50;
const MAX_HANG_COLUMNS: usize = 16;

pub fn all(report: &Report, lines: &[LineFigures]) -> String {
    let cards = report.cards().take(MAX_FINDINGS).enumerate();
    let mut html = String::from_iter(cards.map(|(index, own)| card(index, &own, lines)));
    if let hidden @ 1.. = report.card_count().saturating_sub(MAX_FINDINGS) {
        html += &format!("<p>The JSON report has {hidden} more findings.</p>");
    }
    html.extend(report.next_run().map(|advice| cure("To settle it", advice)));
    html
}

fn card(index: usize, card: &Card, lines: &[LineFigures]) -> String {
    let words = &card.wording;
    let mark = if words.is_inferred { " (inferred)" } else { "" };
    let place = words.place.as_ref().map(|own| format!("<code>{}{mark}</code>", text(own)));
    let fact = |own: &String| match own.split_once("  ") {
        Some((words, source)) => {
            format!("<li>{} <code>{}</code></li>", text(&sentence(words)), text(source))
        }
        None => format!("<li>{}</li>", text(&sentence(own))),
    };
    let facts = words.facts.iter().cloned().chain(comparison(card, lines));
    let facts = String::from_iter(facts.map(|own| fact(&own)));
    let parts = [
        words.advice.as_ref().map(|own| cure("What to do", own)),
        (!words.holders.is_empty()).then(|| holders(&words.holders)),
        (!facts.is_empty()).then(|| format!("<div><h3>Evidence</h3><ul>{facts}</ul></div>")),
    ];
    format!(
        r#"<details class="finding"{open}><summary><i>{number}</i><b>{summary}</b>{place}</summary>
<div class="body"><div class="listings">{listings}</div><div class="reasons">{reasons}</div></div></details>
"#,
        open = if index == 0 { " open" } else { "" },
        number = index + 1,
        summary = text(&words.summary),
        place = place.unwrap_or_default(),
        listings = String::from_iter(card.listings.iter().map(listing)),
        reasons = String::from_iter(parts.into_iter().flatten()),
    )
}

fn cure(heading: &str, advice: &str) -> String {
    format!(r#"<div class="cure"><h3>{heading}</h3><p>{}</p></div>"#, text(advice))
}

fn holders(holders: &[HolderWords]) -> String {
    let holder = |own: &HolderWords| match own {
        HolderWords::Holder { name, is_path, detail } => {
            let tag = if *is_path { "code" } else { "b" };
            format!("<p><{tag}>{}</{tag}> <span>{}</span></p>", text(name), text(detail))
        }
        HolderWords::Remark(remark) => format!("<p>{}.</p>", text(&sentence(remark))),
    };
    let all = String::from_iter(holders.iter().map(holder));
    format!(r#"<div class="holders"><h3>Held by</h3>{all}</div>"#)
}

/// Says why the finding's figure is not the one that the rest of the page has for its line.
fn comparison(card: &Card, lines: &[LineFigures]) -> Option<String> {
    let name = card.line.as_ref().filter(|_| card.is_of_one_line)?;
    let line = lines.iter().find(|own| {
        (own.row.rank, own.row.line.space) == (card.rank, card.space)
            && own.row.line.name() == *name
    })?;
    let [own, at_peak, gained] =
        [card.bytes, line.at_peak_bytes, line.row.figures.growth_bytes].map(bytes);
    match card.kind {
        Verdict::Spike if own != at_peak => Some(format!(
            "the line held {at_peak} at the {} peak, which is {own} above its usual level",
            space_name(card.space)
        )),
        Verdict::Growing if own != gained => Some(format!(
            "{own} is the whole rise; the table of lines has {gained}, which is what came after warm-up"
        )),
        _ => None,
    }
}

fn listing(listing: &Listing) -> String {
    let indent = |text: &str| text.len() - text.trim_start_matches(' ').len();
    let written = listing.lines.iter().filter(|own| !own.text.is_empty());
    let margin = written.map(|own| indent(&own.text)).min().unwrap_or(0);
    let row = |line: &SourceLine| {
        let roles = String::from_iter(line.roles.iter().map(|own| format!("<em>{own}</em>")));
        let class = if roles.is_empty() { "line" } else { "line marked" };
        let code = text(line.text.get(margin..).unwrap_or_default());
        // A line that wraps goes on under its own start.
        let hang = (indent(&line.text).saturating_sub(margin) + 2).min(MAX_HANG_COLUMNS);
        format!(
            r#"<div class="{class}"><i>{}</i><code style="--hang:{hang}ch">{code}</code>{roles}</div>"#,
            line.number
        )
    };
    let runs = listing.lines.chunk_by(|a, b| a.number.abs_diff(b.number) == 1).filter_map(|run| {
        let is_written = |own: &SourceLine| !own.text.is_empty();
        let run = &run[run.iter().position(is_written)?..=run.iter().rposition(is_written)?];
        Some(String::from_iter(run.iter().map(row)))
    });
    let rows = Vec::from_iter(runs).join(r#"<div class="gap"></div>"#);
    let note = match listing.is_from_file {
        true => "",
        false => {
            "<p>The file has changed or is not here, so these are the lines that the record kept.</p>"
        }
    };
    let (folder, name) = listing.path.split_at(listing.path.rfind('/').map_or(0, |at| at + 1));
    format!(
        r#"<figure><figcaption>{}<b>{}</b></figcaption>{rows}{note}</figure>"#,
        text(folder),
        text(name)
    )
}
