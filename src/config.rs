//! What is fixed when the process starts, and gpumem's own messages.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::OnceLock;

use gpumem_settings::{Level, Settings};

use crate::sys::stderr;

pub struct Config {
    pub settings: Settings,
    /// Relative paths are taken from here, wherever the program goes later.
    pub start_folder: PathBuf,
    /// Where descendants leave their records for the report when no record is to be kept.
    pub temporary_folder: PathBuf,
    /// The script's or program's name, safe to use in a file name.
    pub name: String,
    /// The patterns of `GPUMEM_SUPPRESS`.
    pub suppressions: Vec<String>,
    /// `CUDA_VISIBLE_DEVICES`.
    pub visible_devices: Option<String>,
}

static CONFIG: OnceLock<Config> = OnceLock::new();

/// `None` until start-up has read the settings.
#[inline]
pub fn get() -> Option<&'static Config> {
    CONFIG.get()
}

pub fn set(config: Config) -> &'static Config {
    CONFIG.get_or_init(|| config)
}

pub fn log(level: Level, message: impl Display) {
    if get().is_none_or(|config| config.settings.logs(level)) {
        let _ = stderr::write(&format!("gpumem: {message}\n"));
    }
}

pub fn warn(message: impl Display) {
    log(Level::WARN, message);
}
