//! What is fixed when the process starts, and gpumem's own messages.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::OnceLock;

use gpumem_packages::Hints;
use gpumem_record::Rank;
use gpumem_settings::{Level, Settings};

use gpumem_stacks::Frameworks;
use gpumem_sys::stderr;

use crate::supervisor::Supervisor;

const MAX_WORD_BYTES: usize = 40;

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
    pub rank: Option<Rank>,
    pub packages: Hints,
    pub frameworks: Frameworks,
    pub supervisor: &'static dyn Supervisor,
}

impl Config {
    /// That of a program with no name, no rank and no folders.
    pub fn new(
        settings: Settings,
        frameworks: Frameworks,
        supervisor: &'static dyn Supervisor,
    ) -> Self {
        let (start_folder, temporary_folder, name, suppressions, visible_devices, rank, packages) =
            Default::default();
        Self {
            settings,
            start_folder,
            temporary_folder,
            name,
            suppressions,
            visible_devices,
            rank,
            packages,
            frameworks,
            supervisor,
        }
    }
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

/// The rank that the environment gives now.
pub fn rank() -> Option<Rank> {
    Rank::find(|name| std::env::var(name).ok())
}

/// Text made safe to use in a file name.
pub fn file_word(text: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || matches!(c, '-' | '.') { c } else { '_' };
    let word: String = text.trim_start_matches(['.', '-']).chars().map(plain).collect();
    word.char_indices().take_while(|&(at, _)| at < MAX_WORD_BYTES).map(|(_, c)| c).collect()
}

pub fn log(level: Level, message: impl Display) {
    if get().is_none_or(|config| config.settings.logs(level)) {
        stderr::write(&format!("gpumem: {message}\n"));
    }
}

pub fn warn(message: impl Display) {
    log(Level::WARN, message);
}
