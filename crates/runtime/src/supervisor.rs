//! The runtime's answers to what hooks ask for.

use gpumem_resource::share;
use gpumem_sys::stderr;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::buffers;
use gpumem_tracker::supervisor::{self, Context, Supervisor};

use crate::resident::{self, Reader};
use crate::{checkpoint, forecast, holders, service, signals};

pub struct Runtime;

impl Supervisor for Runtime {
    fn begin_to_count(&self) {
        signals::arm();
    }

    fn poll(&self, inside: &ReentrancyGuard, context: Context) {
        stderr::flush();
        if buffers::is_served() {
            service::note_activity();
            holders::note_activity(inside);
            if service::is_held_up() {
                resident::read(inside, Reader::Handler);
                return checkpoint::keep_up(inside, false);
            }
            return checkpoint::report_if_owed(inside);
        }
        // A small process has no service thread, and nor has one in which none could be started.
        resident::read(
            inside,
            if context == Context::Hook { Reader::Hook } else { Reader::Handler },
        );
        checkpoint::keep_up(inside, false);
        if context == Context::Hook {
            forecast::warn_if_due(inside);
            share::check_file();
            if service::should_return() {
                supervisor::start_service_if_safe(inside);
            }
        }
    }

    fn wait_for_search(&self, inside: &ReentrancyGuard) {
        holders::wait_for_look(inside);
    }

    fn start_service(&self, inside: &ReentrancyGuard) {
        service::start(inside);
    }

    fn refused(&self, inside: &ReentrancyGuard, must_abort: bool) {
        holders::wait_at_failure(inside);
        if must_abort {
            checkpoint::abort_at_limit(inside)
        } else {
            checkpoint::keep_up(inside, true)
        }
    }
}
