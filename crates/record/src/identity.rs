//! Whether the process that wrote a record is still running.

use std::fs;

use serde::{Deserialize, Serialize};

/// What tells a process from every other that has had its id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The boot and the namespace in which its id means something.
    pub scope: String,
    pub start_ticks: u64,
}

impl Identity {
    pub fn own() -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let namespace = fs::read_link("/proc/thread-self/ns/pid").unwrap_or_default();
        Some(Self {
            scope: format!("{} {}", boot.trim(), namespace.display()),
            start_ticks: start_ticks("self")?,
        })
    }

    /// `None` for a process of another machine, boot or container.
    pub fn is_running(&self, pid: u32) -> Option<bool> {
        (Self::own()?.scope == self.scope)
            .then(|| start_ticks(&pid.to_string()) == Some(self.start_ticks))
    }
}

/// `None` for a process that has ended. One whose main thread alone has ended looks like a zombie.
fn start_ticks(process: &str) -> Option<u64> {
    let status =
        String::from_utf8_lossy(&fs::read(format!("/proc/{process}/stat")).ok()?).into_owned();
    let fields: Vec<_> = status.rsplit_once(") ")?.1.split(' ').collect();
    let (state, threads) = (*fields.first()?, *fields.get(17)?);
    fields.get(19).filter(|_| state != "Z" || threads != "1")?.parse().ok()
}

/// The name of this machine.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
