//! Numbers as people read them.

/// `131,000`
pub(crate) fn count(number: impl TryInto<u64>) -> String {
    let digits = number.try_into().unwrap_or(u64::MAX).to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 thread`, `2 threads`, `2 processes`
pub(crate) fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("sh") || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

/// `512 MiB`, `2.3 GiB`
pub(crate) fn bytes(number: u64) -> String {
    let mut value = number as f64;
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
        if value < 1023.5 {
            break;
        }
        (value, unit) = (value / 1024.0, larger);
    }
    format!("{} {unit}", rounded(value))
}

/// `40 µs`, `1.5 s`, `6 h 12 min`
pub(crate) fn duration(nanoseconds: u64) -> String {
    let seconds = nanoseconds / 1_000_000_000;
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match nanoseconds {
        ..999_500 => format!("{} µs", rounded(nanoseconds as f64 / 1e3)),
        999_500..999_500_000 => format!("{} ms", rounded(nanoseconds as f64 / 1e6)),
        _ if seconds < 120 => format!("{} s", rounded(nanoseconds as f64 / 1e9)),
        _ if minutes < 60 => format!("{minutes} min {} s", seconds % 60),
        _ if hours < 48 => format!("{hours} h {} min", minutes % 60),
        _ => format!("{} days {} h", count(hours / 24), hours % 24),
    }
}

/// A time counted from the failure: `-9.8 s`, `-0.412 s`, ` 0`, `+40 µs`.
pub(crate) fn offset(nanoseconds: i64) -> String {
    let seconds = nanoseconds as f64 / 1e9;
    match nanoseconds.unsigned_abs() {
        0 => " 0".to_owned(),
        1..1000 => format!("{nanoseconds:+} ns"),
        1000..999_500 => format!("{:+.0} µs", seconds * 1e6),
        999_500..999_500_000 => format!("{seconds:+.3} s"),
        _ => format!("{seconds:+.1} s"),
    }
}

/// `cudaErrorIllegalAddress (700)`, `status 12345`
pub(crate) fn status(code: i32, name: Option<&str>) -> String {
    name.map_or_else(|| format!("status {code}"), |name| format!("{name} ({code})"))
}

/// One decimal where it tells something.
fn rounded(value: f64) -> String {
    let text = if value < 10.0 { format!("{value:.1}") } else { format!("{value:.0}") };
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}
