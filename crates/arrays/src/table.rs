//! Splits text into rows of fields, whatever separates them. It knows nothing of the buffer.

use std::borrow::Cow;
use std::ops::Range;

use crate::Problem;
use crate::headings::{self, Labels};
use crate::number::is_number;

const QUOTES: [char; 2] = ['"', '\''];

/// A line with something in it.
#[derive(Clone)]
pub(crate) struct Row<'a> {
    /// From 1.
    pub line: usize,
    pub text: &'a str,
    /// The white space after `text`.
    pub ending: &'a str,
    /// `None` is white space, which cannot enclose an empty cell.
    pub separator: Option<char>,
    /// Its fields, which leave out the empty cells at either end.
    fields: Range<usize>,
    /// The column of its first field, from 0.
    pub start: usize,
    /// The number of its cells, empty or not.
    pub cells: usize,
}

impl Row<'_> {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// The column after its last field.
    pub fn end(&self) -> usize {
        self.start + self.width()
    }
}

#[derive(Default)]
pub(crate) struct Table<'a> {
    fields: Vec<&'a str>,
    pub rows: Vec<Row<'a>>,
    /// The titles and headers before the first row.
    pub titles: Vec<Row<'a>>,
    /// Set if the first column labels the rows. The rows then leave it out.
    pub labels: Option<Labels>,
    /// The lines after the titles that have cells, all of them empty, such as `,,` or `""`.
    pub empty_rows: Vec<usize>,
    /// The lines between rows that have nothing at all.
    pub blank_lines: Vec<usize>,
}

impl<'a> Table<'a> {
    /// `text` comes from [`decode`].
    pub fn split(text: &'a str) -> Self {
        let mut table = Self::default();
        let has_tab_cells = is_tab_separated(text);
        let mut cells = Vec::new();
        for (line, whole) in (1..).zip(text.lines()) {
            let content = without_comment(whole);
            let text = content.trim_matches(|c: char| is_blank(c) || c == '[' || c == ']');
            let by_tabs = has_tab_cells && content.contains('\t');
            let separator =
                if by_tabs { Some('\t') } else { separator(text).or_else(|| table.comma_under_header(text)) };
            cells.clear();
            split_line(if by_tabs { content } else { text }, separator, &mut cells);
            // A spreadsheet pads every line to the width of the widest.
            let Some(start) = cells.iter().position(|cell| !cell.is_empty()) else {
                if by_tabs || !text.is_empty() {
                    table.empty_rows.push(line);
                } else if whole.trim_matches(is_blank).is_empty() {
                    table.blank_lines.push(line);
                }
                continue;
            };
            let last = cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(start);
            let first_field = table.fields.len();
            table.fields.extend(&cells[start..=last]);
            let fields = first_field..table.fields.len();
            let ending = &content[content.trim_end_matches(is_blank).len()..];
            table.rows.push(Row { line, text, ending, separator, fields, start, cells: cells.len() });
        }
        table.set_headings_apart();
        table
    }

    /// The comma, if the first row has as many cells between commas as `line`, whose only spaces are in a label.
    fn comma_under_header(&self, line: &str) -> Option<char> {
        let (label, values) = line.split_once(',')?;
        let is_label = !label.split(is_blank).all(is_number) && !values.contains(is_blank);
        let header = self.rows.first().filter(|row| is_label && row.cells == line.split(',').count());
        header?.separator.filter(|separator| *separator == ',')
    }

    fn set_headings_apart(&mut self) {
        let (titles, labels) = headings::find(self);
        self.titles = self.rows.drain(..titles).collect();
        if let Some(labels) = &labels {
            for row in self.rows.iter_mut().filter(|row| row.start < labels.values.start) {
                row.fields.start += 1;
                row.start += 1;
            }
        }
        self.labels = labels;
        let last_title = self.titles.last().map_or(0, |title| title.line);
        self.empty_rows.retain(|&line| line > last_title);
        let between_rows = self.lines_of_rows();
        self.blank_lines.retain(|line| between_rows.contains(line));
    }

    /// From the line of the first row to that of the last.
    pub fn lines_of_rows(&self) -> Range<usize> {
        self.rows.first().zip(self.rows.last()).map_or(0..0, |(first, last)| first.line..last.line + 1)
    }

    pub fn fields(&self, row: &Row) -> &[&'a str] {
        &self.fields[row.fields.clone()]
    }

    /// The fields of all rows, each with its line.
    pub fn values(&self) -> impl Iterator<Item = (usize, &'a str)> {
        self.rows.iter().flat_map(|row| self.fields(row).iter().map(|&field| (row.line, field)))
    }

    /// The first row that `separator` splits.
    pub fn separated_by(&self, separator: char) -> Option<&Row<'a>> {
        self.rows.iter().find(|row| row.separator == Some(separator) && (row.width() > 1 || separator != ','))
    }
}

/// The number of fields in `rows`.
pub(crate) fn count(rows: &[Row]) -> usize {
    rows.iter().map(Row::width).sum()
}

/// Whether each tab ends a cell, as in a spreadsheet's file. Otherwise tabs only align, and count as spaces.
fn is_tab_separated(text: &str) -> bool {
    let mut is_used = Vec::new();
    for line in text.lines().filter(|line| line.contains('\t')).map(without_comment) {
        if !line.contains('\t') {
            continue;
        }
        let cells = || line.split('\t').map(|cell| cell.trim_matches(is_blank));
        if is_used.is_empty() {
            is_used.resize(cells().count(), false);
        }
        let has_other_separator = |cell: &str| {
            cell.contains([';', '|', '[', ']'])
                || cell.starts_with(',')
                || cell.ends_with(',')
                || cell.contains(',') && !cell.contains(char::is_alphabetic) && !is_number(cell)
                || cell.split_once(is_blank).is_some_and(|(first, _)| is_number(first))
        };
        if cells().count() != is_used.len() || cells().any(has_other_separator) {
            return false;
        }
        is_used.iter_mut().zip(cells()).for_each(|(is_used, cell)| *is_used |= !cell.is_empty());
    }
    let used = || is_used.iter().skip_while(|is_used| !**is_used);
    used().nth(1) == Some(&true) && used().is_sorted_by(|left, right| left >= right)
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
