//! Numbers and tables for people to read.

/// A time with three or four digits and a unit.
pub fn time(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = if value < 10.0 { 3 } else { 1 + usize::from(value < 100.0) };
    format!("{value:.decimals$} {unit}")
}

/// A number with about six digits.
pub fn real(value: f64) -> String {
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if value == 0.0 || (1e-4..1e9).contains(&value.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// `3 launches`, or `1 launch`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// A table whose first `left` columns are aligned left. A column with no cells is left out.
pub fn table(headings: &[&str], left: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = vec![headings.iter().map(ToString::to_string).collect()];
    lines.extend(rows);
    let mut text = vec![String::new(); lines.len()];
    for column in (0..headings.len()).filter(|column| lines[1..].iter().any(|row| !row[*column].is_empty())) {
        let width = lines.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for (line, cell) in text.iter_mut().zip(lines.iter().map(|row| &row[column])) {
            *line += &if column < left { format!("{cell:<width$}  ") } else { format!("{cell:>width$}  ") };
        }
    }
    text.iter().filter(|line| !line.is_empty()).map(|line| format!("{}\n", line.trim_end())).collect()
}
