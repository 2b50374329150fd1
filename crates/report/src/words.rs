//! Figures and foreign text, made fit for a terminal.

use std::path::Path;

use gpumem_record::Space;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const ELLIPSIS: &str = "...";

pub use gpumem_record::size;

/// A whole number, such as `1,200`.
pub(crate) fn number(number: f64) -> String {
    let mut digits = format!("{:.0}", number.clamp(0.0, 1e18));
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// A whole number with its noun, such as `1,200 blocks`.
pub(crate) fn count(amount: f64, noun: &str) -> String {
    let digits = number(amount);
    let plural = match noun.chars().last() {
        _ if digits == "1" => "",
        Some('s') => "es",
        _ => "s",
    };
    format!("{digits} {noun}{plural}")
}

/// Rounds a forecast to two digits.
pub(crate) fn rough(amount: f64) -> f64 {
    let unit = 10f64.powf(amount.log10().floor() - 1.0).max(1.0);
    (amount / unit).round() * unit
}

pub fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3_600.0, "h"), (60.0, "min")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "s"));
    format!("{} {unit}", number(rough(seconds / length).max(1.0)))
}

pub fn space(space: Space) -> String {
    match space {
        Space::Device(device) => format!("GPU {device}"),
        Space::Managed(device) => format!("managed {device}"),
        Space::Pinned => "pinned".into(),
        Space::Host => "host".into(),
    }
}

pub(crate) fn limit_variable(space: Space) -> &'static str {
    match space {
        Space::Device(_) | Space::Managed(_) => "GPUMEM_DEVICE_LIMIT",
        Space::Pinned => "GPUMEM_PINNED_LIMIT",
        Space::Host => "GPUMEM_HOST_LIMIT",
    }
}

/// A space as it follows a quantity.
pub(crate) fn in_space(of: Space) -> String {
    match of {
        Space::Device(_) => format!("on {}", space(of)),
        Space::Managed(device) => format!("of managed memory on GPU {device}"),
        Space::Pinned => "of pinned memory".into(),
        Space::Host => "on the host".into(),
    }
}

/// Spells out control and direction characters, so that the program's text cannot steer a terminal.
pub fn inert(text: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut shown, c| {
        match c {
            '\t' => shown.push(' '),
            c if steers(c) => shown.extend(c.escape_default()),
            c => shown.push(c),
        }
        shown
    })
}

/// Cuts the end off text that is wider than `columns`.
pub(crate) fn fit(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let mut room = columns.saturating_sub(ELLIPSIS.len());
    let fits = |c: &char| {
        room.checked_sub(c.width().unwrap_or(0).max(1)).map(|left| room = left).is_some()
    };
    text.chars().take_while(fits).chain(ELLIPSIS.chars()).collect()
}

/// Breaks text into lines at its spaces, but not between a figure and its unit.
pub(crate) fn wrap(text: &str, columns: usize) -> Vec<String> {
    let (mut lines, words) = (Vec::<String>::new(), Vec::from_iter(text.split(' ')));
    let pieces = words.chunk_by(|_, next| next.get(1..3) == Some("iB"));
    for word in pieces.map(|piece| piece.join(" ")) {
        match lines.last_mut() {
            Some(line) if line.width() + word.width() < columns => *line += &format!(" {word}"),
            _ => lines.push(word),
        }
    }
    lines
}

/// Cuts the start off an op's name that is longer than `columns`.
pub(crate) fn fit_end(name: &str, columns: usize) -> String {
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    reversed(&fit(&reversed(name), columns))
}

/// Shortens an op's name to its end, or else to its layer and its last part.
pub(crate) fn fit_op(name: &str, layer: Option<&str>, columns: usize) -> String {
    let (end, last) = (fit_end(name, columns), name.rsplit('/').next().unwrap_or_default());
    match layer.filter(|layer| !end.contains(&format!("{layer}/"))) {
        Some(layer) => {
            let layer = fit(layer, columns * 2 / 3);
            format!("{layer}/{ELLIPSIS}/{}", fit(last, columns.saturating_sub(layer.width() + 5)))
        }
        None => end,
    }
}

/// A path as one word of a shell command.
pub(crate) fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A C++ name without its template and function arguments.
pub(crate) fn short_function(name: &str) -> String {
    if name.starts_with('<') {
        return name.into();
    }
    let name = name.replace("(anonymous namespace)::", "").replace("operator()", "operator\0");
    let mut depth = 0usize;
    let outside = name.chars().filter(|&c| {
        let before = depth;
        depth = match c {
            '<' | '(' => depth + 1,
            '>' | ')' => depth.saturating_sub(1),
            _ => depth,
        };
        before == 0 && depth == 0
    });
    outside.collect::<String>().trim_end_matches(" const").replace("operator\0", "operator()")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_naturally() {
        let sizes = [0.0, 999.0, 1000.0, 10_239.0, 1_258_291_200.0].map(size);
        assert_eq!(sizes, ["0 B", "999 B", "1.0 KiB", "10 KiB", "1.2 GiB"]);
        assert_eq!([0.0, 119.0, 7_777.0, 1e7].map(duration), ["1 s", "120 s", "2 h", "120 days"]);
        assert_eq!(count(1.2, "block"), "1 block");
        assert_eq!(count(999.0, "block"), "999 blocks");
        assert_eq!(count(1_234_567.0, "process"), "1,234,567 processes");
    }

    #[test]
    fn foreign_text_stays_text() {
        assert_eq!(inert("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
        assert_eq!(fit("訓練訓練訓練", 8), "訓練...");
        assert_eq!(shell_word(Path::new("my runs/it's")), r"'my runs/it'\''s'");
    }

    #[test]
    fn a_shortened_op_keeps_its_layer() {
        let name = "gradient_tape/model/attention/query/einsum/Einsum_1";
        assert_eq!(fit_op(name, Some("attention"), 30), "attention/.../Einsum_1");
        assert_eq!(fit_op(name, Some("query"), 30), "...ntion/query/einsum/Einsum_1");
    }

    #[test]
    fn cpp_names_lose_their_arguments() {
        assert_eq!(
            short_function("a::(anonymous namespace)::B<int, C<D>>::f(int) const"),
            "a::B::f"
        );
        assert_eq!(short_function("F::operator()(long)"), "F::operator()");
        assert_eq!(short_function("<module>"), "<module>");
    }
}
