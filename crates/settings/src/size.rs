//! Sizes as people type them. Every unit is binary, as in nvidia-smi and Docker.

/// Reads `8G`, `8 GB`, `1.5gib`, `8Gi` or a plain count of bytes.
pub(crate) fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = decimal(digits)?;
    let bare = unit.strip_suffix('b').unwrap_or(unit);
    let shift = match bare {
        "" => 0,
        "k" | "ki" => 10,
        "m" | "mi" => 20,
        "g" | "gi" => 30,
        "t" | "ti" => 40,
        _ => return Err(format!("unknown unit {unit:?}")),
    };
    if shift == 0 && number.fract() != 0.0 {
        return Err("a fraction needs a unit".into());
    }
    let bytes = (number * (1u64 << shift) as f64).ceil();
    if bytes >= 2f64.powi(62) {
        return Err("too large".into());
    }
    Ok(bytes as u64)
}

/// Reads digits with at most one decimal point.
pub(crate) fn decimal(text: &str) -> Result<f64, String> {
    let text = text.trim();
    if text.starts_with('-') {
        return Err("it cannot be negative".into());
    }
    if text.contains(',') {
        return Err("write decimals with a point, and no thousands separator".into());
    }
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|_| plain).ok_or_else(|| "not a size".into())
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn spellings() {
        for text in ["8G", "8 GB", "8gib", "8Gi", "8192M", " 8.0 GiB\r", "8\u{a0}GB", "8589934592"]
        {
            assert_eq!(parse(text), Ok(8 << 30), "{text}");
        }
        assert_eq!(parse("1.5GiB"), Ok(3 << 29));
        assert_eq!(parse("512B"), Ok(512));
        assert_eq!(parse("0"), Ok(0));
    }

    #[test]
    fn near_misses_name_their_cause() {
        for (text, cause) in [
            ("8,5G", "point"),
            ("-1", "negative"),
            ("8 gigs", "unknown unit"),
            ("1e9", "unknown unit"),
            ("1.5", "needs a unit"),
            ("G", "not a size"),
            ("1.2.3G", "not a size"),
            ("99999999T", "too large"),
        ] {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
