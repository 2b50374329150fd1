//! The module that this thread is in, by the name that the outermost module has for it.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::panic::catch_unwind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use gpumem_holders::Submodule;
use gpumem_ledger::Handle;
use gpumem_record::LabelId;
use gpumem_sys::cache::AddressCache;
use gpumem_sys::kernel;
use gpumem_sys::python::Frame;
use gpumem_sys::snoop::Snoop;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::python::{self, Reader};
use gpumem_tracker::{self as tracker, Tracker};

/// Every call of a module passes through this method.
const CALL: &[u8] = b"_wrapped_call_impl";
const CALLS_FILE: &[u8] = b"/nn/modules/module.py";
const MODULES_FOLDER: &[u8] = b"/torch/nn/modules/";
/// Naming takes at most this long, and then one part in this many of the run.
const ALL_NAMING_NS: u64 = 200_000_000;
const NAMING_PART: u64 = 200;

/// Labels by [`key`]. The first word is zero for a module that the root has no name for.
static SCOPES: AddressCache<4096> = AddressCache::new();
/// Moves on when a module is built, since it may have the address of one that is gone.
static BUILDS: AtomicU64 = AtomicU64::new(0);
static NAMING_NS: AtomicU64 = AtomicU64::new(0);

/// The address of a module, and that of its class.
type Module = [usize; 2];

gpumem_sys::thread_state! {
    struct LastRoot {
        /// The outermost module of the last tensor, or zero.
        address: Cell<usize>,
    }
}

/// [`current`], as a tensor is made. A run of tensors in one outermost module is a call of it.
#[inline]
pub fn of_tensor(inside: &ReentrancyGuard) -> Option<LabelId> {
    let modules = modules(inside);
    let last = LastRoot::current().address.replace(modules.map_or(0, |[root, _]| root[0]));
    let [root, module] = modules?;
    if last != root[0] {
        tracker::with(&ReentrancyGuard::again(), |tracker| {
            let now_ns = tracker.now_ns();
            tracker.accounts.count_steps(|steps| steps.module_called(Handle(root[0]), now_ns));
        });
    }
    scope(root, module)
}

/// Such as `Net/encoder.0.linear/`.
#[inline]
pub fn current(inside: &ReentrancyGuard) -> Option<LabelId> {
    modules(inside).and_then(|[root, module]| scope(root, module))
}

/// The outermost and the innermost that are being called.
#[inline]
fn modules(inside: &ReentrancyGuard) -> Option<[Module; 2]> {
    let (mut modules, mut is_building) = (None, false);
    python::walk(inside, |frame| {
        match frame.receiver_of(CALL, CALLS_FILE) {
            Some(module) => modules.get_or_insert([module; 2])[0] = module,
            None => is_building |= builds_module(&frame),
        }
        true
    });
    if is_building {
        BUILDS.fetch_add(1, Relaxed);
    }
    modules
}

/// A copy and `DataParallel`'s replicas are made without `__init__`.
#[inline]
fn builds_module(frame: &Frame) -> bool {
    frame.is_named(b"__init__") && frame.is_in(MODULES_FOLDER)
        || frame.is_named(b"__deepcopy__")
        || frame.is_named(b"replicate")
}

#[inline]
fn key(root: Module, module: Module) -> u64 {
    FixedState::default().hash_one((root, module, BUILDS.load(Relaxed)))
}

#[inline]
fn scope(root: Module, module: Module) -> Option<LabelId> {
    let known = || SCOPES.peek(key(root, module));
    let [is_named, label] = known().or_else(|| learn(root, module).and_then(|()| known()))?;
    (is_named != 0).then_some(LabelId(label as u32))
}

/// Names all of a root's modules at once.
#[cold]
fn learn(root: Module, wanted: Module) -> Option<()> {
    let (inside, began_ns) = (ReentrancyGuard::again(), kernel::clock_ns());
    let may_name = |tracker: &mut Tracker| {
        let has_time = NAMING_NS.load(Relaxed) < ALL_NAMING_NS + tracker.now_ns() / NAMING_PART;
        (has_time && tracker.may_search()).then(|| tracker.searchable_interpreter())?
    };
    let interpreter = tracker::with(&inside, may_name).flatten();
    let read = || gpumem_holders::submodules(&Reader(Snoop::open()?), interpreter?, root[0] as u64);
    let found = interpreter.and_then(|_| catch_unwind(read).ok()?);
    SCOPES.put(key(root, wanted), [0; 2]);
    let name_all = |(title, modules): (String, Vec<Submodule>), tracker: &mut Tracker| {
        for module in modules {
            let name = module.name.replace('/', ".");
            let scope =
                if name.is_empty() { format!("{title}/") } else { format!("{title}/{name}/") };
            let key = key(root, [module.address as usize, module.class as usize]);
            tracker.labels.intern(&scope).inspect(|label| SCOPES.put(key, [1, label.0.into()]));
        }
    };
    let named = found.and_then(|found| tracker::with(&inside, |tracker| name_all(found, tracker)));
    NAMING_NS.fetch_add(kernel::clock_ns() - began_ns, Relaxed);
    named
}
