//! One row for each line, and for each part of a step's peak, as CSV.

use std::io;

use gpumem_report::view::{StepFigures, space_key};
use gpumem_report::{Report, Row, inert};
use serde::Serialize;

const COLUMNS: &str = "space,device,rank,file,line,function,op,source,inferred,estimated,\
    growth_bytes,peak_bytes,live_bytes,bytes_per_minute,\
    item,category,layer,tensor,cure,step_bytes,batch,largest_that_fits,largest_with_pool";

/// In the order of [`COLUMNS`]. A step's rows have zeros for a line's figures, so sums still hold.
#[derive(Clone, Default, Serialize)]
struct Cells {
    space: (&'static str, Option<u32>, Option<u32>),
    file: String,
    line: Option<u32>,
    function: String,
    op: String,
    source: String,
    marks: [bool; 2],
    figures: [u64; 4],
    item: &'static str,
    category: &'static str,
    layer: String,
    tensor: String,
    cure: String,
    step_bytes: Option<u64>,
    batches: [Option<u64>; 3],
}

pub fn csv(report: &Report) -> io::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    writer.write_record(COLUMNS.split(','))?;
    let (rows, steps) = (report.rows(), report.step_figures());
    for cells in rows.iter().map(of_line).chain(steps.iter().flat_map(of_step)) {
        writer.serialize(cells)?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

fn of_line(row: &Row) -> Cells {
    let (line, figures) = (&row.line, row.figures);
    let (space, device) = space_key(line.space);
    Cells {
        space: (space, device, row.rank),
        file: cell(row.path.as_deref().or(line.file.as_deref())),
        line: line.line,
        function: cell(line.function.as_deref()),
        op: cell(row.op),
        source: cell(row.source),
        marks: [row.is_inferred, row.is_estimate],
        figures: [
            figures.growth_bytes,
            figures.peak_bytes,
            figures.live_bytes,
            row.bytes_per_minute as u64,
        ],
        item: "line",
        ..Cells::default()
    }
}

fn of_step(step: &StepFigures) -> Vec<Cells> {
    let (space, device) = space_key(step.space);
    let row = |item, bytes| Cells {
        space: (space, device, step.rank),
        item,
        step_bytes: Some(bytes),
        ..Cells::default()
    };
    let categories = step
        .categories
        .map(|(own, bytes)| Cells { category: own.name(), ..row("category", bytes) });
    let layers = step.layers.iter().map(|own| Cells {
        file: cell(own.place.as_ref().map(|place| &place.0[..])),
        line: own.place.as_ref().map(|place| place.1),
        op: cell(Some(own.op)),
        layer: cell(Some(own.name)),
        tensor: cell(own.tensor.as_deref()),
        ..row("layer", own.bytes)
    });
    let savings = step.savings.iter().map(|own| Cells {
        layer: cell(own.layer),
        cure: own.cure.clone(),
        ..row("saving", own.bytes)
    });
    let whole = Cells { batches: step.batches, ..row("step", step.bytes) };
    [whole].into_iter().chain(categories).chain(layers).chain(savings).collect()
}

/// A spreadsheet would run text that starts like a formula.
fn cell(text: Option<&str>) -> String {
    let text = inert(text.unwrap_or_default());
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
