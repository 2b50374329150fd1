//! Reads a run, or a job's ranks, ready to be judged.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gpumem_record::job::Survey;
use gpumem_record::store::{self, LoadError, Run};
use gpumem_record::{Process, Record};

use crate::ranks::{self, Member};
use crate::{Verdict, resolve_unfinished, termination};

/// Ranks are read whole until there are this many, or this many bytes of them.
const MAX_WHOLE_RANKS: usize = 32;
const MAX_WHOLE_BYTES: u64 = 16 << 20;
const MIN_WHOLE_RANKS: usize = 4;
const MAX_DESCENDANTS: usize = 128;

/// Takes a record, a run's folder or a `GPUMEM_DIR`. The last means its newest run and the other
/// ranks of that run's job, which `with_other_ranks` asks for in the case of a folder.
pub fn load(path: &Path, with_other_ranks: bool) -> Result<Run, LoadError> {
    let place = store::locate(path)?;
    let mut survey = Survey::of(&place);
    let mut run = match survey.job() {
        None => store::load(&place)?,
        Some(_) => {
            let is_job = with_other_ranks || place != path;
            if is_job {
                survey.add_other_ranks(&place);
            }
            Run { is_job, ..read_job(place, survey) }.or_error()?
        }
    };
    resolve_unfinished(&mut run);
    Ok(run)
}

/// The records that a process's descendants have left in its run, as far as `most_bytes` of them
/// go. Those with the most serious verdict are read first, and then those that held the most.
pub fn load_descendants(folder: &Path, of: &Process, most_bytes: u64) -> Run {
    let mut run = Run::of(folder.into(), Vec::new());
    let mut candidates = Vec::new();
    for file in store::record_files(folder) {
        match store::read_outline(&file) {
            Ok(Record { process, spaces, .. })
                if process.ancestors.contains(&of.pid)
                    && process.started_unix_ns >= of.started_unix_ns =>
            {
                // One that was killed has no verdict yet, and may have the worst.
                let verdict = process.gist.and_then(|gist| Verdict::named(&gist.verdict));
                let peak_bytes = spaces.values().map(|usage| usage.totals.peak_bytes).max();
                candidates.push((verdict.unwrap_or(Verdict::Leaked), Reverse(peak_bytes), file));
            }
            Ok(_) => {}
            Err(error) => run.unreadable.push(error),
        }
    }
    candidates.sort_unstable();
    let mut room_bytes = most_bytes.min(MAX_WHOLE_BYTES);
    let fits = |file: &&PathBuf| {
        let bytes = file.metadata().map_or(0, |about| about.len());
        room_bytes.checked_sub(bytes).map(|left_bytes| room_bytes = left_bytes).is_some()
    };
    let files = candidates.iter().map(|(.., file)| file).filter(fits).take(MAX_DESCENDANTS);
    let files = Vec::from_iter(files);
    run.left_out = candidates.len() - files.len();
    run.read(files);
    resolve_unfinished(&mut run);
    run
}

fn read_job(path: PathBuf, Survey { mut outlines, unreadable, earlier }: Survey) -> Run {
    // The launchers of several machines have no joint figures.
    if outlines.iter().any(|(file, _)| file.parent() != outlines[0].0.parent()) {
        outlines.retain(|(_, Record { process, coverage, .. })| {
            process.rank.is_some() || coverage.framework_seen || coverage.cuda_seen
        });
    }
    outlines.iter_mut().for_each(|(_, outline)| termination::settle(outline));
    let mut bytes = BTreeMap::<_, u64>::new();
    for (file, outline) in &outlines {
        *bytes.entry(outline.process.rank_index()).or_default() +=
            file.metadata().map_or(0, |about| about.len());
    }
    let gist = |record: &Record| record.process.gist.clone();
    let members = ranks::compare(outlines.iter().map(|(_, outline)| outline), gist);
    // Launchers have no rank, and come last.
    let order = by_interest(&members).into_iter().map(Some).chain([None]);
    let (mut whole, mut sum_bytes) = (BTreeSet::new(), 0);
    for rank in order {
        sum_bytes += bytes.get(&rank).copied().unwrap_or(0);
        let fits = whole.len() < MAX_WHOLE_RANKS && sum_bytes <= MAX_WHOLE_BYTES;
        whole.extend((fits || whole.len() < MIN_WHOLE_RANKS).then_some(rank));
    }
    let (whole, rest): (Vec<_>, Vec<_>) =
        outlines.into_iter().partition(|(_, own)| whole.contains(&own.process.rank_index()));
    let outlines = rest.into_iter().map(|(_, outline)| outline).collect();
    let mut run = Run { path, outlines, unreadable, earlier, ..Run::default() };
    run.read(whole.iter().map(|(file, _)| file));
    let key = |record: &Record| (record.process.pid, record.process.started_unix_ns);
    for record in &mut run.records {
        // An outline's rank has been settled, and may not be the one that was saved.
        let alike = whole.iter().map(|(_, outline)| outline).filter(|own| key(own) == key(record));
        let ranks = alike.map(|outline| &outline.process.rank);
        record.process.rank =
            ranks.max_by_key(|&rank| *rank == record.process.rank).cloned().flatten();
    }
    run
}

/// One rank for each finding comes first, then those that differ, and then those that rose most.
fn by_interest(members: &[Member]) -> Vec<u32> {
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_cached_key(|own| (own.differences.is_empty(), Reverse(own.rise_bytes())));
    let mut seen = BTreeSet::new();
    let mut order: Vec<_> = (members.into_iter())
        .map(|own| {
            let has_news = own.symptoms.iter().filter(|&own| seen.insert(own)).count() > 0;
            (own.verdict.filter(|_| has_news), own.rank.index)
        })
        .collect();
    order.sort_by_key(|&(verdict, _)| (verdict.is_none(), verdict));
    order.into_iter().map(|(_, index)| index).collect()
}
