//! Start-up, and the fresh start of a forked child.

use std::env;
use std::ffi::{CStr, OsString, c_int, c_void};
use std::path::Path;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_packages::{Hints, Launch};
use gpumem_settings::{BAD_SETTING_STATUS, Level, Settings};

use crate::config::{self, Config};
use crate::family::{self, Standing};
use crate::sys::thread::{self, ReentrancyGuard, Thread};
use crate::sys::{allocator, kernel, loader, own_heap, pipes, stderr};
use crate::tracker::{self, Tracker};
use crate::{pool, share, watch};

const SANITIZERS: [&CStr; 4] =
    [c"__asan_init", c"__tsan_init", c"__msan_init", c"__lsan_do_leak_check"];

type ExitHandler = extern "C" fn(*mut c_void);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: ExitHandler, library: *mut c_void) -> c_int;
}

/// Reads the settings and starts tracking. Only the first call does anything, or returns anything.
pub fn start() -> Option<&'static Config> {
    static BEGUN: AtomicBool = AtomicBool::new(false);
    if BEGUN.load(Relaxed) {
        return None;
    }
    let inside = ReentrancyGuard::enter().filter(|_| !BEGUN.swap(true, Relaxed))?;
    std::panic::set_hook(Box::new(report_failure));
    stderr::remember();
    loader::prepare();
    let settings = Settings::read(env::vars_os()).unwrap_or_else(|error| {
        config::warn(error);
        kernel::exit_now(BAD_SETTING_STATUS.into())
    });
    if SANITIZERS.into_iter().any(|name| loader::global(name).is_some()) {
        return stand_down(&settings);
    }
    thread::allow_libc();
    allocator::prepare();
    let start_folder = env::current_dir().unwrap_or_default();
    let temporary_folder = start_folder.join(env::temp_dir());
    let (arguments, python) = (Vec::from_iter(env::args_os()), loader::global(c"Py_IsInitialized"));
    let name = program_name(&arguments);
    let packages = Hints {
        user_packages: settings.user_packages.clone(),
        library_packages: settings.library_packages.clone(),
        launch: python.map(|_| Launch::of_command(&arguments)).unwrap_or_default(),
    };
    let (suppressions, visible_devices) =
        (suppressions(&settings), env::var("CUDA_VISIBLE_DEVICES").ok());
    let config = config::set(Config {
        settings,
        start_folder,
        temporary_folder,
        name,
        suppressions,
        visible_devices,
        rank: config::rank(),
        packages,
    });

    let Settings { warnings, sample_bytes, track_host, track_device, .. } = &config.settings;
    let is_first = (*sample_bytes == 0 || !warnings.is_empty()) && family::is_first();
    warnings.iter().filter(|_| is_first).for_each(config::warn);
    if !track_host && !track_device {
        return None;
    }
    // SAFETY: the tracker is empty until this call, so no hook does more than find that out.
    unsafe { tracker::start_afresh(config) };
    install_handlers();
    watch::saver::watch_first_thread();
    let bypass = track_host.then(|| bypassing_allocator(inside.thread)).flatten();
    if let Some(sentence) =
        bypass.filter(|_| config.settings.host_limit.is_some() && family::is_first())
    {
        config::warn(format_args!(
            "{} cannot refuse everything. {sentence}",
            gpumem_settings::HOST_LIMIT
        ));
    }
    tracker::with(&inside, |tracker: &mut Tracker| {
        if let Some(python) = python {
            tracker.modules.describe(python.get());
        }
        if let Some(sentence) = bypass {
            tracker.note_gap(sentence);
        }
        if is_first && *sample_bytes == 0 {
            tracker.membership.rise_to(Standing::Counts);
        }
        tracker.review_standing();
    });
    config::log(
        Level::DEBUG,
        format_args!("watching {} as process {}", config.name, std::process::id()),
    );
    Some(config)
}

/// A sanitizer has a heap of its own, and takes gpumem's threads and tables for faults.
fn stand_down(settings: &Settings) -> Option<&'static Config> {
    if settings.host_limit.is_some() || settings.limits_device() {
        config::warn("a limit cannot hold in a program that was built with a sanitizer");
        kernel::exit_now(BAD_SETTING_STATUS.into());
    }
    if settings.logs(Level::WARN) {
        config::warn("this program was built with a sanitizer, so it runs unwatched");
    }
    None
}

/// A child that starts in another folder may not find the file. Its parent's patterns apply to it.
fn suppressions(settings: &Settings) -> Vec<String> {
    if let Some(path) = settings.suppress.as_deref().filter(|path| pipes::is_pipe(path)) {
        // In a descendant, a descriptor of that number is another pipe, and the program's own.
        if !family::is_first() {
            return Vec::new();
        }
        pipes::make_rereadable(path);
    }
    settings.read_suppressions().unwrap_or_else(|error| {
        if family::is_first() {
            config::warn(error);
            kernel::exit_now(BAD_SETTING_STATUS.into());
        }
        Vec::new()
    })
}

fn install_handlers() {
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        super::finish(Some(status));
    }
    extern "C" fn at_quick_exit(_: *mut c_void) {
        super::finish(None);
    }
    // SAFETY: the handlers are in this library, which is never unloaded. One that is registered
    // before `main` and for no library runs after every destructor, so what they free is no leak.
    unsafe {
        on_exit(at_exit, ptr::null_mut());
        __cxa_at_quick_exit(at_quick_exit, ptr::null_mut());
        libc::pthread_atfork(Some(watch::make_way), None, Some(in_forked_child));
    }
}

/// The parent takes no lock around `fork`, since the child keeps nothing that a lock guards.
extern "C" fn in_forked_child() {
    // A signal handler that forks during a hook leaves that hook running in the child.
    let (Some(inside), Some(config)) = (ReentrancyGuard::enter(), config::get()) else {
        return tracker::fail();
    };
    inside.thread.restart_sampling();
    watch::saver::start_in_child();
    watch::background::start_in_child();
    super::signals::start_in_child();
    // SAFETY: this is the child's only thread, and it is in no hook. Of the old heap only the
    // config is used again, and that is never freed.
    unsafe {
        own_heap::start_afresh();
        share::leave_to_parent();
        watch::pools::start_in_child();
        pool::start_in_child();
        tracker::start_afresh(config);
    }
}

fn report_failure(panic: &std::panic::PanicHookInfo) {
    static SAID: AtomicBool = AtomicBool::new(false);
    tracker::fail();
    if !SAID.swap(true, Relaxed) {
        let cause = panic.to_string().replace('\n', " ");
        config::warn(format_args!("internal error, so the program runs on unwatched: {cause}"));
    }
}

/// What the heap hooks miss because of another allocator, found by trying them.
fn bypassing_allocator(thread: &Thread) -> Option<&'static str> {
    let bypasses = |allocate, release| {
        let (allocate, release) = (loader::global(allocate)?, loader::global(release)?);
        // SAFETY: both pairs are a function from a size to a block, and the one that frees it.
        let trial = || unsafe {
            let block = loader::as_function::<extern "C" fn(usize) -> usize>(allocate)(1);
            loader::as_function::<extern "C" fn(usize)>(release)(block);
        };
        (!thread.sees_allocation(trial)).then_some(())
    };
    let heap = "The heap was not seen: another malloc comes first. Put gpumem first in LD_PRELOAD.";
    let cpp = "C++ new was not seen: another allocator serves it without malloc.";
    bypasses(c"malloc", c"free")
        .map(|()| heap)
        .or_else(|| bypasses(c"_Znwm", c"_ZdlPv").map(|()| cpp))
}

/// The script that an interpreter runs, or else the program.
fn program_name(arguments: &[OsString]) -> String {
    let text = |argument| Path::new(argument).file_stem().unwrap_or_default().to_string_lossy();
    let program = arguments.first().map_or("process".into(), text);
    let script = arguments.windows(2).filter(|_| program.starts_with("python")).find_map(|pair| {
        match (pair[0].to_str(), Path::new(&pair[1]).extension()) {
            (Some("-m"), _) => Some(pair[1].to_string_lossy()),
            (_, Some(extension)) if extension == "py" => Some(text(&pair[1])),
            _ => None,
        }
    });
    config::file_word(&script.unwrap_or(program))
}
