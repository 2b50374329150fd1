//! One screen of `gpumem top`: the verdict, a sparkline for each space, and the lines by growth.

use std::time::{Duration, SystemTime};

use gpumem_record::Space;
use gpumem_report::view::Timeline;
use gpumem_report::{Report, Verdict, duration, inert, space_name};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Sparkline, Table, Widget};

/// A space takes a line of figures and its sparkline.
const SPACE_ROWS: u16 = 3;

pub fn draw(report: &Report, footer: &str, buffer: &mut Buffer) {
    let colour = match report.verdict {
        Verdict::OutOfMemory | Verdict::Growing | Verdict::Leaked => Color::Red,
        Verdict::Retained | Verdict::Spike => Color::Yellow,
        Verdict::Steady | Verdict::Inconclusive => Color::Green,
    };
    let mut head = Text::from(inert(&report.headline()).fg(colour).bold());
    head.extend(report.rank_verdict().iter().chain(&status(report)).map(|line| inert(line)));
    head.extend(report.holder_lines().iter().map(|line| inert(line)));
    let mut timelines = report.timelines();
    timelines.truncate(usize::from(buffer.area.height / 2 / SPACE_ROWS).max(1));
    timelines.sort_by_key(|own| (own.process.rank_index(), own.process.pid, own.space));
    let heights = [
        Length(head.height() as u16),
        Length(timelines.len() as u16 * SPACE_ROWS),
        Fill(1),
        Length(1),
    ];
    let [top, spaces, lines, bottom] = Layout::vertical(heights).spacing(1).areas(buffer.area);
    head.render(top, buffer);
    let is_shared = timelines.iter().any(|own| Some(own.process) != report.process());
    let areas = Layout::vertical(vec![Length(SPACE_ROWS); timelines.len()]).split(spaces);
    for (timeline, &area) in timelines.iter().zip(areas.iter()) {
        space(timeline, is_shared, area, buffer);
    }
    table(report, lines.height.into()).render(lines, buffer);
    inert(footer).dim().render(bottom, buffer);
}

fn size(bytes: u64) -> String {
    gpumem_report::size(bytes as f64)
}

fn status(report: &Report) -> Option<String> {
    let process = report.process()?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let age = now.saturating_sub(Duration::from_nanos(process.saved_unix_ns()));
    let state = match (report.is_running(), process.is_running()) {
        (false, _) => "has ended",
        (true, None) => "may be running elsewhere",
        (true, Some(_)) => "is running",
    };
    Some(format!(
        "{} (process {}) {state}; this is its record at {}, saved {} ago",
        process.name,
        process.pid,
        duration(process.elapsed_ns as f64 / 1e9),
        duration(age.as_secs_f64())
    ))
}

fn space(timeline: &Timeline, names_process: bool, area: Rect, buffer: &mut Buffer) {
    let last = |values: &[u64]| values.last().copied().unwrap_or(0);
    let peak_bytes = timeline.high_bytes.iter().copied().max().unwrap_or(0);
    let limit = timeline.limits.first().map(|(name, bytes)| format!("   {name} {}", size(*bytes)));
    let figures = format!(
        "live {}   peak {}   {} {}{}",
        size(last(&timeline.live_bytes)),
        size(peak_bytes),
        if timeline.space == Space::Host { "RSS" } else { "reserved" },
        size(last(&timeline.reserved_bytes)),
        limit.unwrap_or_default()
    );
    let name = if names_process { timeline.title() } else { space_name(timeline.space) };
    let [title, chart] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    Line::from(vec![format!("{:<8}  ", inert(&name)).bold(), figures.into()]).render(title, buffer);
    Sparkline::default().data(columns(timeline, chart.width)).fg(Color::Cyan).render(chart, buffer);
}

/// The most that was live in each of `count` equal times, from the first period on.
fn columns(timeline: &Timeline, count: u16) -> Vec<u64> {
    let times = &timeline.times_ns;
    let (first_ns, span_ns) = (times[0], times[times.len() - 1].saturating_sub(times[0]));
    let index = |column: u16| {
        let share_ns = (span_ns as f64 * f64::from(column) / f64::from(count)) as u64;
        times.partition_point(|&at_ns| at_ns <= first_ns.saturating_add(share_ns)).max(1)
    };
    let level = |column| {
        let highs = timeline.high_bytes.get(index(column)..index(column + 1)).unwrap_or_default();
        highs.iter().copied().max().unwrap_or(timeline.live_bytes[index(column) - 1])
    };
    (0..count).map(level).collect()
}

fn table(report: &Report, count: usize) -> Table<'static> {
    let rows = report.rows().into_iter().take(count).map(|row| {
        let rank = row.rank.filter(|_| report.has_ranks()).map(|rank| format!("rank {rank}: "));
        let mark = if row.is_inferred { " (inferred)" } else { "" };
        let source = row.source.unwrap_or_default();
        let place = format!("{}{}{mark}  {source}", rank.unwrap_or_default(), row.line.name());
        let about = |bytes| if row.is_estimate && bytes > 0 { "~" } else { "" };
        let figures =
            [row.figures.growth_bytes, row.bytes_per_minute as u64, row.figures.live_bytes];
        cells(
            figures.map(|bytes| format!("{}{}", about(bytes), size(bytes))),
            space_name(row.line.space),
            inert(&place),
        )
    });
    let heading = cells(
        ["growth", "a minute", "live"].map(String::from),
        "space".into(),
        "allocated at".into(),
    );
    Table::new(rows, [Length(9), Length(9), Length(9), Length(9), Fill(1)])
        .column_spacing(2)
        .header(heading.underlined())
}

fn cells(figures: [String; 3], space: String, place: String) -> Row<'static> {
    let figures = figures.map(|text| Line::from(text).right_aligned());
    Row::new(figures.into_iter().chain([space.into(), place.into()]))
}
