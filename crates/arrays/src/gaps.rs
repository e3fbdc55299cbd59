//! Tells a table's missing values from the empty cells that only pad it.
//!
//! A missing value is refused. If it were dropped, a header or an index could make up the count and become data.

use crate::headings::{counts_rows, may_have_numbered_header, stands_out_as_header};
use crate::table::{self, Row, Table};
use crate::{Layout, Problem};

pub(crate) const REMEDY: &str =
    "fill it in, with `nan` for a missing value (pandas: na_rep=\"nan\"; R: na=\"nan\")";

fn empty_cell(row: &Row, column: usize) -> Problem {
    Problem::at(row.line, format!("column {} is empty; {REMEDY}", column + 1))
}

/// Refuses an empty cell in a column that has values or that a header of labelled rows names.
///
/// Without labels two rows may end early: the first, which may give the size, and the last of a wrapped list.
pub(crate) fn check_cells(table: &Table) -> Result<(), Problem> {
    let Some(widest) = table.rows.iter().rev().max_by_key(|row| row.width()) else { return Ok(()) };
    let is_in_grid = |row: &&Row| {
        table.labels.is_some()
            || row.separator.is_some() && row.separator == widest.separator && row.cells == widest.cells
    };
    let used = table
        .rows
        .iter()
        .filter(is_in_grid)
        .fold(widest.start..widest.end(), |used, row| used.start.min(row.start)..used.end.max(row.end()));
    let columns = table.labels.as_ref().map_or(used, |labels| labels.values.clone());
    for (position, row) in table.rows.iter().enumerate() {
        let is_in_grid = is_in_grid(&row);
        let may_end_early = table.labels.is_none() && (position == 0 || position + 1 == table.rows.len());
        if is_in_grid && row.start > columns.start {
            return Err(empty_cell(row, columns.start));
        }
        if let Some(gap) = table.fields(row).iter().position(|field| field.is_empty()) {
            return Err(empty_cell(row, row.start + gap));
        }
        if is_in_grid && row.end() < columns.end && !may_end_early {
            return Err(empty_cell(row, row.end()));
        }
    }
    Ok(())
}

/// Refuses to read the first row as values if it may as well be a header, above a row of missing values.
pub(crate) fn check_first_row(table: &Table) -> Result<(), Problem> {
    if !may_have_numbered_header(table) {
        return Ok(());
    }
    let lines = table.lines_of_rows();
    let empty_rows: Vec<usize> =
        table.empty_rows.iter().copied().filter(|&line| line > lines.start).collect();
    let is_header_likely = stands_out_as_header(table);
    let missing = match (&empty_rows[..], &table.blank_lines[..]) {
        (&[only], _) => only,
        (&[first, ..], _) if is_header_likely => first,
        // A spreadsheet writes an empty cell of a single column as a blank line.
        ([], &[only]) if is_header_likely && table.rows[0].width() == 1 => only,
        _ => return Ok(()),
    };
    let doubt =
        format!("this row is empty, and line {} may be a header that numbers the columns", lines.start);
    Err(Problem::at(missing, format!("{doubt}; remove the row, or {REMEDY}")))
}

/// Refuses to read the first column of `rows` as values if it may as well be an index, beside missing values.
pub(crate) fn check_first_column(table: &Table, rows: &[Row], layout: &Layout) -> Result<(), Problem> {
    let [first, .., last] = rows else { return Ok(()) };
    if table.labels.is_some() || !counts_rows(table, rows) {
        return Ok(());
    }
    // An index beside a column of nothing but missing values leaves a separator at the end of every line.
    // pandas writes a tab there, and R a space after its quoted label.
    let is_label_alone = |row: &Row| {
        let is_quoted = row.text.starts_with('"') && !table.titles.is_empty();
        row.width() == 1 && (row.ending == "\t" || row.ending == " " && is_quoted)
    };
    if rows.iter().all(is_label_alone) {
        return Err(empty_cell(first, 1));
    }
    let header = table.titles.last().filter(|title| title.cells == first.cells && title.start == first.start);
    let is_from_zero = table.fields(first)[0] == "0";
    // Two tabs in every row may align the columns, or enclose a column of missing values.
    let is_one_cell_short = |row: &Row| row.text.split('\t').count() == row.width() + 1;
    if let Some(gap) = first.text.split('\t').position(str::is_empty)
        && is_from_zero
        && rows.iter().all(is_one_cell_short)
    {
        return Err(empty_cell(first, gap));
    }
    // One comma at the end of each line is common, so it counts as a cell only with another sign of an index.
    let end = header.map_or(if is_from_zero { first.cells } else { first.end() }, Row::end).max(first.end());
    let gap = [first, last].into_iter().find(|row| row.end() < end && row.cells >= end);
    match gap {
        Some(row) if layout.accepts(&[rows.len(), end - first.start - 1]) => Err(empty_cell(row, row.end())),
        _ => Ok(()),
    }
}

/// The empty cell that may be why the table does not fit.
pub(crate) fn explain_misfit(table: &Table, layout: &Layout) -> Option<String> {
    let (first, last) = table.rows.first().zip(table.rows.last())?;
    let header = if may_have_numbered_header(table) { first.width() } else { 0 };
    let is_short = table::count(&table.rows) - header < layout.count();
    let title =
        table.titles.last().filter(|title| is_short && title.cells == first.cells && table.labels.is_none());
    let start = title.map_or(0, |title| title.start);
    let end = table.rows.iter().chain(title).map(Row::end).max()?;
    let gap = [first, last].into_iter().filter(|row| row.separator.is_some()).find_map(|row| {
        let before = (title.is_some() && row.start > start).then_some(start);
        Some((row.line, before.or((row.end() < end && row.cells >= end).then_some(row.end()))?))
    });
    if let Some((line, column)) = gap {
        return Some(format!("column {} of line {line} is empty: {REMEDY}", column + 1));
    }
    let line = table.empty_rows.first().or(table.blank_lines.first().filter(|_| first.width() == 1))?;
    is_short.then(|| format!("line {line} is empty: {REMEDY}"))
}

/// The note on empty rows between the others, which may have been meant as values.
pub(crate) fn note(table: &Table) -> Option<String> {
    let lines = table.lines_of_rows();
    let mut inner = table.empty_rows.iter().filter(|line| lines.contains(line));
    let first = inner.next()?;
    Some(match inner.count() {
        0 => format!("skipped line {first}, whose cells are all empty"),
        more => format!("skipped line {first} and {more} more, whose cells are all empty"),
    })
}
