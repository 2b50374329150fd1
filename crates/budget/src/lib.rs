//! One budget for several processes, in a table that they all map.
//!
//! Each member writes only its own slot, and no step waits for another member, so one that is
//! stopped or killed at any point blocks nobody. A member publishes a claim and then adds up the
//! others'. Of any claims that stand together the last one published saw all the rest, so their sum
//! is within the limit.
#![forbid(unsafe_code)]

use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

pub const SLOTS: usize = 256;
const ACCOUNTS: usize = 64;
/// Two claims that collide may both withdraw, and then try again.
const TRIES: usize = 8;

const SLOT_WORDS: usize = 3 + 2 * ACCOUNTS;
/// The size of a table. All zeros is an empty one.
pub const TABLE_WORDS: usize = ACCOUNTS + 1 + SLOTS * SLOT_WORDS;

/// A table's words, in their order.
struct Table<'a> {
    keys: &'a [AtomicU64],
    /// One more than the highest slot that has ever been taken.
    used_slots: &'a AtomicU64,
    slots: &'a [[AtomicU64; SLOT_WORDS]],
}

struct Slot<'a> {
    /// How many members have had this slot, and how many of them are known to be gone.
    joined: &'a AtomicU64,
    gone: &'a AtomicU64,
    pid: &'a AtomicU64,
    claims: &'a [AtomicU64],
    /// Zero for an account that the member does not use.
    limits: &'a [AtomicU64],
}

/// Locks that the kernel releases when their holder dies, one for each slot.
pub trait Locks {
    /// Takes a slot's lock for the rest of this process's life, if it is free.
    fn try_hold(&self, slot: usize) -> bool;

    /// Calls `unheld` for those of `slots` whose locks are certainly free.
    fn find_unheld(&self, slots: &[usize], unheld: impl FnMut(usize));
}

/// One device, or one kind of host memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Account(usize);

/// Another member whose limit is not this one's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dissent {
    pub pid: u64,
    pub limit_bytes: u64,
}

/// A process's place in a table. It changes one account from one thread at a time.
pub struct Member<'a, L> {
    table: Table<'a>,
    slot: usize,
    locks: L,
}

impl<'a> Table<'a> {
    fn new(words: &'a [AtomicU64]) -> Option<Self> {
        let (keys, rest) = words.get(..TABLE_WORDS)?.split_at(ACCOUNTS);
        let (used_slots, slots) = rest.split_first()?;
        Some(Self { keys, used_slots, slots: slots.as_chunks().0 })
    }

    fn slot(&self, index: usize) -> Slot<'a> {
        let [joined, gone, pid, figures @ ..] = &self.slots[index];
        let (claims, limits) = figures.split_at(ACCOUNTS);
        Slot { joined, gone, pid, claims, limits }
    }
}

impl Slot<'_> {
    fn is_taken(&self) -> bool {
        self.gone.load(SeqCst) < self.joined.load(SeqCst)
    }
}

impl<'a, L: Locks> Member<'a, L> {
    /// `None` if every slot is held.
    pub fn join(words: &'a [AtomicU64], locks: L, pid: u32) -> Option<Self> {
        let table = Table::new(words)?;
        let index = (0..SLOTS).find(|&slot| locks.try_hold(slot))?;
        let slot = table.slot(index);
        slot.gone.fetch_max(slot.joined.load(SeqCst), SeqCst);
        slot.claims.iter().chain(slot.limits).for_each(|figure| figure.store(0, SeqCst));
        slot.pid.store(pid.into(), SeqCst);
        table.used_slots.fetch_max(index as u64 + 1, SeqCst);
        slot.joined.fetch_add(1, SeqCst);
        Some(Self { table, slot: index, locks })
    }

    pub fn locks(&self) -> &L {
        &self.locks
    }

    /// False if something else has overwritten the table.
    pub fn is_listed(&self) -> bool {
        self.own().is_taken()
    }

    /// `None` if the table has no room for another key.
    pub fn account(&self, key: NonZeroU64) -> Option<Account> {
        let takes = |entry: &AtomicU64| {
            entry
                .compare_exchange(0, key.get(), SeqCst, SeqCst)
                .err()
                .is_none_or(|held| held == key.get())
        };
        self.table.keys.iter().position(takes).map(Account)
    }

    /// Publishes this member's limit. It returns the lowest other one, if any differs.
    pub fn declare(&self, account: Account, limit_bytes: u64) -> Option<Dissent> {
        self.own().limits[account.0].store(limit_bytes, SeqCst);
        self.forget_the_dead();
        let limits = self.others().map(|(_, slot)| Dissent {
            pid: slot.pid.load(SeqCst),
            limit_bytes: slot.limits[account.0].load(SeqCst),
        });
        let differing = limits.filter(|other| ![0, limit_bytes].contains(&other.limit_bytes));
        differing.min_by_key(|other| other.limit_bytes)
    }

    /// Sets this member's claim, whatever the others hold.
    pub fn set(&self, account: Account, bytes: u64) {
        self.own().claims[account.0].store(bytes, SeqCst);
    }

    /// Sets this member's claim, unless all claims would then pass `limit_bytes`.
    pub fn raise(&self, account: Account, bytes: u64, limit_bytes: u64) -> bool {
        let fits = || self.claimed_by_others(account).saturating_add(bytes) <= limit_bytes;
        let claim = &self.own().claims[account.0];
        for attempt in 0..TRIES {
            // A claim that cannot fit is never published, so it cannot crowd out one that can.
            if !(fits() || bytes <= limit_bytes && self.forget_the_dead() && fits()) {
                return false;
            }
            let before = claim.swap(bytes, SeqCst);
            if fits() {
                return true;
            }
            claim.store(before, SeqCst);
            (0..(self.slot % 8) << attempt).for_each(|_| std::hint::spin_loop());
        }
        false
    }

    /// What the living members other than this one hold.
    pub fn held_by_others(&self, account: Account) -> u64 {
        self.forget_the_dead();
        self.claimed_by_others(account)
    }

    /// It may count members that have died since they were last looked for.
    pub fn claimed_by_others(&self, account: Account) -> u64 {
        self.others()
            .map(|(_, slot)| slot.claims[account.0].load(SeqCst))
            .fold(0, u64::saturating_add)
    }

    /// Returns whether it found any. A member locks its slot before it counts itself in, so a free
    /// lock proves that every member counted before it was seen is gone.
    fn forget_the_dead(&self) -> bool {
        let (mut indices, mut joined, mut count) = ([0; SLOTS], [0; SLOTS], 0);
        for (index, slot) in self.others() {
            (indices[count], joined[index]) = (index, slot.joined.load(SeqCst));
            count += 1;
        }
        let mut found = false;
        if count > 0 {
            self.locks.find_unheld(&indices[..count], |index| {
                self.table.slot(index).gone.fetch_max(joined[index], SeqCst);
                found = true;
            });
        }
        found
    }

    fn own(&self) -> Slot<'a> {
        self.table.slot(self.slot)
    }

    fn others(&self) -> impl Iterator<Item = (usize, Slot<'a>)> {
        let used = 0..SLOTS.min(self.table.used_slots.load(SeqCst) as usize);
        let others = used.filter(|&index| index != self.slot);
        others.map(|index| (index, self.table.slot(index))).filter(|(_, slot)| slot.is_taken())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    struct Held([AtomicBool; SLOTS]);

    impl Locks for &Held {
        fn try_hold(&self, slot: usize) -> bool {
            !self.0[slot].swap(true, SeqCst)
        }

        fn find_unheld(&self, slots: &[usize], unheld: impl FnMut(usize)) {
            slots.iter().copied().filter(|&slot| !self.0[slot].load(SeqCst)).for_each(unheld);
        }
    }

    fn empty() -> (Vec<AtomicU64>, Held) {
        (
            (0..TABLE_WORDS).map(|_| 0.into()).collect(),
            Held([const { AtomicBool::new(false) }; SLOTS]),
        )
    }

    #[test]
    fn a_dead_members_share_and_limit_go_with_it() {
        let (table, held) = empty();
        let [first, second] = [1, 2].map(|pid| Member::join(&table, &held, pid).unwrap());
        let account = first.account(NonZeroU64::MIN).unwrap();
        assert_ne!(second.account(NonZeroU64::MAX), Some(account));
        assert_eq!(first.declare(account, 100), None);
        assert_eq!(second.declare(account, 200), Some(Dissent { pid: 1, limit_bytes: 100 }));
        assert!(first.raise(account, 60, 100) && !second.raise(account, 60, 100));
        held.0[0].store(false, SeqCst);
        assert!(second.raise(account, 100, 100));
        let third = Member::join(&table, &held, 3).unwrap();
        assert_eq!((third.held_by_others(account), second.held_by_others(account)), (100, 0));
    }

    #[test]
    fn racing_members_never_pass_the_limit() {
        let ((table, held), in_use) = (empty(), AtomicU64::new(0));
        let race = |seed: u32| {
            let member = Member::join(&table, &held, seed).unwrap();
            let (account, mut random) =
                (member.account(NonZeroU64::MIN).unwrap(), fastrand::Rng::with_seed(seed.into()));
            let grants = (0..20_000)
                .map(|_| random.u64(300..700))
                .filter(|&bytes| member.raise(account, bytes, 1000));
            let granted = grants.inspect(|&bytes| {
                assert!(in_use.fetch_add(bytes, SeqCst) + bytes <= 1000);
                in_use.fetch_sub(bytes, SeqCst);
                member.set(account, 0);
            });
            granted.count()
        };
        let granted: usize = std::thread::scope(|scope| {
            [1, 2, 3, 4]
                .map(|seed| scope.spawn(move || race(seed)))
                .map(|racer| racer.join().unwrap())
                .iter()
                .sum()
        });
        assert!(granted > 1000, "{granted}");
    }
}
