//! The `GPUMEM_*` variables: one table of them, and how their values are read.
#![forbid(unsafe_code)]

mod limit;
mod size;
mod suppress;
mod variables;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

pub use limit::{DeviceLimit, Limit, OnLimit, cuda_ordinal};
pub use tracing_core::Level;
use tracing_subscriber::filter::Targets;
pub use variables::{DEVICE_LIMIT, HOST_LIMIT, PINNED_LIMIT, VARIABLES, Variable};

/// The mean distance between heap samples when `GPUMEM_SAMPLE` is unset.
pub const DEFAULT_SAMPLE_BYTES: u64 = 128 << 10;

/// Where records go when `GPUMEM_DIR` is unset.
pub const DEFAULT_DIR: &str = "gpumem-runs";

/// The exit status of a program stopped by a value that cannot be read.
pub const BAD_SETTING_STATUS: u8 = 2;

const PREFIX: &str = "GPUMEM_";

/// Reads a size as the variables take it.
pub fn parse_size(text: &str) -> Result<u64, String> {
    size::parse(&text.trim().to_ascii_lowercase())
}

/// Where the exit report goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ReportTo {
    Stderr,
    Nowhere,
    File(PathBuf),
}

/// What gpumem's pool serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolMode {
    Off,
    /// Tensors and stream-ordered calls.
    On,
    /// Plain `cudaMalloc` too.
    All,
}

/// Everything the environment asks of gpumem.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` keeps no record.
    pub dir: Option<PathBuf>,
    pub kept_runs: usize,
    pub report: ReportTo,
    pub track_host: bool,
    pub track_device: bool,
    /// Zero records every call.
    pub sample_bytes: u64,
    /// Whether sizes that only churn may be sampled less often. A rate that was asked for is kept.
    pub thins_churn: bool,
    pub device_limit: Option<DeviceLimit>,
    pub host_limit: Option<Limit>,
    pub pinned_limit: Option<Limit>,
    pub on_limit: OnLimit,
    pub group: Option<OsString>,
    pub pool: PoolMode,
    pub pool_headroom_bytes: u64,
    pub trim: bool,
    pub finds_holders: bool,
    pub user_packages: Vec<String>,
    pub library_packages: Vec<String>,
    pub suppress: Option<PathBuf>,
    log: Targets,
    /// Misspelt names, and settings that are unlikely to be meant.
    pub warnings: Vec<String>,
}

/// A value that cannot be read. It displays as one line.
#[derive(Debug, thiserror::Error)]
#[error("{name}={value:?}: {cause}; for example {name}={example}")]
pub struct BadSetting {
    name: &'static str,
    value: OsString,
    cause: String,
    example: &'static str,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dir: Some(DEFAULT_DIR.into()),
            kept_runs: 100,
            report: ReportTo::Stderr,
            track_host: true,
            track_device: true,
            sample_bytes: DEFAULT_SAMPLE_BYTES,
            thins_churn: true,
            device_limit: None,
            host_limit: None,
            pinned_limit: None,
            on_limit: OnLimit::Fail,
            group: None,
            pool: PoolMode::Off,
            pool_headroom_bytes: 256 << 20,
            trim: false,
            finds_holders: true,
            user_packages: Vec::new(),
            library_packages: Vec::new(),
            suppress: None,
            log: Targets::new().with_default(Level::WARN),
            warnings: Vec::new(),
        }
    }
}

impl Settings {
    /// Reads the settings from an environment. An empty value is an unset one.
    pub fn read<N: AsRef<OsStr>, V: AsRef<OsStr>>(
        environment: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, BadSetting> {
        let mut settings = Self::default();
        for (name, value) in environment {
            let (name, value) = (name.as_ref(), value.as_ref());
            if !name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
                || value.as_encoded_bytes().trim_ascii().is_empty()
            {
                continue;
            }
            match VARIABLES.iter().find(|variable| variable.name == name) {
                Some(variable) => variable.apply(&mut settings, value)?,
                None => settings.warnings.push(unknown_name(&name.to_string_lossy())),
            }
        }
        // A limit or the pool needs its space's ledger, whatever `GPUMEM_TRACK` says.
        let limits_device = settings.limits_device();
        settings.track_device |= limits_device || settings.pool != PoolMode::Off;
        settings.track_host |= settings.host_limit.is_some() || settings.trim;
        if settings.group.is_some() && !limits_device && settings.host_limit.is_none() {
            settings
                .warnings
                .push("GPUMEM_GROUP is set with no limit, so this process is in no budget".into());
        }
        Ok(settings)
    }

    /// Whether a limit holds for memory that the CUDA driver gives.
    pub fn limits_device(&self) -> bool {
        self.device_limit.is_some() || self.pinned_limit.is_some()
    }

    /// Whether `GPUMEM_LOG` lets gpumem's diagnostics of this level through.
    pub fn logs(&self, level: Level) -> bool {
        self.log.would_enable("gpumem", &level)
    }
}

fn unknown_name(name: &str) -> String {
    let typed = name[PREFIX.len()..].to_ascii_uppercase();
    let likeness =
        |real: &str| strsim::normalized_damerau_levenshtein(&typed, &real[PREFIX.len()..]);
    let nearest = VARIABLES
        .iter()
        .map(|variable| variable.name)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .unwrap_or_default();
    format!("{} is not a setting; did you mean {nearest}?", name.escape_debug())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<Settings, BadSetting> {
        Settings::read([(name, value)])
    }

    #[test]
    fn every_example_is_valid_and_empty_is_unset() {
        for variable in VARIABLES {
            read(variable.name, variable.example).unwrap();
            assert!(read(variable.name, " ").unwrap().warnings.is_empty());
        }
        assert_eq!(read("GPUMEM_SAMPLE", "").unwrap().sample_bytes, DEFAULT_SAMPLE_BYTES);
    }

    #[test]
    fn words_are_read_in_any_case() {
        assert_eq!(read("GPUMEM_DIR", "None").unwrap().dir, None);
        assert_eq!(read("GPUMEM_REPORT", "NONE").unwrap().report, ReportTo::Nowhere);
        assert_eq!(read("GPUMEM_REPORT", "StdErr\r").unwrap().report, ReportTo::Stderr);
        for (value, host, device) in
            [("Host", true, false), ("device, host", true, true), ("none", false, false)]
        {
            let settings = read("GPUMEM_TRACK", value).unwrap();
            assert_eq!((settings.track_host, settings.track_device), (host, device));
        }
    }

    #[test]
    fn packages_are_read_as_pip_or_import_spells_them() {
        let settings = read("GPUMEM_USER_PACKAGES", " my-lab, PIL;tools\r").unwrap();
        assert_eq!(settings.user_packages, ["my_lab", "PIL", "tools"]);
    }

    #[test]
    fn switches_have_several_spellings() {
        for on in ["1", "ON", "True", "yes"] {
            assert_eq!(read("GPUMEM_POOL", on).unwrap().pool, PoolMode::On);
            assert!(read("GPUMEM_TRIM", on).unwrap().trim);
        }
        for off in ["0", "Off", "FALSE", "no"] {
            assert_eq!(read("GPUMEM_POOL", off).unwrap().pool, PoolMode::Off);
            assert!(!read("GPUMEM_TRIM", off).unwrap().trim);
        }
    }

    #[test]
    fn errors_are_one_line_with_the_name_and_an_example() {
        for (name, value) in [
            ("GPUMEM_TRACK", "host,none"),
            ("GPUMEM_TRACK", ","),
            ("GPUMEM_TRACK", "gpu\n\x1b[2J"),
            ("GPUMEM_SAMPLE", "often"),
            ("GPUMEM_POOL", "maybe"),
            ("GPUMEM_USER_PACKAGES", "/opt/lab"),
            ("GPUMEM_ON_LIMIT", "die"),
            ("GPUMEM_LOG", "gpumem=loud"),
            ("GPUMEM_HOST_LIMIT", "4096"),
        ] {
            let message = read(name, value).unwrap_err().to_string();
            assert!(message.contains(&format!("for example {name}=")), "{message}");
            assert!(!message.contains(char::is_control), "{message}");
        }
    }

    #[test]
    fn unknown_names_get_the_nearest() {
        for (typed, real) in [
            ("GPUMEM_SMAPLE", "GPUMEM_SAMPLE"),
            ("GPUMEM_dir", "GPUMEM_DIR"),
            ("GPUMEM_DEVICELIMIT", "GPUMEM_DEVICE_LIMIT"),
        ] {
            let warnings = read(typed, "1").unwrap().warnings;
            assert_eq!(warnings, [format!("{typed} is not a setting; did you mean {real}?")]);
        }
    }

    #[test]
    fn the_log_filter_defaults_to_warnings() {
        let default = Settings::default();
        assert!(default.logs(Level::WARN) && !default.logs(Level::DEBUG));
        assert!(read("GPUMEM_LOG", "gpumem=debug").unwrap().logs(Level::DEBUG));
        assert!(!read("GPUMEM_LOG", "off").unwrap().logs(Level::WARN));
    }
}
