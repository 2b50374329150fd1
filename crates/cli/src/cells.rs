//! A notebook's cells. The kernel gives each a file name that no file has, and keeps its text.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use gpumem_record::FilePath;
use gpumem_record::store::Run;
use serde::Deserialize;

#[derive(Deserialize)]
struct Cell {
    name: String,
    text: String,
}

/// `file` maps the kernel's file names to cells.
pub fn apply(file: &Path, run: &mut Run) -> Result<()> {
    let read = || Ok(serde_json::from_slice(&fs::read(file)?)?);
    let cells: Result<BTreeMap<String, Cell>> = read();
    let cells = cells.with_context(|| format!("cannot read the cells in {file:?}"))?;
    for record in &mut run.records {
        for frame in record.python_frames.values_mut() {
            let Some(cell) = cells.get(&frame.file.to_text()) else { continue };
            frame.file = FilePath(cell.name.clone().into());
            let line = frame.line.checked_sub(1).and_then(|at| cell.text.lines().nth(at as usize));
            let place = (frame.file.clone(), frame.line);
            record.names.source_lines.insert(place, line.map(|text| text.trim().into()));
        }
    }
    Ok(())
}
