//! Whose slabs a device's memory is in.

use gpumem_record::{Callsite, Failure, FrameworkId, Gauge, Record, Reservation, Space};

use crate::words::{self, size};

/// Slabs are worth a note if their tensors never took more than one part in this many of them.
const USED_PART: u64 = 2;
const PREALLOCATION: &str =
    "JAX preallocates 75% of a GPU, unless XLA_PYTHON_CLIENT_PREALLOCATE=false.";

/// Each framework's slabs at a space's peak.
pub(crate) fn at_peak(record: &Record, space: Space) -> Vec<Reservation> {
    reservations(record, space, |site| site.at_peak_bytes)
}

/// Each framework that had slabs in a space at any time.
fn ever(record: &Record, space: Space) -> Vec<Reservation> {
    reservations(record, space, |site| site.totals.peak_bytes)
}

fn reservations(record: &Record, space: Space, bytes: fn(&Callsite) -> u64) -> Vec<Reservation> {
    let sites = record.callsites.iter().filter(|site| site.space == space);
    Reservation::of(sites.map(|site| (site.stack.tags, bytes(site))))
}

pub(crate) fn is_shared(record: &Record, space: Space) -> bool {
    ever(record, space).len() > 1
}

/// Whether JAX filled the driver's pool ahead of its needs, by a slab that it freed at once.
pub(crate) fn has_preallocated_pool(record: &Record, space: Space) -> bool {
    ever(record, space).iter().any(|own| own.framework == FrameworkId::Jax && own.tensor_bytes == 0)
}

/// A framework's own slabs when a request failed. Older records have only TensorFlow's, in their gauges.
pub(crate) fn own(failure: &Failure, framework: FrameworkId) -> Reservation {
    let none = Reservation { framework, slab_bytes: 0, tensor_bytes: 0 };
    match &failure.reservations[..] {
        [] => {
            let [slab_bytes, tensor_bytes] =
                [Gauge::Slabs, Gauge::Carved].map(|own| failure.levels.get(own));
            Reservation { slab_bytes, tensor_bytes, ..none }
        }
        all => all.iter().copied().find(|own| own.framework == framework).unwrap_or(none),
    }
}

/// The other framework that had the most of its slabs free.
pub(crate) fn idlest_besides(failure: &Failure, framework: FrameworkId) -> Option<Reservation> {
    let others = failure.reservations.iter().filter(|own| own.framework != framework);
    others.max_by_key(|own| own.free_bytes()).copied()
}

/// Explains why nvidia-smi shows much more than the report does.
pub(crate) fn notes(record: &Record, space: Space) -> Vec<String> {
    let is_shared = is_shared(record, space);
    let note = |own: Reservation| {
        let is_idle =
            own.framework == FrameworkId::Jax && own.tensor_bytes < own.slab_bytes / USED_PART;
        let [slabs, tensors] = [own.slab_bytes, own.tensor_bytes].map(|bytes| size(bytes as f64));
        let (name, space) = (own.framework.name(), words::space(space));
        let figures =
            format!("{name} reserved {slabs} of {space}, and used {tensors} at the peak.");
        [(is_shared || is_idle).then_some(figures), is_idle.then(|| PREALLOCATION.into())]
    };
    let on_device = matches!(space, Space::Device(_)).then(|| at_peak(record, space));
    let of_pool = has_preallocated_pool(record, space).then(|| PREALLOCATION.into());
    on_device.into_iter().flatten().flat_map(note).chain([of_pool]).flatten().collect()
}
