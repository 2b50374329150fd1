//! A process's share of one limit, which is all of it unless `GPUMEM_GROUP` is set.

use std::hash::Hasher;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_budget::{Account, Locks, Member, TABLE_WORDS};
use gpumem_record::{LimitState, size};
use gpumem_sys::fork::Child;
use gpumem_sys::kernel;
use gpumem_sys::lock::Lock;
use gpumem_sys::shared_file::SharedFile;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::config;

/// Part of the file's name. It changes with the table's layout or the meaning of its figures.
const TABLE_VERSION: u32 = 1;

type Group = Member<'static, GroupFile>;

/// `Some` once the process has tried to join.
static GROUP: Lock<Option<Option<&'static Group>>> = Lock::new(None);

#[derive(Clone, Copy)]
pub struct Share {
    pub limit_bytes: u64,
    group: Option<(&'static Group, Account)>,
}

struct GroupFile(SharedFile);

impl Locks for GroupFile {
    fn try_hold(&self, slot: usize) -> bool {
        self.0.try_hold(slot)
    }

    fn find_unheld(&self, slots: &[usize], unheld: impl FnMut(usize)) {
        self.0.find_unheld(slots, unheld);
    }
}

pub(crate) fn start_in_child(child: &Child) {
    GROUP.start_afresh(child, None);
}

impl Share {
    pub fn alone(limit_bytes: u64) -> Self {
        Self { limit_bytes, group: None }
    }

    /// `key` names the resource to other processes, and `variable` names it to the user. A member
    /// whose limit is above the others' takes theirs, so that a newcomer cannot break their cap.
    pub fn open(
        inside: &ReentrancyGuard,
        key: Option<&[u8]>,
        variable: &str,
        limit_bytes: u64,
    ) -> Self {
        let alone = Self::alone(limit_bytes);
        let Some(name) = config::get().and_then(|config| config.settings.group.as_ref()) else {
            return alone;
        };
        let Some(group) = join(inside, name) else { return alone };
        let Some(account) = key.and_then(|key| group.account(NonZeroU64::new(hash(key))?)) else {
            config::warn(format_args!(
                "GPUMEM_GROUP={name:?} cannot tell this device from others, so {variable} is this process's alone"
            ));
            return alone;
        };
        let mut share = Self { limit_bytes, group: Some((group, account)) };
        if let Some(other) = group.declare(account, limit_bytes) {
            share.limit_bytes = limit_bytes.min(other.limit_bytes);
            group.declare(account, share.limit_bytes);
            let [ours, theirs, kept] =
                [limit_bytes, other.limit_bytes, share.limit_bytes].map(|bytes| size(bytes as f64));
            config::warn(format_args!(
                "the members of GPUMEM_GROUP={name:?} disagree: {variable} is {ours} here and {theirs} in process {}; this process keeps the group within {kept}",
                other.pid
            ));
        }
        share
    }

    /// The state of a limit for a process that only looks, and so holds nothing and says nothing.
    pub fn observe(inside: &ReentrancyGuard, key: &[u8], limit_bytes: u64) -> LimitState {
        let name = config::get().and_then(|config| config.settings.group.as_ref());
        let group = name.and_then(|name| join(inside, name));
        let group =
            group.and_then(|group| Some((group, group.account(NonZeroU64::new(hash(key))?)?)));
        Self { limit_bytes, group }.state(0)
    }

    /// A quick guess at whether [`Share::raise`] would succeed.
    pub fn has_room(self, bytes: u64, spare_bytes: u64) -> bool {
        bytes.saturating_add(spare_bytes) <= self.last_known(0).free_bytes()
    }

    /// [`Share::state`], without the system calls that look for dead members.
    pub fn last_known(self, own_bytes: u64) -> LimitState {
        let others_bytes = self.group().map(|(group, account)| group.claimed_by_others(account));
        LimitState { bytes: self.limit_bytes, own_bytes, others_bytes }
    }

    pub fn is_shared(self) -> bool {
        self.group.is_some()
    }

    pub fn set(self, bytes: u64) {
        if let Some((group, account)) = self.group() {
            group.set(account, bytes);
        }
    }

    /// Sets this process's claim, unless that would leave less than `spare_bytes` of the limit.
    pub fn raise(self, bytes: u64, spare_bytes: u64) -> bool {
        let ceiling_bytes = self.limit_bytes.saturating_sub(spare_bytes);
        self.group().map_or(bytes <= ceiling_bytes, |(group, account)| {
            let fits = group.raise(account, bytes, ceiling_bytes);
            if !fits {
                check_file();
            }
            fits
        })
    }

    /// The limit as it stands for a process that holds `own_bytes`.
    pub fn state(self, own_bytes: u64) -> LimitState {
        let others_bytes = self.group().map(|(group, account)| group.held_by_others(account));
        LimitState { bytes: self.limit_bytes, own_bytes, others_bytes }
    }

    fn group(self) -> Option<(&'static Group, Account)> {
        self.group.inspect(|(group, _)| group.locks().0.replace_if_truncated())
    }
}

/// Says, once, if the group's file has gone or is damaged. Later members would then start a group of their own.
pub fn check_file() {
    static SAID: AtomicBool = AtomicBool::new(false);
    let group = GROUP.try_lock().and_then(|group| (*group)?).filter(|_| !SAID.load(Relaxed));
    let is_lost = |group: &Group| {
        group.locks().0.replace_if_truncated();
        group.locks().0.is_lost() || !group.is_listed()
    };
    if group.is_some_and(is_lost) && !SAID.swap(true, Relaxed) {
        config::warn(
            "the file of GPUMEM_GROUP was deleted or damaged, so this process cannot see members that \
             join or end from now on",
        );
    }
}

fn join(_: &ReentrancyGuard, name: &std::ffi::OsStr) -> Option<&'static Group> {
    let group = *GROUP.lock_while(|| true)?.get_or_insert_with(|| {
        let path = path(name.as_encoded_bytes());
        let joined = SharedFile::map(path.clone(), TABLE_WORDS).and_then(|file| {
            let full = || std::io::Error::other("it has no free place, or cannot be locked");
            Member::join(file.words, GroupFile(file), std::process::id()).ok_or_else(full)
        });
        let complain = |error: &_| {
            config::warn(format_args!("cannot join GPUMEM_GROUP={name:?} through {path:?}: {error}; the limits are this process's alone"));
        };
        joined.inspect_err(complain).ok().map(|member| &*Box::leak(Box::new(member)))
});
    group.inspect(|group| group.locks().0.replace_if_truncated())
}

/// Members may differ in everything but their user, so no variable has a say in this.
fn path(name: &[u8]) -> PathBuf {
    let folder = if Path::new("/dev/shm").is_dir() { "/dev/shm" } else { "/tmp" };
    format!("{folder}/gpumem{TABLE_VERSION}-{}-{:016x}", kernel::user_id(), hash(name)).into()
}

/// It must be the same in every build.
fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
