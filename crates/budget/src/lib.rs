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

/// All zeros is an empty table.
#[repr(C)]
pub struct Table {
    keys: [AtomicU64; ACCOUNTS],
    /// One more than the highest slot that has ever been taken.
    used_slots: AtomicU64,
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    /// How many members have had this slot, and how many of them are known to be gone.
    joined: AtomicU64,
    gone: AtomicU64,
    pid: AtomicU64,
    claims: [AtomicU64; ACCOUNTS],
    /// Zero for an account that the member does not use.
    limits: [AtomicU64; ACCOUNTS],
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
    table: &'a Table,
    slot: usize,
    locks: L,
}

impl<'a, L: Locks> Member<'a, L> {
    /// `None` if every slot is held.
    pub fn join(table: &'a Table, locks: L, pid: u32) -> Option<Self> {
        let index = (0..SLOTS).find(|&slot| locks.try_hold(slot))?;
        let slot = &table.slots[index];
        slot.gone.fetch_max(slot.joined.load(SeqCst), SeqCst);
        slot.claims.iter().chain(&slot.limits).for_each(|figure| figure.store(0, SeqCst));
        slot.pid.store(pid.into(), SeqCst);
        table.used_slots.fetch_max(index as u64 + 1, SeqCst);
        slot.joined.fetch_add(1, SeqCst);
        Some(Self { table, slot: index, locks })
    }

    pub fn locks(&self) -> &L {
        &self.locks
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
                self.table.slots[index].gone.fetch_max(joined[index], SeqCst);
                found = true;
            });
        }
        found
    }

    fn own(&self) -> &Slot {
        &self.table.slots[self.slot]
    }

    fn others(&self) -> impl Iterator<Item = (usize, &Slot)> {
        let used =
            self.table.slots.iter().enumerate().take(self.table.used_slots.load(SeqCst) as usize);
        used.filter(|(index, slot)| {
            *index != self.slot && slot.gone.load(SeqCst) < slot.joined.load(SeqCst)
        })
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

    fn empty() -> (Box<Table>, Held) {
        let zeros = || [const { AtomicU64::new(0) }; ACCOUNTS];
        let slot = |_| Slot {
            joined: 0.into(),
            gone: 0.into(),
            pid: 0.into(),
            claims: zeros(),
            limits: zeros(),
        };
        let table = Table { keys: zeros(), used_slots: 0.into(), slots: std::array::from_fn(slot) };
        (Box::new(table), Held([const { AtomicBool::new(false) }; SLOTS]))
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
