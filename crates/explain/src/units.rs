//! Numbers as a report writes them.

pub fn time(microseconds: f64) -> String {
    let (value, unit) = match microseconds {
        ..999.5 => (microseconds, "µs"),
        ..999_500.0 => (microseconds / 1e3, "ms"),
        _ => (microseconds / 1e6, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

pub fn bytes(count: f64) -> String {
    let power = (count.max(1.0).log2() as usize / 10).min(3);
    let value = format!("{:.1}", count / (1 << (10 * power)) as f64);
    format!("{} {}", value.trim_end_matches(".0"), ["B", "KiB", "MiB", "GiB"][power])
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share.clamp(0.0, 1.0))
}

/// `1 kernel`, `2 kernels`.
pub fn count(number: usize, thing: &str) -> String {
    let ending = match () {
        () if number == 1 => "",
        () if thing.ends_with(['s', 'h']) && !thing.ends_with("ph") => "es",
        () => "s",
    };
    format!("{number} {thing}{ending}")
}

/// Seconds to the nanosecond, so that JSON shows no rounding noise.
pub fn seconds(microseconds: f64) -> f64 {
    (microseconds * 1e3).round() / 1e9
}

pub fn hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
