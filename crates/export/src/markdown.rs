//! A report as Markdown, short enough for a comment on a pull request.
//!
//! The program's text goes only into code spans and code blocks. A backslash would not do, since
//! GitHub makes links of addresses, `@names` and `#numbers` after it has read the Markdown.

use std::cmp::Reverse;

use gpumem_report::{Report, Row, inert, size, space_name};

const MAX_FINDINGS: usize = 5;
const MAX_ROWS: usize = 10;
/// With these, the whole stays well under the 65,536 characters of a comment on GitHub.
const MAX_BLOCK_LINES: usize = 30;
const MAX_LINE_CHARS: usize = 160;

pub fn markdown(report: &Report) -> String {
    let prose = report.to_prose();
    let (verdict, reason) = prose.headline.split_once("  ").unwrap_or((&prose.headline, ""));
    let mut parts = vec![format!("### {}", sentence(verdict)), format!("**{}**", sentence(reason))];
    parts.extend((!prose.ranks.is_empty()).then(|| block(&prose.ranks)));
    parts.extend(prose.findings.iter().take(MAX_FINDINGS).map(|lines| block(lines)));
    if let more @ 1.. = prose.findings.len().saturating_sub(MAX_FINDINGS) {
        parts.push(format!("The JSON report has {more} more."));
    }
    let mut details = Vec::from_iter(table(report.rows()));
    details.extend(prose.tables.iter().map(|lines| block(lines)));
    details.extend((!prose.notes.is_empty()).then(|| block(&prose.notes)));
    if !details.is_empty() {
        parts.push("<details><summary>The heaviest lines, and totals</summary>".into());
        parts.extend(details);
        parts.push("</details>".into());
    }
    parts.join("\n\n") + "\n"
}

fn table(mut rows: Vec<Row>) -> Option<String> {
    rows.sort_by_key(|row| Reverse(row.figures.peak_bytes));
    let line = |row: &Row| {
        let mark = if row.is_estimate { "\\~" } else { "" };
        let figure =
            |bytes| if bytes == 0 { "0".into() } else { format!("{mark}{}", size(bytes as f64)) };
        let [peak, growth] = [row.figures.peak_bytes, row.figures.growth_bytes].map(figure);
        let rank = row.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        let [place, source] = [&row.line.name(), row.source.unwrap_or_default()].map(cell);
        format!(
            "\n| {peak} | {growth} | {}{rank} | {place} | {source} |",
            space_name(row.line.space)
        )
    };
    let lines: String = rows.iter().take(MAX_ROWS).map(line).collect();
    let head = "| Peak | Growth | Space | Allocated at | Source |\n|--:|--:|---|---|---|";
    (!lines.is_empty()).then(|| format!("{head}{lines}"))
}

/// A table is split at its bars before code spans are read. Parsers disagree on a backslash before
/// an escaped bar, so a space parts them.
fn cell(text: &str) -> String {
    code(text).replace("\\|", "\\ |").replace('|', "\\|")
}

/// gpumem's own words, with any that could be read as markup or a link in a code span.
fn sentence(text: &str) -> String {
    let word = |word: &str| {
        let core = word.trim_start_matches(['~', '(']).trim_end_matches([',', '.', ':', ';', ')']);
        let is_figure = core.chars().all(|own| own.is_ascii_digit() || ",.%".contains(own));
        let is_word = core.chars().all(|own| own.is_alphabetic() || "-'".contains(own));
        if is_figure || is_word { word.replace('~', "\\~") } else { code(word) }
    };
    Vec::from_iter(shortened(text).split_whitespace().map(word)).join(" ")
}

fn code(text: &str) -> String {
    let text = shortened(text.trim());
    let fence = "`".repeat(longest_backticks(&text) + 1);
    match fence.len() {
        _ if text.is_empty() => text,
        1 => format!("`{text}`"),
        _ => format!("{fence} {text} {fence}"),
    }
}

fn block(lines: &[String]) -> String {
    let mut shown = Vec::from_iter(lines.iter().take(MAX_BLOCK_LINES).map(|own| shortened(own)));
    shown.extend((lines.len() > MAX_BLOCK_LINES).then(|| "...".into()));
    let text = shown.join("\n");
    let fence = "`".repeat(longest_backticks(&text).max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

fn shortened(text: &str) -> String {
    let text = inert(text.trim_end());
    match text.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

fn longest_backticks(text: &str) -> usize {
    text.split(|own| own != '`').map(str::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_words_stay_outside_code_spans() {
        let plain = "GPU 0 gains 1.5 MiB a step; TensorFlow's limit full in about 1,400 steps";
        assert_eq!(sentence(plain), plain);
        assert_eq!(
            sentence("~3 www.a.io @all #12 <b> :x: a`b"),
            r"\~3 `www.a.io` `@all` `#12` `<b>` `:x:` `` a`b ``"
        );
    }
}
