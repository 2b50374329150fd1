//! The change between two moments, for programs. docs/running-jobs.md describes the fields.

use serde_json::{Value, json};

use super::{Entry, Live};
use crate::{cells, json};

impl Live<'_> {
    /// `seconds` is the time between the two moments.
    pub fn to_json(&self, seconds: f64) -> String {
        let spaces = self.sections.iter().map(|section| {
            let fields = json!({
                "rank": section.rank,
                "gained_bytes": section.gained_bytes(),
                "import_bytes": section.import_bytes,
                "changes": Value::from_iter(section.entries.iter().map(change)),
            });
            json::join([json::space(section.space), fields])
        });
        let spaces = Value::from_iter(spaces);
        format!("{:#}\n", json!({ "schema": 1, "seconds": seconds, "spaces": spaces }))
    }
}

fn change(entry: &Entry) -> Value {
    let paths = entry.search.iter().flat_map(|search| &search.holders.paths);
    let paths = paths.map(|own| json!({ "path": own.path, "bytes": own.bytes }));
    json!({
        "cell": entry.cell.map(cells::name),
        "file": entry.line.file,
        "line": entry.line.line,
        "function": entry.line.function,
        "source": entry.site.blamed.and_then(|frame| entry.site.source(frame)),
        "before": { "live_bytes": entry.bytes[0] },
        "after": { "live_bytes": entry.bytes[1] },
        "estimated": entry.is_estimate,
        "held_by": Value::from_iter(paths),
    })
}
