//! Tells a table's titles, header and row labels from its values, by how they are written.

use std::ops::Range;

use graphlaunch_ir::ScalarType;

use crate::number::{self, is_number};
use crate::table::{Row, Table};

/// A first column that labels the rows.
pub(crate) struct Labels {
    /// The columns that the header names, which every row must fill.
    pub values: Range<usize>,
}

/// How many of the table's first rows are titles and headers, and whether the others start with labels.
pub(crate) fn find(table: &Table) -> (usize, Option<Labels>) {
    let rows = &table.rows[..];
    let titles = rows.iter().take_while(|row| is_title(table.fields(row))).count();
    // A row with a word for its label passes for a title, so the header is the last line that has other words.
    let has_words = |row: &Row| table.fields(row)[1..].iter().any(|field| is_word(field));
    let last_words = rows[..titles].iter().rposition(has_words).unwrap_or(0);
    (last_words..=titles)
        .find_map(|header| {
            let labels = labels_under(table, rows.get(header)?, &rows[header + 1..])?;
            Some((header + 1, Some(labels)))
        })
        .unwrap_or((titles, None))
}

/// The labels of `rows`, if `header` shows that they have some.
fn labels_under(table: &Table, header: &Row, rows: &[Row]) -> Option<Labels> {
    let first = rows.first()?;
    let names = table.fields(header);
    let is_name = |row: &Row| Some(table.fields(row)[0]).is_some_and(|it| !is_amount(it) && !is_missing(it));
    let are_names = || rows.iter().all(is_name);
    let look_like_labels = || are_names() || rows.len() > 1 && counts_rows(table, rows);
    let has_values = || rows.iter().any(|row| row.width() > 1);

    // pandas and R's `write.csv` leave the header's first cell empty.
    let has_empty_corner = header.start == first.start + 1 && header.cells == first.cells;
    // R's `write.table` leaves that cell out, and quotes the labels but not the numbers.
    let quotes_label =
        |row: &Row| row.text.starts_with('"') && (row.width() == 1 || !row.text.ends_with('"'));
    let lacks_corner = header.text.starts_with('"') && header.text.ends_with('"') && is_title(names);
    let values = if has_empty_corner {
        let is_header = is_title(names) || counts_columns(names);
        (is_header && has_values() || look_like_labels()).then(|| header.start..header.end())?
    } else if header.start == first.start
        && is_word(names[0])
        && are_names()
        && header.width() == first.width()
    {
        // A header that is itself a label and numbers may be the first row, unless it numbers the columns.
        let is_header = names[1..].iter().any(|name| is_word(name)) || counts_columns(&names[1..]);
        (is_header && has_values()).then(|| header.start + 1..header.end())?
    } else if lacks_corner
        && rows.iter().all(quotes_label)
        && has_values()
        && (look_like_labels() || first.width() == names.len() + 1)
    {
        1..names.len() + 1
    } else {
        return None;
    };
    rows.iter().all(|row| row.end() <= values.end).then_some(Labels { values })
}

/// Whether a line is mostly words. One of numbers with a mistake or a gap in it is not, so that it is reported.
fn is_title(fields: &[&str]) -> bool {
    let words = fields.iter().filter(|field| is_word(field)).count();
    words >= fields.iter().filter(|field| is_number(field)).count().max(1) || is_word(fields[0])
}

/// Whether `field` is a number, perhaps as a spreadsheet shows a percentage or money.
fn is_amount(field: &str) -> bool {
    is_number(field.trim_matches(['%', '$', '€', '£', '¥', ' ']))
}

pub(crate) fn is_missing(field: &str) -> bool {
    field.starts_with('#')
        || ["na", "n/a", "null", "none"].iter().any(|mark| field.eq_ignore_ascii_case(mark))
}

fn is_word(field: &str) -> bool {
    let starts_as_number =
        field.trim_start_matches(['+', '-', '.']).starts_with(|c: char| c.is_ascii_digit());
    let has_letters = field.chars().any(|c| c.is_alphabetic() || "-=*_".contains(c));
    has_letters && (!starts_as_number || field.contains(' ')) && !is_number(field) && !is_missing(field)
}

/// Whether `fields` are 0, 1, 2, ..., which is how pandas heads columns that have no names.
pub(crate) fn counts_columns(fields: &[&str]) -> bool {
    !fields.is_empty() && fields.iter().zip(0usize..).all(|(field, due)| field.parse() == Ok(due))
}

/// Whether the first column is 0, 1, 2, ... or 1, 2, 3, ...
pub(crate) fn counts_rows(table: &Table, rows: &[Row]) -> bool {
    let index = |row: &Row| number::parse(table.fields(row)[0], ScalarType::U64).ok();
    index(&rows[0])
        .is_some_and(|base| base <= 1 && rows.iter().zip(base..).all(|(row, due)| index(row) == Some(due)))
}

/// Whether the first row counts the columns, and is the only one that is written as integers.
pub(crate) fn stands_out_as_header(table: &Table) -> bool {
    let [first, rest @ ..] = &table.rows[..] else { return false };
    let has_no_integer = |row: &Row| table.fields(row).iter().all(|field| field.parse::<i128>().is_err());
    may_have_numbered_header(table)
        && !rest.is_empty()
        && first.width() == rest[0].width()
        && rest.iter().all(has_no_integer)
}

/// Whether the first row counts the columns, and so may be either a header or values.
pub(crate) fn may_have_numbered_header(table: &Table) -> bool {
    table.labels.is_none() && table.rows.first().is_some_and(|first| counts_columns(table.fields(first)))
}
