//! Which packages a program's command line and main script name.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::FRAMEWORKS;

const MAX_SCRIPT_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Default)]
pub struct Launch {
    imports: BTreeSet<String>,
    /// The program is `python -m` or a console script, and so is what it names.
    is_entry_point: bool,
}

impl Launch {
    /// Call this before `main`: closing the script later would drop the program's locks on it.
    pub fn of_command(arguments: &[OsString]) -> Self {
        let mut words = arguments.iter().skip(1);
        while let Some(word) = words.next() {
            match word.as_encoded_bytes() {
                b"-X" | b"-W" => drop(words.next()),
                [b'-', .., last @ (b'm' | b'c')] => {
                    let text = words.next().map(|own| own.to_string_lossy()).unwrap_or_default();
                    return match last {
                        b'm' => Self::of_script(&format!("import {text}"), true),
                        _ => Self::of_script(&text, false),
                    };
                }
                [b'-', ..] => {}
                _ => return Self::of_file(word.as_ref()).unwrap_or_default(),
            }
        }
        Self::default()
    }

    fn of_file(script: &Path) -> Option<Self> {
        // A pipe can be read only once.
        fs::metadata(script).ok().filter(fs::Metadata::is_file)?;
        let mut bytes = Vec::new();
        File::open(script).ok()?.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let is_console_script = script.parent()?.ends_with("bin") && text.contains("sys.exit(");
        Some(Self::of_script(&text, is_console_script && script.extension().is_none()))
    }

    pub(crate) fn of_script(text: &str, is_entry_point: bool) -> Self {
        let named = text.split(['\n', ';']).filter_map(|statement| {
            match statement.trim_start_matches('\u{feff}').trim().split_once(' ')? {
                ("import", names) => Some(names),
                ("from", rest) => Some(rest.split_once(" import")?.0),
                _ => None,
            }
        });
        let names = named.flat_map(|names| names.split(','));
        let tops = names.filter_map(|name| name.trim().split(['.', ' ']).next());
        Self { imports: tops.map(Into::into).collect(), is_entry_point }
    }

    pub(crate) fn names(&self, package: &str) -> bool {
        self.imports.contains(package)
    }

    pub(crate) fn is_of(&self, package: &str) -> bool {
        self.is_entry_point && self.names(package)
    }

    pub(crate) fn names_a_framework(&self) -> bool {
        FRAMEWORKS.iter().any(|name| self.names(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(command: &[&str]) -> Launch {
        Launch::of_command(&Vec::from_iter(command.iter().map(OsString::from)))
    }

    #[test]
    fn modules_and_console_scripts_are_entry_points() {
        assert!(launch(&["python", "-X", "dev", "-um", "lab.train", "-m", "x"]).is_of("lab"));
        let inline = launch(&["python", "-c", "import os; from lab import go"]);
        assert!(inline.names("lab") && !inline.is_of("lab"));

        let root = tempfile::tempdir().unwrap();
        let script = root.path().join("bin/train");
        fs::create_dir(root.path().join("bin")).unwrap();
        fs::write(&script, "import sys\r\nfrom lab.cli import main\r\nsys.exit(main())").unwrap();
        assert!(launch(&["python", script.to_str().unwrap()]).is_of("lab"));
    }
}
