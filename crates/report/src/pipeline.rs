//! Which stage of a tf.data pipeline made an allocation, and which one keeps it.

use gpumem_record::{Caller, Callsite, Definition, PythonFrameId, Record, Stage};

use crate::blame;

/// A buffer explains a callsite's blocks if it has room for one in this many of them. One element
/// may have several tensors, and the stages around it hold a few elements too.
const BLOCKS_PER_ELEMENT: f64 = 4.0;
const ELEMENTS_IN_TRANSIT: f64 = 2.0;
/// What a stage that tunes itself is taken to hold.
const AUTOTUNED_ELEMENTS: u64 = 8;
/// The stages that keep elements, the likeliest culprit first.
const BUFFERS: [&str; 6] =
    ["Cache", "Shuffle", "GroupByWindow", "Window", "Prefetch", "Interleave"];
/// Parts of the names of the classes that buffer what a dataset reads from a file.
const READERS: [&str; 2] = ["BufferedInputStream", "InputBuffer"];

pub(crate) struct Pipelines<'a> {
    record: &'a Record,
    /// The stages that each stage feeds.
    consumers: Vec<Vec<usize>>,
}

#[derive(Default)]
pub(crate) struct Place<'a> {
    pub made_by: Option<&'a Stage>,
    pub kept_by: Option<&'a Stage>,
    pub definition: Option<&'a Definition>,
    /// The keeping stage's line, or else the line that takes the elements.
    pub line: Option<PythonFrameId>,
}

/// `Shuffle` for `ShuffleDatasetV3`. TensorFlow fuses and parallelises stages before it runs them,
/// and these names are the same either way.
pub(crate) fn family(op: &str) -> &str {
    let name = op.split("Dataset").next().unwrap_or_default();
    match name.trim_start_matches("Legacy").trim_start_matches("Parallel") {
        "MapAndBatch" => "Batch",
        "ShuffleAndRepeat" => "Shuffle",
        name => name,
    }
}

/// Whether an op belongs to a function that a stage runs.
pub(crate) fn is_datasets(record: &Record, definition: &Definition) -> bool {
    definition.function.is_some_and(|function| record.label(function).starts_with("Dataset_"))
}

/// `Batch` for `_ZN10tensorflow4data14BatchDatasetOp7Dataset...`.
fn family_of_symbol(symbol: &str) -> Option<&str> {
    let before = &symbol[..symbol.find("DatasetOp")?];
    let name = before.rsplit(|c: char| c.is_ascii_digit()).next()?;
    (!name.is_empty()).then(|| family(name))
}

impl<'a> Pipelines<'a> {
    pub fn new(record: &'a Record) -> Self {
        let mut consumers = vec![Vec::new(); record.stages.len()];
        for (index, stage) in record.stages.iter().enumerate() {
            stage.inputs.iter().for_each(|&input| consumers[input as usize].push(index));
        }
        Self { record, consumers }
    }

    /// Whether a callsite's native frames show it producing a dataset's element.
    pub fn runs(&self, site: &Callsite) -> bool {
        let is_borrowed = site.stack.tags.caller != Caller::Own;
        !self.consumers.is_empty()
            && blame::symbols(self.record, site).any(|name| {
                name.contains("10tensorflow4data")
                    && (is_borrowed || name.contains("GetNextInternal"))
            })
    }

    /// `definitions` are those that the callsite's op may have.
    pub fn place(&self, site: &Callsite, definitions: &[&'a Definition]) -> Place<'a> {
        let stages = &self.record.stages;
        // A stage traces its function at once, so its own line is among those of the function's
        // ops.
        let defining = |stage: &Stage| {
            let has_line =
                |own: &&&Definition| stage.line.is_some_and(|line| own.lines.contains(&line));
            definitions.iter().filter(|_| self.runs_function(stage)).find(has_line).copied()
        };
        let mut makers: Vec<_> =
            (0..stages.len()).filter(|&index| defining(&stages[index]).is_some()).collect();
        for family in blame::symbols(self.record, site).filter_map(family_of_symbol) {
            if makers.is_empty() {
                makers.extend(
                    (0..stages.len()).filter(|&index| self.family(&stages[index]) == family),
                );
            }
        }
        // A generator's tensors carry no op's name, and come from a thread that shows no stage.
        if makers.is_empty() && site.stack.tags.kind.is_tensor() {
            makers.extend((0..stages.len()).filter(|&index| self.runs_function(&stages[index])));
        }
        let is_read_buffer = blame::symbols(self.record, site)
            .take_while(|symbol| family_of_symbol(symbol).is_none())
            .any(|symbol| READERS.iter().any(|reader| symbol.contains(reader)))
            && site.totals.total_blocks <= BLOCKS_PER_ELEMENT * site.totals.peak_blocks;
        let places = makers.into_iter().rev().map(|maker| {
            let kept_by = match is_read_buffer {
                true => Some(&stages[maker]),
                false => self.keeper(maker, site.totals.peak_blocks),
            };
            let line = kept_by.or_else(|| self.end(maker)).and_then(|stage| stage.line);
            Place {
                made_by: Some(&stages[maker]),
                kept_by,
                definition: defining(&stages[maker]),
                line,
            }
        });
        let rank = |place: &Place| {
            (place.kept_by.map_or(usize::MAX, |stage| self.rank(stage)), place.line.is_none())
        };
        places.min_by_key(rank).unwrap_or_default()
    }

    /// The buffer that could hold this many blocks, on their way from a stage to the first that
    /// copies them.
    fn keeper(&self, maker: usize, blocks: f64) -> Option<&'a Stage> {
        let (mut buffers, mut next) = (Vec::new(), vec![maker]);
        let mut is_seen = vec![false; self.consumers.len()];
        while let Some(index) = next.pop() {
            let stage = &self.record.stages[index];
            // A map may pass a tensor on, but a buffer before it is the likelier keeper.
            let ends_search = match self.family(stage) {
                "Batch" | "PaddedBatch" => index != maker,
                "Map" => !buffers.is_empty(),
                _ => false,
            };
            if ends_search || std::mem::replace(&mut is_seen[index], true) {
                continue;
            }
            let elements = match (self.family(stage), stage.buffer_elements) {
                ("Prefetch" | "Interleave", u64::MAX) => AUTOTUNED_ELEMENTS,
                // A few calls hold no more than any stage does, so it takes a number that was set.
                ("Map" | "Batch", calls) if calls == u64::MAX || (calls as f64) < blocks / 2.0 => 0,
                (_, elements) => elements,
            };
            if elements > 0
                && (elements as f64 + ELEMENTS_IN_TRANSIT) * BLOCKS_PER_ELEMENT >= blocks
            {
                buffers.push(stage);
            }
            next.extend(&self.consumers[index]);
        }
        buffers.into_iter().min_by_key(|stage| self.rank(stage))
    }

    /// The last of the iterators that a stage feeds.
    fn end(&self, maker: usize) -> Option<&'a Stage> {
        let mut is_fed = vec![false; self.consumers.len()];
        is_fed[maker] = true;
        for index in maker..is_fed.len() {
            if is_fed[index] {
                self.consumers[index].iter().for_each(|&consumer| is_fed[consumer] = true);
            }
        }
        let takes = |stage: &&Stage| {
            self.family(stage).contains("Iterator") || self.family(stage) == "Reduce"
        };
        let fed = self.record.stages.iter().zip(is_fed).filter(|(_, is_fed)| *is_fed);
        fed.map(|(stage, _)| stage).rfind(takes)
    }

    fn family(&self, stage: &Stage) -> &'a str {
        family(self.record.label(stage.op))
    }

    fn runs_function(&self, stage: &Stage) -> bool {
        matches!(self.family(stage), "Map" | "Filter" | "FlatMap" | "Interleave" | "Scan")
    }

    fn rank(&self, stage: &Stage) -> usize {
        BUFFERS.iter().position(|&name| name == self.family(stage)).unwrap_or(BUFFERS.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ops_and_their_optimised_classes_are_one_family() {
        for (op, symbol) in [
            ("BatchDatasetV2", "_ZN10tensorflow4data12experimental20MapAndBatchDatasetOp7Dataset"),
            ("MapDataset", "_ZN10tensorflow4data20ParallelMapDatasetOp7Dataset8Iterator"),
            ("ShuffleDatasetV3", "_ZN10tensorflow4data20ShuffleDatasetOpBase18ShuffleDatasetBase"),
        ] {
            assert_eq!(Some(family(op)), family_of_symbol(symbol));
        }
    }
}
