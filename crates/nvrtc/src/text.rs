//! Source bytes as editors save them.

/// The text of a source file: UTF-8 or UTF-16, with or without a byte-order mark, else Latin-1. Lines end in `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=255, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, 0, _, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let mut text = String::with_capacity(bytes.len());
            for chunk in bytes.utf8_chunks() {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().copied().map(char::from));
            }
            text
        }
    };
    normalize(&text)
}

/// Drops a byte-order mark and makes every line end in `\n`.
pub(crate) fn normalize(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}

/// `text`, with its lines numbered from 1 under `name`.
pub(crate) fn labelled(name: &str, text: &str) -> String {
    // The blank line ends a last line that has a trailing backslash.
    format!("#line 1 \"{}\"\n{text}\n\n", label(name))
}

/// `name` as the compiler will print it: without what a C string or a PTX `.file` cannot hold.
pub(crate) fn label(name: &str) -> String {
    let label = name.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_");
    if label.is_empty() { "source.cu".into() } else { label }
}

/// Whether `c` can be part of an identifier.
pub(crate) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}
