//! Start-up, and the fresh start of a forked child.

use std::env;
use std::ffi::{CStr, OsString, c_int, c_void};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_packages::{Hints, Launch};
use gpumem_resource::host_limit;
use gpumem_resource::limits::LIMITS;
use gpumem_settings::{BAD_SETTING_STATUS, Level, Settings};
use gpumem_stacks::Frameworks;
use gpumem_sys::fork::Child;
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::{allocator, exit, filter, kernel, loader, pipes, stderr};
use gpumem_tracker::config::{self, Config};
use gpumem_tracker::family::{self, Standing};
use gpumem_tracker::{self as tracker, Tracker, sampling};

use crate::supervisor::Runtime;
use crate::{checkpoint, forecast, holders, pages, resident, service, signals, trim};

const SANITIZERS: [&CStr; 4] =
    [c"__asan_init", c"__tsan_init", c"__msan_init", c"__lsan_do_leak_check"];

/// Reads the settings and starts tracking. Only the first call does anything, or returns anything.
pub fn start(frameworks: Frameworks) -> Option<&'static Config> {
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
        frameworks,
        supervisor: &Runtime,
    });

    let Settings { warnings, sample_bytes, track_host, track_device, .. } = &config.settings;
    let is_first = (*sample_bytes == 0 || !warnings.is_empty()) && family::is_first();
    warnings.iter().filter(|_| is_first).for_each(config::warn);
    if !track_host && !track_device {
        return None;
    }
    if *sample_bytes == 0 && *track_host {
        filter::hold_all();
    }
    tracker::start(config);
    exit::run_last(at_exit, at_quick_exit);
    service::watch_first_thread();
    let bypass = track_host.then(bypassing_allocator).flatten();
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
        await_trimming(tracker);
        tracker.review_standing();
    });
    config.settings.host_limit.into_iter().for_each(host_limit::start);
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

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    crate::finish(Some(status));
}

extern "C" fn at_quick_exit(_: *mut c_void) {
    crate::finish(None);
}

fn await_trimming(tracker: &mut Tracker) {
    if trim::is_wanted() {
        tracker.serve_from_bytes = trim::START_BYTES;
    }
}

/// The parent takes no lock around `fork`, since the child keeps nothing that a lock guards. gpumem's
/// own heap has been emptied by now.
pub fn start_in_child(child: &Child, inside: &ReentrancyGuard, config: &'static Config) {
    filter::start_in_child(child);
    stderr::start_in_child(child);
    exit::start_in_child(child);
    sampling::restart();
    tracker::start_in_child(child, config);
    tracker::with(inside, await_trimming);
    gpumem_resource::start_in_child(child);
    checkpoint::start_in_child(child);
    forecast::start_in_child(child);
    holders::start_in_child();
    pages::start_in_child(child);
    resident::start_in_child(child);
    service::start_in_child();
    signals::start_in_child();
}

/// For a forked child that cannot start afresh, and has only its parent's counts.
pub fn abandon() {
    tracker::stop();
    LIMITS.give_up();
}

fn report_failure(panic: &std::panic::PanicHookInfo) {
    static SAID: AtomicBool = AtomicBool::new(false);
    tracker::stop();
    if !SAID.swap(true, Relaxed) {
        let cause = panic.to_string().replace('\n', " ");
        config::warn(format_args!("internal error, so the program runs on unwatched: {cause}"));
    }
}

/// What the heap hooks miss because of another allocator, found by trying them.
fn bypassing_allocator() -> Option<&'static str> {
    let heap = "The heap was not seen: another malloc comes first. Put gpumem first in LD_PRELOAD.";
    let cpp = "C++ new was not seen. Put libstdc++.so.6 after gpumem and before the other allocator in LD_PRELOAD.";
    allocator::malloc_bypasses_hooks()
        .then_some(heap)
        .or_else(|| allocator::new_bypasses_hooks().then_some(cpp))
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
