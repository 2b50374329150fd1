//! When the service thread searches for holders, and when the program waits for it.

mod search;
mod snapshot;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use gpumem_holders::Reach;
use gpumem_record::question::Wanted;
use gpumem_record::{Occasion, Question, Space};
use gpumem_report::Suspect;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{kernel, snoop::Snoop};
use gpumem_tracker::python::Reader;
use gpumem_tracker::{self as tracker, Tracker, buffers};

use self::search::{Answer, Searcher};
use crate::publish::{self, Room};
use crate::{checkpoint, service};

/// A search ends after this long, and reports what it has.
const SEARCH_TIME: Duration = Duration::from_secs(5);
/// At a failure the program waits, so the lines that grew and the whole space each get less.
const FAILURE_SEARCH_TIME: Duration = Duration::from_millis(1500);
const FAILURE_WAIT: Duration = Duration::from_secs(4);
/// A program may be refused again and again. So many failures are searched at, and then one more
/// for each minute of the run.
const FAILURE_SEARCHES: u64 = 4;
const MINUTE_NS: u64 = 60_000_000_000;
/// A failure needs a new search once the live bytes have changed by one part in this many.
const CHANGED_PART: u64 = 8;
const QUESTION_EVERY: Duration = Duration::from_millis(90);
const ARMING_EVERY: Duration = Duration::from_secs(1);
const WAIT_TICK: Duration = Duration::from_micros(200);

/// Failures that asked for a search, and those of them that have had it.
static FAILURES: AtomicU32 = AtomicU32::new(0);
static SEARCHED_FAILURES: AtomicU32 = AtomicU32::new(0);
static FAILED_BYTES: AtomicU64 = AtomicU64::new(0);
static IS_LOOKING: AtomicBool = AtomicBool::new(false);
/// A thread that waits for a look sets it, and the end of a look clears it.
static IS_AWAITED: AtomicBool = AtomicBool::new(false);
/// The search that is under way is not worth waiting for.
static IS_UNHURRIED: AtomicBool = AtomicBool::new(false);

pub fn start_in_child() {
    [&FAILURES, &SEARCHED_FAILURES].iter().for_each(|count| count.store(0, SeqCst));
    [&IS_LOOKING, &IS_AWAITED, &IS_UNHURRIED].iter().for_each(|flag| flag.store(false, SeqCst));
    FAILED_BYTES.store(0, SeqCst);
}

/// Whether the service thread should stay while the program is idle, so that `gpumem why` has a reply.
pub fn awaits_questions(tracker: &Tracker) -> bool {
    tracker.may_search() && tracker.membership.config.settings.dir.is_some()
}

/// The report of a failure should wait until its holders are known.
pub fn is_failure_pending() -> bool {
    FAILURES.load(SeqCst) != SEARCHED_FAILURES.load(SeqCst)
}

pub struct Holders {
    next_question: Instant,
    /// When containers that were too small to watch are next tried, if the ledger has changed.
    next_arming: (Instant, u64),
}

impl Holders {
    pub fn new() -> Self {
        Self { next_question: Instant::now(), next_arming: (Instant::now(), 0) }
    }

    fn is_arming_due(&mut self, changes: u64) -> bool {
        let is_due = Instant::now() >= self.next_arming.0 && changes != self.next_arming.1;
        if is_due {
            self.next_arming = (Instant::now() + ARMING_EVERY, changes);
        }
        is_due
    }

    /// Makes whichever searches are due. `meanwhile` is called now and then during a long one.
    pub fn do_round(&mut self, inside: &ReentrancyGuard, meanwhile: &dyn Fn()) -> Option<()> {
        let (is_due, has_unarmed, changes) = tracker::with(inside, |tracker| {
            let now_ns = tracker.now_ns();
            tracker.search_schedule.tick(&tracker.accounts, now_ns);
            tracker.may_search().then(|| {
                (
                    tracker.search_schedule.is_due(),
                    tracker.store_watches.has_unarmed(),
                    tracker.accounts.changes,
                )
            })
        })??;
        let failures = FAILURES.load(SeqCst);
        let must_yield = &|| service::must_end() || FAILURES.load(SeqCst) != failures;
        let searcher = |time| Searcher { inside, time, must_yield, meanwhile };
        if failures != SEARCHED_FAILURES.load(SeqCst) {
            look(&searcher(FAILURE_SEARCH_TIME), true);
            let spaces = tracker::with(inside, |tracker| failed_spaces(tracker))?;
            searcher(FAILURE_SEARCH_TIME).search_spaces(&spaces, Occasion::Failure);
            SEARCHED_FAILURES.store(failures, SeqCst);
        } else if is_due {
            look(&searcher(SEARCH_TIME), false);
        }
        if Instant::now() >= self.next_question {
            self.next_question = Instant::now() + QUESTION_EVERY;
            if let Some(snoop) =
                (has_unarmed && self.is_arming_due(changes)).then(Snoop::open).flatten()
            {
                tracker::with(inside, |tracker| tracker.store_watches.arm(&Reader(snoop)));
            }
            let file = checkpoint::record_file()?;
            let (number, wanted) = Question::take(&file)?;
            if wanted == Wanted::Snapshot {
                return snapshot::reply(&searcher(SEARCH_TIME), &file, number);
            }
            let spaces = tracker::with(inside, |tracker| used_spaces(tracker))?;
            searcher(SEARCH_TIME).search_spaces(&spaces, Occasion::Question(number));
            checkpoint::save_soon();
        }
        Some(())
    }
}

fn used_spaces(tracker: &Tracker) -> Vec<Space> {
    let spaces = tracker.accounts.spaces();
    spaces.filter(|&space| space == Space::Host || tracker.accounts.live_bytes(space) > 0).collect()
}

fn failed_spaces(tracker: &Tracker) -> Vec<Space> {
    let mut record = gpumem_record::Record::default();
    tracker.failures.export(&mut record);
    let space_of =
        |callsite: u32| tracker.accounts.callsites().nth(callsite as usize).map(|own| own.space);
    let failed = Vec::from_iter(record.failures.iter().filter_map(|own| space_of(own.callsite)));
    tracker.accounts.spaces().filter(|space| failed.contains(space)).collect()
}

/// Judges the ledger, and searches for the lines that have doubled, or at a failure for all that grow.
fn look(searcher: &Searcher, has_failed: bool) -> Option<()> {
    let (inside, began_ns, mut suspects) = (searcher.inside, kernel::thread_processor_ns(), None);
    let judge = || suspects = find_suspects(inside);
    IS_LOOKING.store(true, SeqCst);
    if has_failed {
        publish::in_turn(inside, judge)
    } else {
        _ = publish::alone(inside, judge)
    }
    let look_ns = kernel::thread_processor_ns().saturating_sub(began_ns);
    let (has_judged, mut suspects) = (suspects.is_some(), suspects.unwrap_or_default());
    tracker::with(inside, |tracker| {
        suspects.retain(|own| has_failed || tracker.search_schedule.wants_search(&own.callsites));
    });
    let is_known = |tracker: &mut Tracker| {
        suspects.iter().all(|own| tracker.searches.has_line(&own.callsites))
    };
    // A walk through every library is slow, so the program waits only for a line's first.
    match (!suspects.is_empty()).then(|| searcher.search_lines(&suspects, Reach::Program)) {
        None | Some(Answer::Final) => {}
        _ if has_failed || tracker::with(inside, is_known) != Some(true) => {
            searcher.search_lines(&suspects, Reach::Everything);
        }
        Some(Answer::Partial) => {
            end_look(inside, look_ns);
            let must_yield = &|| (searcher.must_yield)() || IS_AWAITED.load(SeqCst);
            Searcher { must_yield, ..*searcher }.search_lines(&suspects, Reach::Everything);
        }
        Some(Answer::Missing) => {
            IS_UNHURRIED.store(true, SeqCst);
            searcher.search_lines(&suspects, Reach::Everything);
            IS_UNHURRIED.store(false, SeqCst);
        }
    }
    let is_due = end_look(inside, look_ns);
    IS_LOOKING.store(false, SeqCst);
    (is_due? && has_judged).then(service::note_activity)
}

/// Lets the program go on unless another look is due already, and returns whether one is.
fn end_look(inside: &ReentrancyGuard, look_ns: u64) -> Option<bool> {
    let is_due = tracker::with(inside, |tracker| {
        tracker.search_schedule.end_look(look_ns);
        tracker.search_schedule.is_due()
    });
    IS_AWAITED.store(false, SeqCst);
    is_due
}

fn find_suspects(inside: &ReentrancyGuard) -> Option<Vec<Suspect>> {
    let most_callsites = Room::now().callsites(true);
    let record = tracker::with(inside, |tracker| {
        tracker.search_schedule.begin_look();
        // A shortened record numbers its callsites anew.
        (tracker.accounts.callsites().count() <= most_callsites).then(|| {
            let suppressions = tracker.membership.config.suppressions.clone();
            gpumem_record::Record { suppressions, ..tracker.snapshot(usize::MAX) }
        })
    });
    record?.map(gpumem_report::suspects)
}

/// Sleeps until `is_done`, for at most `longest`, and for only as long as the service thread runs.
fn wait(longest: Duration, is_done: impl Fn() -> bool) {
    let began = Instant::now();
    service::note_activity();
    while !is_done() && buffers::is_served() && began.elapsed() < longest {
        std::thread::sleep(WAIT_TICK);
    }
}

/// A thread's events may wait in its buffer while the service thread searches, and must be counted.
pub fn note_activity(inside: &ReentrancyGuard) {
    if IS_LOOKING.load(SeqCst) {
        tracker::with(inside, |_| ());
    }
}

/// For a program that grows so fast that it may be gone before a search has seen it.
pub fn wait_for_look(inside: &ReentrancyGuard) -> Option<()> {
    let must_wait = |tracker: &mut Tracker| {
        tracker.search_schedule.wait_ns(tracker.now_ns()).filter(|_| tracker.may_search())
    };
    let wait_ns = tracker::with(inside, must_wait).filter(|_| buffers::is_served())??;
    let began_ns = kernel::clock_ns();
    // The ledger is asked only between looks, so as to leave its lock to the search.
    wait(Duration::from_nanos(wait_ns), || {
        IS_UNHURRIED.load(SeqCst)
            || !IS_AWAITED.swap(true, SeqCst)
                && tracker::with(inside, must_wait).flatten().is_none()
    });
    IS_AWAITED.store(false, SeqCst);
    tracker::with(inside, |tracker| tracker.search_schedule.note_wait(began_ns, kernel::clock_ns()))
}

/// The evidence goes when the program's error unwinds its stack, so the refused thread waits.
pub fn wait_at_failure(inside: &ReentrancyGuard) -> Option<()> {
    let ticket = tracker::with(inside, |tracker| {
        let (bytes, before_bytes) = (tracker.all_live_bytes(), FAILED_BYTES.load(SeqCst));
        let asked = FAILURES.load(SeqCst);
        let is_wanted = bytes.abs_diff(before_bytes) > before_bytes / CHANGED_PART
            && u64::from(asked) < FAILURE_SEARCHES + tracker.now_ns() / MINUTE_NS;
        if is_wanted && tracker.may_search() && buffers::is_served() {
            FAILED_BYTES.store(bytes, SeqCst);
            return Some(FAILURES.fetch_add(1, SeqCst) + 1);
        }
        None
    })??;
    let may_search = || tracker::with(inside, |tracker| tracker.may_search()) == Some(true);
    wait(FAILURE_WAIT, || SEARCHED_FAILURES.load(SeqCst) >= ticket || !may_search());
    Some(())
}
