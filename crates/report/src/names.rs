//! Puts function names and source lines into a record, for the frames that a report can show.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use gpumem_record::store::Run;
use gpumem_record::{Caller, Callsite, FilePath, Module, NativeFrame, Record, Space};

use crate::blame::Frame;
use crate::files::FileNames;
use crate::locks::LockedFiles;
use crate::subject::Subject;
use crate::suppress::Patterns;
use crate::{growing, symbols, termination};

const MAX_SOURCE_BYTES: u64 = 16 << 20;
/// Besides those of findings, this many of the lines that held the most keep their text.
const MAX_TABLE_LINES: usize = 100;
const MAX_NAMED_SITES: usize = 8;
pub(crate) const MAX_LINE_CHARS: usize = 400;
/// A callsite with a Python line is placed in a pipeline only if it held this much.
const WEIGHTY_BYTES: u64 = 1 << 20;

/// Looks up whatever the record lacks. Names that it holds already are kept.
pub fn resolve_names(record: &mut Record) {
    // Native frames decide how some callsites are grouped, so those need names before any verdict.
    let locked = LockedFiles::now();
    let has_patterns = !record.suppressions.is_empty();
    let needs_names = |site: &&Callsite| {
        let is_weighty = site.totals.peak_bytes >= WEIGHTY_BYTES;
        let is_tensorflows = site.stack.tags.op.is_some()
            || site.stack.tags.kind.is_tensor()
            || site.stack.tags.caller != Caller::Own;
        site.stack.python.is_empty()
            || has_patterns
            // They say whether a step's tensor is XLA's block.
            || is_weighty && matches!(site.space, Space::Device(_)) && site.stack.tags.function.is_some()
            || is_weighty && is_tensorflows && !record.stages.is_empty()
    };
    let failed = record.failures.iter().map(|failure| record.callsite(failure.callsite));
    let sites = record.callsites.iter().filter(needs_names).chain(failed);
    add_symbols(record, sites.flat_map(|site| &site.stack.native).copied().collect(), &locked);

    let subject = Subject::new(record, &mut Patterns::of([&*record]), &FileNames::default());
    let mut findings = subject.findings();
    let gist = (record.process.rank.is_some() || !record.process.ancestors.is_empty())
        .then(|| subject.gist(&findings));
    findings.extend(growing::unsettled(&subject));
    let mut groups: Vec<_> = subject.groups.iter().collect();
    groups.sort_by_cached_key(|group| Reverse(group.series.peak_bytes()));
    let heaviest = groups.iter().filter_map(|group| group.sites[0].blamed);
    let heaviest = heaviest.filter(|frame| frame.is_users()).take(MAX_TABLE_LINES);
    let sites = || findings.iter().flat_map(|finding| finding.shown_sites());
    // A cure rests on the callsites that make up most of a finding.
    let weighty = findings.iter().flat_map(|own| own.sites.iter().take(MAX_NAMED_SITES));
    let named = sites().chain(weighty.filter(|site| site.bytes >= WEIGHTY_BYTES));
    let shown = named.flat_map(|site| &site.callsite().stack.native).copied().collect();
    let users =
        sites().flat_map(|site| site.frames().filter(|frame| frame.is_users()).chain(site.blamed));
    let lines: BTreeSet<_> = users
        .chain(heaviest)
        .filter_map(Frame::place)
        .map(|(file, line)| (file.clone(), line))
        .collect();
    drop(findings);
    record.process.gist = gist;
    add_symbols(record, shown, &locked);
    for place in lines {
        record.names.source_lines.entry(place).or_insert_with_key(|(file, line)| {
            locked.allow(file.as_path()).then(|| source_line(file, *line))?
        });
    }
}

/// Completes the records of processes that did not live to do it themselves: how they ended, and their names.
pub fn resolve_unfinished(run: &mut Run) {
    for record in run.records.iter_mut().filter(|record| !record.process.has_ended) {
        termination::settle(record);
        resolve_names(record);
    }
}

/// Names every native frame whose file is on this machine, for formats that show whole stacks.
pub fn resolve_every_frame(run: &mut Run) {
    // A job's ranks share their libraries, each of which is searched once.
    let key = |module: &Module| (module.path.clone(), module.build_id.clone());
    let unnamed = |record: &Record| -> BTreeSet<NativeFrame> {
        let frames = record.callsites.iter().flat_map(|site| &site.stack.native);
        let frames: HashSet<_> = frames.copied().collect();
        frames.into_iter().filter(|frame| !record.names.symbols.contains_key(frame)).collect()
    };
    let wanted: Vec<_> = run.records.iter().map(unnamed).collect();
    let mut by_module = BTreeMap::<_, (Module, BTreeSet<u64>)>::new();
    for (record, frames) in run.records.iter().zip(&wanted) {
        for frame in frames {
            let module = &record.modules[usize::from(frame.module().0)];
            let entry =
                by_module.entry(key(module)).or_insert_with(|| (module.clone(), BTreeSet::new()));
            entry.1.insert(frame.address());
        }
    }
    let look_up = |(key, (module, addresses)): (_, (Module, BTreeSet<u64>))| {
        let addresses = Vec::from_iter(addresses);
        let found = symbols::look_up(&module, &addresses);
        (key, BTreeMap::from_iter(addresses.into_iter().zip(found)))
    };
    let found: BTreeMap<_, _> = by_module.into_iter().map(look_up).collect();
    for (record, frames) in run.records.iter_mut().zip(wanted) {
        for frame in frames {
            let module = &found[&key(&record.modules[usize::from(frame.module().0)])];
            record.names.symbols.insert(frame, module[&frame.address()].clone());
        }
    }
}

fn add_symbols(record: &mut Record, frames: BTreeSet<NativeFrame>, locked: &LockedFiles) {
    let mut by_module = BTreeMap::<_, Vec<_>>::new();
    for frame in frames.into_iter().filter(|frame| !record.names.symbols.contains_key(frame)) {
        by_module.entry(usize::from(frame.module().0)).or_default().push(frame);
    }
    by_module.retain(|&module, _| locked.allow(record.modules[module].path.as_path()));
    for (module, frames) in by_module {
        let addresses: Vec<_> = frames.iter().map(|frame| frame.address()).collect();
        let found = symbols::look_up(&record.modules[module], &addresses);
        record.names.symbols.extend(frames.into_iter().zip(found));
    }
}

fn source_line(file: &FilePath, line: u32) -> Option<String> {
    let reader = BufReader::new(File::open(file.as_path()).ok()?.take(MAX_SOURCE_BYTES));
    let text = reader.split(b'\n').map_while(Result::ok).nth(line.checked_sub(1)? as usize)?;
    Some(String::from_utf8_lossy(text.trim_ascii()).chars().take(MAX_LINE_CHARS).collect())
}
