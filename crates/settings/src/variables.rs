//! The table of variables. The library's parser and `gpumem run`'s flags both come from it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::{BadSetting, OnLimit, PREFIX, PoolMode, ReportTo, Settings, size};

/// One `GPUMEM_*` variable.
pub struct Variable {
    pub name: &'static str,
    pub help: &'static str,
    pub example: &'static str,
    /// Stores the value.
    reader: fn(&mut Settings, &OsStr) -> Result<(), String>,
}

pub const DEVICE_LIMIT: &str = "GPUMEM_DEVICE_LIMIT";
pub const HOST_LIMIT: &str = "GPUMEM_HOST_LIMIT";
pub const PINNED_LIMIT: &str = "GPUMEM_PINNED_LIMIT";
pub(crate) const SUPPRESS: &str = "GPUMEM_SUPPRESS";
pub(crate) const SUPPRESS_EXAMPLE: &str = "gpumem.supp";

pub const VARIABLES: &[Variable] = &[
    Variable {
        name: "GPUMEM_DIR",
        help: "Folder for run records, or `none` to keep nothing [default: gpumem-runs]",
        example: "/tmp/gpumem-runs",
        reader: |settings, value| {
            settings.dir = (word(value) != "none").then(|| value.into());
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_KEEP",
        help: "How many runs to keep in that folder, or `all` [default: 100]",
        example: "20",
        reader: |settings, value| {
            settings.kept_runs = match word(value).as_str() {
                "all" => usize::MAX,
                count => count
                    .parse()
                    .ok()
                    .filter(|&count| count > 0)
                    .ok_or("expected a count from 1, or all")?,
            };
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_REPORT",
        help: "Where the exit report goes: `stderr`, `none` or a path [default: stderr]",
        example: "report.txt",
        reader: |settings, value| {
            settings.report = match word(value).as_str() {
                "stderr" => ReportTo::Stderr,
                "none" => ReportTo::Nowhere,
                _ => ReportTo::File(value.into()),
            };
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_TRACK",
        help: "What to watch: a list of `host` and `device`, or `none` [default: both]",
        example: "host,device",
        reader: read_track,
    },
    Variable {
        name: "GPUMEM_SAMPLE",
        help: "Mean bytes between heap samples; 0 records every call [default: 128KiB, thinned]",
        example: "512KiB",
        reader: |settings, value| {
            (settings.sample_bytes, settings.thins_churn) = (size::parse(&word(value))?, false);
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_HOLDERS",
        help: "Search Python's objects for what holds growing memory [default: on]",
        example: "off",
        reader: |settings, value| switch(&word(value)).map(|is_on| settings.finds_holders = is_on),
    },
    Variable {
        name: "GPUMEM_LOG",
        help: "Filter for gpumem's own diagnostics [default: warn]",
        example: "debug",
        reader: |settings, value| {
            settings.log = word(value).parse().map_err(|_| "not a tracing filter")?;
            Ok(())
        },
    },
    Variable {
        name: SUPPRESS,
        help: "File of patterns for callsites to leave out of findings",
        example: SUPPRESS_EXAMPLE,
        reader: |settings, value| {
            settings.suppress = Some(value.into());
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_USER_PACKAGES",
        help: "Installed packages that are your own code, so that their lines can be blamed",
        example: "my_trainer,my_models",
        reader: |settings, value| packages(value).map(|names| settings.user_packages = names),
    },
    Variable {
        name: "GPUMEM_LIBRARY_PACKAGES",
        help: "Packages that are not your own code, so that their callers are blamed",
        example: "third_party",
        reader: |settings, value| packages(value).map(|names| settings.library_packages = names),
    },
    Variable {
        name: DEVICE_LIMIT,
        help: "Cap on GPU memory: `8GiB`, `50%` or `0=8GiB,1=4GiB`",
        example: "8GiB",
        reader: |settings, value| {
            word(value).parse().map(|limit| settings.device_limit = Some(limit))
        },
    },
    Variable {
        name: HOST_LIMIT,
        help: "Cap on the live heap and mappings, and on anonymous RSS: `16GiB` or `80%`",
        example: "16GiB",
        reader: |settings, value| {
            word(value).parse().map(|limit| settings.host_limit = Some(limit))
        },
    },
    Variable {
        name: PINNED_LIMIT,
        help: "Cap on pinned host memory",
        example: "2GiB",
        reader: |settings, value| {
            word(value).parse().map(|limit| settings.pinned_limit = Some(limit))
        },
    },
    Variable {
        name: "GPUMEM_ON_LIMIT",
        help: "What happens at a limit: `fail`, `warn` or `abort` [default: fail]",
        example: "warn",
        reader: |settings, value| {
            settings.on_limit = match word(value).as_str() {
                "fail" => OnLimit::Fail,
                "warn" => OnLimit::Warn,
                "abort" => OnLimit::Abort,
                _ => return Err("expected fail, warn or abort".into()),
            };
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_GROUP",
        help: "Name of the processes that share the limits",
        example: "sweep",
        reader: |settings, value| {
            settings.group = Some(OsStr::from_bytes(value.as_bytes().trim_ascii()).into());
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_POOL",
        help: "Serve tensors from gpumem's pool (`on`), and plain cudaMalloc too (`all`) [default: off]",
        example: "on",
        reader: |settings, value| {
            settings.pool = match word(value).as_str() {
                "all" => PoolMode::All,
                word if switch(word).map_err(|_| "expected on, off or all")? => PoolMode::On,
                _ => PoolMode::Off,
            };
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_POOL_HEADROOM",
        help: "Device bytes that the pool leaves to the driver [default: 256MiB]",
        example: "256MiB",
        reader: |settings, value| {
            settings.pool_headroom_bytes = size::parse(&word(value))?;
            if (1..1 << 20).contains(&settings.pool_headroom_bytes) {
                settings.warnings.push(format!(
                    "GPUMEM_POOL_HEADROOM is only {} bytes; is a unit missing?",
                    settings.pool_headroom_bytes
                ));
            }
            Ok(())
        },
    },
    Variable {
        name: "GPUMEM_TRIM",
        help: "Give freed heap pages back to the kernel",
        example: "on",
        reader: |settings, value| switch(&word(value)).map(|is_on| settings.trim = is_on),
    },
];

impl Variable {
    /// The name of its `gpumem run` flag, without the dashes in front.
    pub fn flag(&self) -> String {
        self.name[PREFIX.len()..].to_ascii_lowercase().replace('_', "-")
    }

    pub(crate) fn apply(&self, settings: &mut Settings, value: &OsStr) -> Result<(), BadSetting> {
        (self.reader)(settings, value).map_err(|cause| BadSetting {
            name: self.name,
            value: value.into(),
            cause,
            example: self.example,
        })
    }
}

fn word(value: &OsStr) -> String {
    value.to_string_lossy().trim().to_ascii_lowercase()
}

fn switch(word: &str) -> Result<bool, String> {
    match word {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

fn packages(value: &OsStr) -> Result<Vec<String>, String> {
    let text = value.to_string_lossy().replace('-', "_");
    let names = text.split(|c: char| matches!(c, ',' | ';' | ':') || c.is_whitespace());
    let names: Vec<String> = names.filter(|name| !name.is_empty()).map(Into::into).collect();
    match names.iter().all(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_')) {
        true => Ok(names),
        false => Err("expected the names of top-level packages, as import spells them".into()),
    }
}

fn read_track(settings: &mut Settings, value: &OsStr) -> Result<(), String> {
    let text = word(value);
    let words: Vec<_> = text.split([',', ' ']).filter(|word| !word.is_empty()).collect();
    let spaces = !words.is_empty() && words.iter().all(|word| matches!(*word, "host" | "device"));
    if !spaces && words != ["none"] {
        return Err("expected a list of host and device, or none".into());
    }
    settings.track_host = words.contains(&"host");
    settings.track_device = words.contains(&"device");
    Ok(())
}
