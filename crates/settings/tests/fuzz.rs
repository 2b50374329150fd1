//! Seeded nonsense in every variable. `FUZZ_ROUNDS` sets the number of rounds.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gpumem_settings::{Settings, VARIABLES};

const PIECES: &str = "0|1|9|18446744073709551616|.|,|=|%|-|+|e|E308| |\t|\n|G|iB|k|T|nan|inf|on|all|none|host|[|{|}|]|\x1b|é|İ|０";

#[test]
fn any_value_is_read_or_refused_in_one_line_that_names_it() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(400, |rounds| rounds.parse().unwrap());
    let pieces: Vec<_> = PIECES.split('|').map(str::as_bytes).chain([&b"\xff"[..]]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for variable in VARIABLES.iter().cycle().take(200 * rounds) {
        let mut noise = |start: &str| {
            let mut text = start.as_bytes()[..random.usize(..=start.len())].to_vec();
            (0..random.u32(..5)).for_each(|_| text.extend(pieces[random.usize(..pieces.len())]));
            text
        };
        let (value, name) = (noise(variable.example), noise(variable.name));
        let read =
            |name: &[u8]| Settings::read([(OsStr::from_bytes(name), OsStr::from_bytes(&value))]);
        if let Err(error) = read(variable.name.as_bytes()) {
            assert!(
                error.to_string().starts_with(variable.name)
                    && !error.to_string().contains(char::is_control),
                "{error}"
            );
        }
        let warnings = read(&name).map(|settings| settings.warnings).unwrap_or_default();
        assert!(!warnings.concat().contains(char::is_control), "{warnings:?}");
    }
}
