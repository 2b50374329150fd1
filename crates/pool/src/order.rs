//! Stream order: the three ways in which what one lane freed becomes usable elsewhere, from the
//! cheapest to the dearest.

use crate::layout::Layout;
use crate::{Device, Error, Lane};

/// Takes in what lanes have finished with. `own` may use its spans anyway, so it is not asked.
pub fn collect(layout: &mut Layout, device: &mut impl Device, own: Option<Lane>) {
    for lane in layout.busy_lanes() {
        if Some(lane) != own && device.is_done(lane) {
            layout.hand_over(lane, Lane::READY);
        }
    }
}

/// Makes `own` wait on the device for one lane after another, until `find` finds something.
pub fn follow<T>(
    layout: &mut Layout,
    device: &mut impl Device,
    own: Lane,
    mut find: impl FnMut(&mut Layout) -> Option<T>,
) -> Option<T> {
    let lanes = layout.busy_lanes().into_iter();
    lanes.filter(|&lane| lane != own && device.follow(own, lane)).find_map(|lane| {
        layout.hand_over(lane, own);
        find(layout)
    })
}

/// Blocks until every lane but `own` has finished with its spans. One that fails does not keep the
/// others from being waited for.
pub fn wait(layout: &mut Layout, device: &mut impl Device, own: Option<Lane>) -> Result<(), Error> {
    let mut outcome = Ok(());
    for lane in layout.busy_lanes().into_iter().filter(|&lane| Some(lane) != own) {
        match device.wait(lane) {
            Ok(()) => layout.hand_over(lane, Lane::READY),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}
