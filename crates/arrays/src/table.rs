//! Splits text into rows of fields, whatever separates them. It knows nothing of the buffer.

use std::borrow::Cow;
use std::ops::Range;

use crate::Problem;
use crate::number::is_number;

const QUOTES: [char; 2] = ['"', '\''];

pub(crate) struct Row {
    /// From 1.
    pub line: usize,
    /// Its part of [`Table::fields`].
    pub fields: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Table<'a> {
    pub fields: Vec<&'a str>,
    pub rows: Vec<Row>,
    /// The lines of words before the first row.
    pub titles: Vec<(usize, &'a str)>,
    /// The first row that commas split.
    pub comma_separated: Option<(usize, &'a str)>,
    pub semicolon_separated: bool,
}

impl<'a> Table<'a> {
    /// `text` comes from [`decode`].
    pub fn split(text: &'a str) -> Result<Self, Problem> {
        let mut table = Self::default();
        let mut fields = Vec::new();
        for (line, content) in (1..).zip(text.split('\n')) {
            let content =
                without_comment(content).trim_matches(|c: char| is_blank(c) || c == '[' || c == ']');
            let separator = separator(content);
            fields.clear();
            split_line(content, separator, &mut fields);
            // A spreadsheet pads every line to the width of the widest.
            let Some(first) = fields.iter().position(|field| !field.is_empty()) else { continue };
            let last = fields.iter().rposition(|field| !field.is_empty()).unwrap_or(first);
            let fields = &fields[first..=last];

            if table.rows.is_empty() && is_title(fields) {
                table.titles.push((line, content));
                continue;
            }
            if let Some(gap) = fields.iter().position(|field| field.is_empty()) {
                return Err(Problem::at(line, format!("column {} is empty; fill it in", first + gap + 1)));
            }
            if separator == Some(',') && fields.len() > 1 {
                table.comma_separated.get_or_insert((line, content));
            }
            table.semicolon_separated |= separator == Some(';');
            table.rows.push(Row { line, fields: table.fields.len()..table.fields.len() + fields.len() });
            table.fields.extend(fields);
        }
        Ok(table)
    }

    pub fn fields(&self, row: &Row) -> &[&'a str] {
        &self.fields[row.fields.clone()]
    }
}

fn is_blank(c: char) -> bool {
    // Invisible leftovers: a byte-order mark in joined files, a zero-width space, and DOS's end-of-file mark.
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

fn without_comment(line: &str) -> &str {
    let bytes = line.as_bytes();
    let starts_comment = |at: usize| match bytes[at] {
        // `#N/A` and its like are a spreadsheet's failed cells, and `1.#INF` is an old C library's.
        b'#' => {
            !["#N/A", "#DIV/", "#VALUE!", "#NUM!", "#REF!", "#NAME?"]
                .iter()
                .any(|cell| line[at..].starts_with(cell))
                && (at == 0 || bytes[at - 1] != b'.')
        }
        b'/' => bytes.get(at + 1) == Some(&b'/'),
        b'!' => at == 0 || bytes[at - 1].is_ascii_whitespace(),
        // After a number it would be a percentage.
        b'%' => bytes[..at].iter().rev().all(u8::is_ascii_whitespace),
        _ => false,
    };
    &line[..(0..bytes.len()).find(|&at| starts_comment(at)).unwrap_or(bytes.len())]
}

/// What separates the fields of `line`. `None` is white space.
fn separator(line: &str) -> Option<char> {
    if line.contains(';') {
        return Some(';');
    }
    if !line.contains(',') {
        return line.contains('|').then_some('|');
    }
    // In `1,5 2,5` the white space separates, so the commas do not.
    let mut words = line.split(is_blank).filter(|word| !word.is_empty());
    let spaced =
        words.clone().nth(1).is_some() && words.all(|word| !word.starts_with(',') && !word.ends_with(','));
    (!spaced).then_some(',')
}

fn split_line<'a>(line: &'a str, separator: Option<char>, fields: &mut Vec<&'a str>) {
    let unquoted = |field: &'a str| field.trim_matches(|c| is_blank(c) || QUOTES.contains(&c));
    let Some(separator) = separator else {
        return fields.extend(line.split(is_blank).map(unquoted).filter(|field| !field.is_empty()));
    };
    let (mut start, mut quoted) = (0, false);
    for (at, c) in line.char_indices() {
        quoted ^= c == '"';
        if c == separator && !quoted {
            fields.push(unquoted(&line[start..at]));
            start = at + 1;
        }
    }
    fields.push(unquoted(&line[start..]).trim_end_matches(']'));
}

/// Whether a line is mostly words. One of numbers with a mistake or a gap in it is not, so that it is reported.
fn is_title(fields: &[&str]) -> bool {
    let is_missing = |field: &str| {
        field.starts_with('#')
            || ["na", "n/a", "null", "none"].iter().any(|mark| field.eq_ignore_ascii_case(mark))
    };
    let is_word = |field: &str| {
        let starts_as_number =
            field.trim_start_matches(['+', '-', '.']).starts_with(|c: char| c.is_ascii_digit());
        let has_letters = field.chars().any(|c| c.is_alphabetic() || "-=*_".contains(c));
        has_letters && (!starts_as_number || field.contains(' ')) && !is_number(field) && !is_missing(field)
    };
    let words = fields.iter().filter(|field| is_word(field)).count();
    words >= fields.iter().filter(|field| is_number(field)).count().max(1) || is_word(fields[0])
}

/// The text of a file in UTF-8, UTF-16 or any encoding that agrees with ASCII, with every line ending in `\n`.
pub(crate) fn decode(content: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = content.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units))
    };
    let text = match content {
        [b'P', b'K', 3, 4, ..] => {
            return Err(Problem::new(
                "it is a zip file, such as .npz or .xlsx; save the one array as .npy or CSV",
            ));
        }
        [0x1f, 0x8b, ..] => return Err(Problem::new("it is compressed; unpack it with gunzip")),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, _, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, _, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(content),
    };
    if text.contains('\0') {
        return Err(Problem::new("it is binary but not .npy; save it with numpy.save, or as text"));
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text })
}
