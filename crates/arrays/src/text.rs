//! Arrays as text: which fields of a table are the buffer's values.

use std::io::{self, Write};

use graphlaunch_ir::ScalarType;

use crate::headings::{self, counts_rows};
use crate::number::{self, Fault};
use crate::table::{self, Row, Table};
use crate::value::bits_of;
use crate::{Layout, Loaded, Problem, gaps};

/// The elements, in the file's order.
pub(crate) fn parse(content: &[u8], layout: &Layout) -> Result<Loaded, Problem> {
    let text = table::decode(content)?;
    let table = Table::split(&text);
    gaps::check_cells(&table)?;
    let mut notes = Vec::new();
    if let Some(&Row { line, text: title, .. }) = table.titles.first() {
        let more = if table.titles.len() > 1 {
            format!(" and {} more", table.titles.len() - 1)
        } else {
            String::new()
        };
        notes.push(format!("skipped line {line} ({}){more} as a heading", excerpt(title)));
    }
    if table.labels.is_some() {
        notes.push("skipped the first column, which labels the rows".into());
    }
    notes.extend(gaps::note(&table));
    check_points(&table, layout.ty, &mut notes)?;
    let chosen = check_commas(&table, &mut notes).and_then(|()| choose(&table, layout, &mut notes));
    let (rows, skipped_columns) = match chosen {
        Ok(chosen) => chosen,
        // A stray word explains a wrong count better than the count does.
        Err(problem) => return Err(first_non_number(&table, layout.ty).unwrap_or(problem)),
    };

    let mut bytes = Vec::with_capacity(layout.count() * layout.ty.size());
    for row in rows {
        for field in &table.fields(row)[skipped_columns..] {
            let bits =
                number::parse(field, layout.ty).map_err(|fault| bad_number(row, field, fault, layout.ty))?;
            bytes.extend_from_slice(&bits.to_le_bytes()[..layout.ty.size()]);
        }
    }
    Ok(Loaded { bytes, notes })
}

/// Allows commas inside numbers only if they can be nothing but decimal commas.
fn check_commas(table: &Table, notes: &mut Vec<String>) -> Result<(), Problem> {
    let fields = || table.values();
    let Some((line, example)) = fields().find(|(_, field)| field.contains(',')) else { return Ok(()) };
    let doubt = if let Some((other, _)) = fields().find(|(_, field)| field.contains('.')) {
        format!("line {other} has a decimal point")
    } else if let Some(Row { line: other, .. }) =
        table.separated_by(',').filter(|row| !row.text.contains('"'))
    {
        format!("commas separate the values of line {other}")
    } else if fields().all(|(_, field)| may_group_thousands(field, ',')) {
        "every comma here could also separate thousands".into()
    } else {
        notes.push("its commas were read as decimal points".into());
        return Ok(());
    };
    Err(Problem::at(
        line,
        format!("the comma in {} is ambiguous, since {doubt}; {PLAIN_NUMBERS}", excerpt(example)),
    ))
}

/// Objects if every point may separate thousands, as in `12.000`, and something suggests that it does.
fn check_points(table: &Table, ty: ScalarType, notes: &mut Vec<String>) -> Result<(), Problem> {
    if !table.values().all(|(_, field)| !field.contains(',') && may_group_thousands(field, '.')) {
        return Ok(());
    }
    let Some((line, example)) = table.values().find(|(_, field)| field.contains('.')) else { return Ok(()) };
    if !ty.is_float() {
        let cause = "may be a decimal point or separate thousands; save whole numbers without one";
        return Err(Problem::at(line, format!("the point in {} {cause}", excerpt(example))));
    }
    if table.separated_by(';').is_some() {
        notes
            .push(format!("the point in {} was read as a decimal point, not as thousands", excerpt(example)));
    }
    Ok(())
}

/// Whether `field` lacks `mark`, or has it just where a thousands separator would be.
fn may_group_thousands(field: &str, mark: char) -> bool {
    field.trim_start_matches(['+', '-', '\u{2212}']).split_once(mark).is_none_or(|(before, after)| {
        let three_digits = after.len() == 3 && after.bytes().all(|byte| byte.is_ascii_digit());
        (1..=3).contains(&before.len()) && !before.starts_with('0') && three_digits
    })
}

const PLAIN_NUMBERS: &str = "save the numbers with decimal points and no thousands separators";

/// The rows that hold the values, and how many columns of each come before them.
fn choose<'t, 'a>(
    table: &'t Table<'a>,
    layout: &Layout,
    notes: &mut Vec<String>,
) -> Result<(&'t [Row<'a>], usize), Problem> {
    let mut rows = &table.rows[..];
    if table::count(rows) > layout.count()
        && has_numeric_heading(table, layout)
        && fit(table, &rows[1..], layout).is_ok()
    {
        notes.push(format!("skipped line {} as a heading", rows[0].line));
        rows = &rows[1..];
    }
    let skipped_columns = fit(table, rows, layout).map_err(|problem| with_hint(problem, table, layout))?;
    if rows.len() == table.rows.len() {
        gaps::check_first_row(table)?;
        if headings::stands_out_as_header(table) && table.titles.is_empty() {
            // Real data may well start with 0, or with 0 and 1.
            if rows[0].width() > 2 {
                let cause = "this line looks like a header that numbers the columns, and without it the file is a row short; if it holds values, write them as 0.0, 1.0 and so on";
                return Err(Problem::at(rows[0].line, cause));
            }
            notes.push(format!("read line {} as values, though it may number the columns", rows[0].line));
        }
    }
    if skipped_columns == 0 {
        gaps::check_first_column(table, rows, layout)?;
        if rows.len() > 2 && rows[0].width() > 1 && table.labels.is_none() && counts_rows(table, rows) {
            notes.push("read the first column as values, though it may number the rows".into());
        }
    }
    // Index-and-value lines are a format of their own, and need no remark.
    if skipped_columns > 0 && rows[0].width() > 2 {
        notes.push("skipped the first column, which numbers the rows".into());
    }
    Ok((rows, skipped_columns))
}

/// Adds what may explain a wrong count.
fn with_hint(mut problem: Problem, table: &Table, layout: &Layout) -> Problem {
    let count = table::count(&table.rows);
    if let Some(gap) = gaps::explain_misfit(table, layout) {
        problem.cause += &format!("; {gap}");
    } else if table.titles.last().is_some_and(|title| table.fields(title).iter().all(|field| is_truth(field)))
    {
        problem.cause += "; write true and false as 1 and 0 (pandas: astype(int))";
    } else if let Some(title) = table.titles.last().filter(|_| count < layout.count()) {
        problem.cause += &format!("; line {} ({}) was skipped as a heading", title.line, excerpt(title.text));
        if table.labels.is_some() {
            problem.cause += ", and the first column as the rows' labels";
        }
    } else if count == layout.count() + 1
        && count == table.rows.len()
        && headings::may_have_numbered_header(table)
    {
        problem.cause += "; if the first 0 is a header, remove it or give the column a name";
    } else if count > layout.count()
        && !table.titles.is_empty()
        && layout.file_shape().first() == Some(&table.rows.len())
    {
        problem.cause +=
            "; if its first columns label the rows, leave them out (pandas: index=False; R: row.names=FALSE)";
    }
    problem
}

fn is_truth(field: &str) -> bool {
    field.eq_ignore_ascii_case("true") || field.eq_ignore_ascii_case("false")
}

/// Whether the first row gives the array's size, or numbers the columns as pandas does.
fn has_numeric_heading(table: &Table, layout: &Layout) -> bool {
    let ([first, second, ..], None) = (&table.rows[..], &table.labels) else { return false };
    let fields = table.fields(first);
    let Ok(numbers) = fields.iter().map(|field| field.parse()).collect::<Result<Vec<usize>, _>>() else {
        return false;
    };
    let (width, next_width) = (first.width(), second.width());
    let is_size = numbers == layout.file_shape() || numbers == [layout.count()];
    // A lone 0 above other integers is as likely to be a value.
    let heads_columns = next_width == width + 1
        || next_width == width && (width > 1 || headings::stands_out_as_header(table));
    is_size && width != next_width || headings::counts_columns(fields) && heads_columns
}

/// Checks that `rows` have the buffer's shape, and says how many index columns they have besides: 0 or 1.
fn fit(table: &Table, rows: &[Row], layout: &Layout) -> Result<usize, Problem> {
    let Some((last, full_rows)) = rows.split_last() else {
        let empty = Problem::new(format!("it has no values, which does not match {}", layout.wanted()));
        return if layout.count() == 0 { Ok(0) } else { Err(empty) };
    };
    let (height, width) = (rows.len(), rows[0].width());
    let count = table::count(rows);
    let indexed = width > 1 && table.labels.is_none() && counts_rows(table, rows);
    let comma_doubt = decimal_comma_doubt(table, rows, layout);

    if let Some(odd) = rows.iter().find(|row| row.width() != width) {
        // Fortran and C programs wrap a long list at some width, which leaves a short last line.
        let wrapped = full_rows.iter().all(|row| row.width() == width) && last.width() < width;
        if wrapped && count == layout.count() && !(indexed && width == 2) {
            return Ok(0);
        }
        let (found, first) = (odd.width(), rows[0].line);
        let cause = format!("this line has {found} values, but line {first} has {width}");
        let total = format!("; there are {count} in all, for {}", layout.wanted());
        return Err(comma_doubt.unwrap_or(Problem::at(odd.line, cause + &total)));
    }
    if let Some(doubt) = comma_doubt {
        return Err(doubt);
    }
    if layout.accepts(&[height, width]) {
        // Index-and-value lines for half the buffer have just the right count.
        if indexed && width == 2 && height > 1 && layout.file_shape().last() != Some(&2) {
            let found = format!("{height} index-and-value lines");
            let remedy = "; if both columns are values, put one on each line";
            return Err(Problem::at(rows[0].line, layout.mismatch(&found, &[height]) + remedy));
        }
        return Ok(0);
    }
    // One row that starts with 0 or 1 is no evidence of an index.
    if indexed && (height > 1 || width == 2) && layout.accepts(&[height, width - 1]) {
        return Ok(1);
    }

    let (found, shape) = match (height, width) {
        (1, _) | (_, 1) => (format!("{count} values"), vec![count]),
        (_, 2) if indexed => (format!("{height} index-and-value lines"), vec![height]),
        _ => (format!("{count} values ({height} rows of {width})"), vec![height, width]),
    };
    let mut cause = layout.mismatch(&found, &shape);
    if width == 2 && height == layout.count() {
        cause += "; a first column is taken as an index only if it counts up by one from 0 or 1";
    }
    Err(Problem::at(last.line, cause))
}

/// Objects to lines such as `1,5` when there is one for each element: they may be one number each, or two.
fn decimal_comma_doubt(table: &Table, rows: &[Row], layout: &Layout) -> Option<Problem> {
    let &Row { line, text, .. } = table.separated_by(',')?;
    let could_be_one = |row: &Row| match table.fields(row) {
        [_] => true,
        [before, after] => !before.contains('.') && !after.contains('.') && !after.starts_with(['-', '+']),
        _ => false,
    };
    let has_two_headings =
        table.titles.last().is_some_and(|title| title.text.trim_matches(',').contains(','));
    let doubtful = layout.ty.is_float() && rows.len() == layout.count() && rows.iter().all(could_be_one);
    (doubtful && !has_two_headings && number::is_number(text)).then(|| {
        Problem::at(
            line,
            format!("{} may be one number with a decimal comma, or two; {PLAIN_NUMBERS}", excerpt(text)),
        )
    })
}

fn first_non_number(table: &Table, ty: ScalarType) -> Option<Problem> {
    table.rows.iter().find_map(|row| {
        let field = table.fields(row).iter().find(|field| !number::is_number(field))?;
        Some(bad_number(row, field, Fault::NotANumber, ty))
    })
}

fn bad_number(row: &Row, field: &str, fault: Fault, ty: ScalarType) -> Problem {
    let digits_and_marks =
        field.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'-_’".contains(c));
    let cause = match fault {
        Fault::NotANumber if headings::is_missing(field) => format!("is not a number; {}", gaps::REMEDY),
        Fault::NotANumber if field.ends_with('%') => {
            "is not a number; save it as a plain one, without the sign".into()
        }
        Fault::NotANumber if digits_and_marks => format!("is not a number; {PLAIN_NUMBERS}"),
        Fault::NotANumber => "is not a number; remove it, or start a comment with #".into(),
        Fault::NotWhole => format!("is not a whole number, as the buffer's type, {ty}, needs"),
        Fault::OutOfRange => format!("is out of range for the buffer's type, {ty}"),
    };
    Problem::at(row.line, format!("{} {cause}", excerpt(field)))
}

/// The start of `text`, quoted and safe for a terminal.
fn excerpt(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(40).collect();
    format!("`{start}{}`", if characters.next().is_some() { "..." } else { "" })
}

/// Writes one value a line.
pub(crate) fn write(out: &mut dyn Write, ty: ScalarType, bytes: &[u8]) -> io::Result<()> {
    bytes.chunks_exact(ty.size()).try_for_each(|element| {
        number::write(out, bits_of(element), ty)?;
        out.write_all(b"\n")
    })
}
