//! The reply to `gpumem mark`: a record of this moment, with the holders of each heavy line.

use std::path::Path;

use gpumem_holders::Reach;
use gpumem_ledger::Map;
use gpumem_record::{Occasion, Record, question};
use gpumem_report::Suspect;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker as tracker;

use super::search::Searcher;
use crate::checkpoint;
use crate::publish::{self, Room};

pub fn reply(searcher: &Searcher, record_file: &Path, number: u64) -> Option<()> {
    let (inside, mut taken) = (searcher.inside, None);
    publish::in_turn(inside, || taken = take(inside));
    let (mut record, lines) = taken?;
    let mut groups = Map::default();
    for (group, line) in lines.iter().enumerate() {
        groups.extend(line.callsites.iter().map(|&(callsite, _)| (callsite, group)));
    }
    let spaces = Vec::from_iter(lines.iter().map(|line| line.space));
    let member = |callsite, _: &_| Some((*groups.get(&callsite)?, 1.0));
    let search =
        || searcher.search(&spaces, Occasion::Question(number), Reach::Everything, &member);
    let (entries, _) = (!lines.is_empty()).then(search).flatten().unwrap_or_default();
    record.searches = entries.into_iter().map(|(search, _)| search).collect();
    // Whoever has the reply can count on a record that is no older.
    checkpoint::save_now(inside);
    let file = question::snapshot_file(record_file, number);
    publish::in_turn(inside, || _ = question::save(&file, &record));
    Some(())
}

fn take(inside: &ReentrancyGuard) -> Option<(Record, Vec<Suspect>)> {
    let most_callsites = Room::now().callsites(true);
    let (mut record, is_whole, membership) = tracker::with(inside, |tracker| {
        let is_whole = tracker.accounts.callsites().count() <= most_callsites;
        (tracker.snapshot(most_callsites), is_whole, tracker.membership.clone())
    })?;
    publish::complete(inside, &mut record, membership.config, &membership.role());
    // A shortened record numbers its callsites anew.
    let lines = if is_whole { gpumem_report::heaviest_lines(&record) } else { Vec::new() };
    Some((record, lines))
}
