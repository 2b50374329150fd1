//! A timeline as SVG. It has none of the program's text.

use std::error::Error;

use gpumem_report::size;
use gpumem_report::view::Timeline;
use plotters::prelude::*;
use serde::Serialize;

const SIZE: (u32, u32) = (1100, 250);
/// In the order of [`Timeline::levels`], each with its width.
const PENS: [(RGBColor, u32); 4] = [
    (RGBColor(0, 98, 177), 3),
    (RGBColor(130, 185, 230), 1),
    (RGBColor(110, 110, 110), 2),
    (RGBColor(230, 140, 0), 1),
];
const ALARM: RGBColor = RGBColor(190, 30, 45);
/// A limit that is further above the highest level than this would flatten the chart.
const LIMIT_REACH: f64 = 3.0;

#[derive(Default, Serialize)]
pub struct Chart {
    svg: String,
    /// A name and a colour each.
    legend: Vec<(String, String)>,
    /// For each point, its share of the chart's width and its figures.
    readings: Vec<(f64, String)>,
}

/// `None` if it cannot be drawn.
pub fn draw(timeline: &Timeline) -> Option<Chart> {
    let mut chart = Chart::default();
    draw_into(&mut chart, timeline).ok().map(|()| chart)
}

fn draw_into(
    Chart { svg, legend, readings }: &mut Chart,
    timeline: &Timeline,
) -> Result<(), Box<dyn Error>> {
    let (levels, seconds) = (timeline.levels(), |at_ns: &u64| *at_ns as f64 / 1e9);
    let times: Vec<_> = timeline.times_ns.iter().map(seconds).collect();
    let first = times.iter().copied().fold(f64::MAX, f64::min);
    let failures = timeline.failures_ns.iter().map(seconds);
    let last = times.iter().copied().chain(failures.clone()).fold(first * 1.001 + 1e-6, f64::max);
    let highest =
        levels.iter().flat_map(|level| level.1).fold(1, |most, &own| own.max(most)) as f64;
    let limits = timeline.limits.iter().map(|limit| limit.1 as f64);
    let top = 1.05 * limits.filter(|&own| own <= LIMIT_REACH * highest).fold(highest, f64::max);
    // The axis is in the unit of its labels, so that ticks fall on round figures.
    let unit = 1024f64.powf((top / 4.0).log(1024.0).floor().max(0.0));

    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut plot = ChartBuilder::on(&area)
        .margin(8)
        .margin_right(40)
        .x_label_area_size(24)
        .y_label_area_size(64)
        .build_cartesian_2d(first..last, 0.0..top / unit)?;
    let moment = |at: &f64| {
        let step = timeline.steps.get(times.partition_point(|time| time < at));
        let step = step.filter(|&&step| step > 0).map(|step| format!(", step {step}"));
        let decimals = (1.5 - (last - first).log10()).clamp(0.0, 9.0).round() as usize;
        format!("{at:.decimals$} s{}", step.unwrap_or_default())
    };
    let unit_name = size(unit).split_off(size(unit).rfind(' ').unwrap_or(0));
    (plot.configure_mesh().x_labels(8).y_labels(6).max_light_lines(0))
        .bold_line_style(BLACK.mix(0.08))
        .label_style(("sans-serif", 15))
        .x_label_formatter(&moment)
        .y_label_formatter(&|value| format!("{value:.0}{unit_name}"))
        .draw()?;

    let mut explain = |name: String, RGBColor(red, green, blue)| {
        legend.push((name, format!("#{red:02x}{green:02x}{blue:02x}")));
    };
    for ((name, values), (colour, width)) in levels.iter().zip(PENS) {
        let points = times.iter().zip(*values).map(|(&at, &bytes)| (at, bytes as f64 / unit));
        // A high is of the whole time since the point before.
        let is_high = *name == Timeline::HIGH;
        let points =
            points.zip([&first].into_iter().chain(&times)).flat_map(|((at, level), &since)| {
                is_high.then_some((since, level)).into_iter().chain([(at, level)])
            });
        plot.draw_series(LineSeries::new(points, colour.stroke_width(width)))?;
        explain(name.to_string(), colour);
    }
    for &(name, bytes) in &timeline.limits {
        let (level, is_shown) = (bytes as f64 / unit, (bytes as f64) < top);
        let ends = [(first, level), (last, level)].into_iter().filter(|_| is_shown);
        plot.draw_series(DashedLineSeries::new(ends, 8, 5, ALARM.into()))?;
        let place = if is_shown { "" } else { ", above the chart" };
        explain(format!("{name} {}{place}", size(bytes as f64)), ALARM);
    }
    for at in failures.map(|at| at.max(first)) {
        plot.draw_series(LineSeries::new([(at, 0.0), (at, top / unit)], ALARM.stroke_width(2)))?;
    }
    if !timeline.failures_ns.is_empty() {
        explain("upright: out of memory".into(), ALARM);
    }
    for (index, at) in times.iter().enumerate() {
        let figures =
            levels.iter().map(|(name, own)| format!("{name} {}", size(own[index] as f64)));
        let share = f64::from(plot.backend_coord(&(*at, 0.0)).0) / f64::from(SIZE.0);
        readings.push((share, format!("{}: {}", moment(at), Vec::from_iter(figures).join(", "))));
    }
    Ok(area.present()?)
}
