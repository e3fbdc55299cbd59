//! A plan's text, and errors that point into it.

use std::fmt::Display;
use std::sync::Arc;

use graphlaunch_ir::Site;

use crate::Error;
use crate::expression::Span;

#[derive(Clone)]
pub struct Document {
    /// The first line, whose file name all other sites share.
    top: Site,
    text: Arc<str>,
    line_starts: Arc<[usize]>,
}

impl Document {
    pub fn new(name: &str, text: String) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { top: Site::new(name.to_owned(), 1), text: text.into(), line_starts }
    }

    pub fn name(&self) -> &str {
        &self.top.file
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn site(&self, span: Span) -> Site {
        let line = self.line_starts.partition_point(|start| *start <= span.start);
        Site { line: line as u32, ..self.top.clone() }
    }

    /// Bad input at `span`, with the file and line before it, and the line's text after it.
    pub fn error(&self, span: Span, cause: impl Display) -> Error {
        Error(self.quote(span, format_args!("{}: {cause}", self.site(span))))
    }

    /// `message`, which names its line already, with that line's text after it and `span` underlined.
    pub fn quote(&self, span: Span, message: impl Display) -> String {
        const CONTEXT: usize = 60;
        let number = self.site(span).line as usize;
        let line_start = self.line_starts[number - 1];
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        let (start, end) = (
            line.floor_char_boundary(span.start - line_start),
            line.floor_char_boundary(span.end.max(span.start) - line_start),
        );
        let end = end.min(line.floor_char_boundary(start + 2 * CONTEXT));
        let from = line.floor_char_boundary(start.saturating_sub(CONTEXT));
        let to = line.floor_char_boundary(end + CONTEXT);
        let (before, after) = (if from > 0 { "..." } else { "" }, if to < line.len() { "..." } else { "" });
        let shown = line[from..to].replace(char::is_control, " ");
        let indent = " ".repeat(before.len() + line[from..start].chars().count());
        let marks = "^".repeat(line[start..end].chars().count().max(1));
        format!("{message}\n{number:>8} | {before}{shown}{after}\n{:>8} | {indent}{marks}", "")
    }
}
