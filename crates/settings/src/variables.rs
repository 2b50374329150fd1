//! The table of variables. The library's parser and `gpumem run`'s flags both come from it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::{BadSetting, OnLimit, PREFIX, ReportTo, Settings, size};

/// One `GPUMEM_*` variable.
pub struct Variable {
    pub name: &'static str,
    pub help: &'static str,
    pub example: &'static str,
    reader: Reader,
}

enum Reader {
    /// Stores the value.
    Acts(fn(&mut Settings, &OsStr) -> Result<(), String>),
    /// The name is reserved: its value is checked, and the answer is whether it asks for anything.
    Reserved(fn(&str) -> Result<bool, String>),
}

use Reader::{Acts, Reserved};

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
        reader: Acts(|settings, value| {
            settings.dir = (word(value) != "none").then(|| value.into());
            Ok(())
        }),
    },
    Variable {
        name: "GPUMEM_REPORT",
        help: "Where the exit report goes: `stderr`, `none` or a path [default: stderr]",
        example: "report.txt",
        reader: Acts(|settings, value| {
            settings.report = match word(value).as_str() {
                "stderr" => ReportTo::Stderr,
                "none" => ReportTo::Nowhere,
                _ => ReportTo::File(value.into()),
            };
            Ok(())
        }),
    },
    Variable {
        name: "GPUMEM_TRACK",
        help: "What to watch: a list of `host` and `device`, or `none` [default: both]",
        example: "host,device",
        reader: Acts(read_track),
    },
    Variable {
        name: "GPUMEM_SAMPLE",
        help: "Mean bytes between heap samples; 0 records every call [default: 128KiB]",
        example: "512KiB",
        reader: Acts(|settings, value| {
            settings.sample_bytes = size::parse(&word(value))?;
            Ok(())
        }),
    },
    Variable {
        name: "GPUMEM_LOG",
        help: "Filter for gpumem's own diagnostics [default: warn]",
        example: "debug",
        reader: Acts(|settings, value| {
            settings.log = word(value).parse().map_err(|_| "not a tracing filter")?;
            Ok(())
        }),
    },
    Variable {
        name: SUPPRESS,
        help: "File of patterns for callsites to leave out of findings",
        example: SUPPRESS_EXAMPLE,
        reader: Acts(|settings, value| {
            settings.suppress = Some(value.into());
            Ok(())
        }),
    },
    Variable {
        name: DEVICE_LIMIT,
        help: "Cap on GPU memory: `8GiB`, `50%` or `0=8GiB,1=4GiB`",
        example: "8GiB",
        reader: Acts(|settings, value| {
            word(value).parse().map(|limit| settings.device_limit = Some(limit))
        }),
    },
    Variable {
        name: HOST_LIMIT,
        help: "Cap on the live heap and mappings, and on anonymous RSS: `16GiB` or `80%`",
        example: "16GiB",
        reader: Acts(|settings, value| {
            word(value).parse().map(|limit| settings.host_limit = Some(limit))
        }),
    },
    Variable {
        name: PINNED_LIMIT,
        help: "Cap on pinned host memory",
        example: "2GiB",
        reader: Acts(|settings, value| {
            word(value).parse().map(|limit| settings.pinned_limit = Some(limit))
        }),
    },
    Variable {
        name: "GPUMEM_ON_LIMIT",
        help: "What happens at a limit: `fail`, `warn` or `abort` [default: fail]",
        example: "warn",
        reader: Acts(|settings, value| {
            settings.on_limit = match word(value).as_str() {
                "fail" => OnLimit::Fail,
                "warn" => OnLimit::Warn,
                "abort" => OnLimit::Abort,
                _ => return Err("expected fail, warn or abort".into()),
            };
            Ok(())
        }),
    },
    Variable {
        name: "GPUMEM_GROUP",
        help: "Name of the processes that share the limits",
        example: "sweep",
        reader: Acts(|settings, value| {
            settings.group = Some(OsStr::from_bytes(value.as_bytes().trim_ascii()).into());
            Ok(())
        }),
    },
    Variable {
        name: "GPUMEM_POOL",
        help: "Serve the GPU from gpumem's pool: `off`, `on` or `all`",
        example: "on",
        reader: Reserved(|text| match text {
            "all" => Ok(true),
            _ => switch(text).map_err(|_| "expected on, off or all".into()),
        }),
    },
    Variable {
        name: "GPUMEM_POOL_HEADROOM",
        help: "Device bytes that the pool leaves to the driver",
        example: "256MiB",
        reader: Reserved(|text| size::parse(text).map(|_| true)),
    },
    Variable {
        name: "GPUMEM_TRIM",
        help: "Give freed heap pages back to the kernel",
        example: "on",
        reader: Acts(|settings, value| switch(&word(value)).map(|is_on| settings.trim = is_on)),
    },
];

impl Variable {
    /// The name of its `gpumem run` flag, without the dashes in front.
    pub fn flag(&self) -> String {
        self.name[PREFIX.len()..].to_ascii_lowercase().replace('_', "-")
    }

    /// Whether this version only checks the value.
    pub fn is_reserved(&self) -> bool {
        matches!(self.reader, Reserved(_))
    }

    pub(crate) fn apply(&self, settings: &mut Settings, value: &OsStr) -> Result<(), BadSetting> {
        let outcome = match self.reader {
            Acts(store) => store(settings, value),
            Reserved(check) => check(&word(value)).map(|asks| {
                if asks {
                    settings.warnings.push(format!("{} has no effect in this version", self.name));
                }
            }),
        };
        outcome.map_err(|cause| BadSetting {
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
