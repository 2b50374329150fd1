//! The file that `GPUMEM_SUPPRESS` names: a pattern on each line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::variables::{SUPPRESS, SUPPRESS_EXAMPLE};
use crate::{BadSetting, Settings};

const MAX_FILE_BYTES: u64 = 256 << 10;

impl Settings {
    /// The patterns in the file, if one is named.
    pub fn read_suppressions(&self) -> Result<Vec<String>, BadSetting> {
        let Some(path) = &self.suppress else { return Ok(Vec::new()) };
        read(path).and_then(|bytes| parse(&bytes)).map_err(|cause| BadSetting {
            name: SUPPRESS,
            value: path.into(),
            cause,
            example: SUPPRESS_EXAMPLE,
        })
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the file: {error}"))?;
    let fits = bytes.len() as u64 <= MAX_FILE_BYTES;
    fits.then_some(bytes).ok_or_else(|| format!("the file is over {} KiB", MAX_FILE_BYTES >> 10))
}

fn parse(bytes: &[u8]) -> Result<Vec<String>, String> {
    if bytes.contains(&0) {
        return Err("the file is not UTF-8 text".into());
    }
    // Paths in reports lose undecodable bytes in the same way, so they still match.
    let text = String::from_utf8_lossy(bytes);
    let lines = text.split(['\n', '\r']).filter_map(|line| {
        let line = line.trim_start_matches('\u{feff}').trim();
        let comment = line
            .match_indices('#')
            .map(|(at, _)| at)
            .find(|&at| at == 0 || line[..at].ends_with(char::is_whitespace));
        let line = line[..comment.unwrap_or(line.len())].trim_end();
        let unquoted = |quote| line.strip_prefix(quote)?.strip_suffix(quote);
        let line = ['"', '\''].into_iter().find_map(unquoted).unwrap_or(line);
        // LeakSanitizer's files have this prefix.
        let pattern = line.strip_prefix("leak:").unwrap_or(line).trim_start();
        (!pattern.is_empty()).then(|| pattern.strip_prefix("./").unwrap_or(pattern).into())
    });
    Ok(lines.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_as_people_type_them() {
        let text =
            "\u{feff}train.py:41\r\n\n# known\n  ./data/*.py\t# ours\rleak:a#b\n\"my file.py\"";
        assert_eq!(
            parse(text.as_bytes()).unwrap(),
            ["train.py:41", "data/*.py", "a#b", "my file.py"]
        );
        assert!(parse(b"\xff\xfea\0").unwrap_err().contains("UTF-8"));
    }
}
