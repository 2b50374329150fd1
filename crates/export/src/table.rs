//! One row for each line, as CSV.

use std::io;

use gpumem_report::view::space_key;
use gpumem_report::{Report, inert};

const COLUMNS: &str = "space,device,rank,file,line,function,op,source,inferred,estimated,\
    growth_bytes,peak_bytes,live_bytes,bytes_per_minute";

pub fn csv(report: &Report) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS.split(','))?;
    for row in report.rows() {
        let (line, figures) = (&row.line, row.figures);
        let (space, device) = space_key(line.space);
        let file = row.path.as_deref().or(line.file.as_deref());
        let [file, function, op, source] =
            [file, line.function.as_deref(), row.op, row.source].map(cell);
        writer.serialize((
            (space, device, row.rank),
            (file, line.line, function, op, source),
            (row.is_inferred, row.is_estimate),
            (figures.growth_bytes, figures.peak_bytes, figures.live_bytes),
            row.bytes_per_minute as u64,
        ))?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// A spreadsheet would run text that starts like a formula.
fn cell(text: Option<&str>) -> String {
    let text = inert(text.unwrap_or_default());
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
