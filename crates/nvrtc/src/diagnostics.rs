//! Reads the logs of NVRTC and nvcc, whose front ends write `file(line): error: message`.

/// The errors or warnings shown to the user. Later errors mostly follow from the first.
const MOST_SHOWN: usize = 10;

#[derive(Clone, Debug)]
pub(crate) struct Diagnostic {
    /// Empty if it has no place, as for a bad option.
    pub file: String,
    pub line: usize,
    /// The whole message, with its excerpt and notes.
    pub text: String,
}

impl Diagnostic {
    /// The first line, which has no source code in it.
    pub fn headline(&self) -> &str {
        self.text.lines().next().unwrap_or_default()
    }

    /// The column of the caret under the excerpt, from 0.
    pub fn column(&self) -> Option<usize> {
        self.text.lines().find(|line| line.trim() == "^")?.find('^')?.checked_sub(2)
    }
}

/// The errors in a log, without its warnings. A log with no recognisable error counts as one.
pub(crate) fn errors(log: &str) -> Vec<Diagnostic> {
    let mut errors: Vec<Diagnostic> = Vec::new();
    let mut in_error = false;
    for line in log.lines() {
        let indented = line.starts_with([' ', '\t']);
        match place(line).filter(|_| !indented) {
            Some((file, number, rest)) if rest.starts_with("error") || rest.starts_with("catastrophic") => {
                errors.push(Diagnostic { file: file.into(), line: number, text: String::new() });
                in_error = true;
            }
            Some((_, _, rest)) => in_error &= rest.starts_with("note"),
            None => in_error &= indented,
        }
        if let Some(error) = errors.last_mut().filter(|_| in_error) {
            error.text += line;
            error.text.push('\n');
        }
    }
    if errors.is_empty() {
        errors.push(Diagnostic { file: String::new(), line: 0, text: log.trim().to_owned() + "\n" });
    }
    errors
}

/// The warnings in a log, each as one line. The compiler repeats one for each instance of a template.
pub(crate) fn warnings(log: &str) -> Vec<Diagnostic> {
    let mut seen = std::collections::HashSet::new();
    let lines = log.lines().filter(|line| !line.starts_with([' ', '\t']) && seen.insert(*line));
    let warning = |text: &str| {
        let (file, line, _) = place(text).filter(|(_, _, rest)| rest.starts_with("warning"))?;
        Some(Diagnostic { file: file.into(), line, text: text.trim_end().into() })
    };
    lines.filter_map(warning).collect()
}

/// The first few of `warnings` as notes, and one that counts the rest.
pub(crate) fn as_notes(warnings: &[Diagnostic]) -> impl Iterator<Item = String> {
    let rest = warnings
        .get(MOST_SHOWN)
        .map(|next| format!("{}: and {} more warnings", next.file, warnings.len() - MOST_SHOWN));
    warnings.iter().take(MOST_SHOWN).map(|warning| warning.text.clone()).chain(rest)
}

fn place(line: &str) -> Option<(&str, usize, &str)> {
    line.match_indices("): ").find_map(|(at, _)| {
        let (file, number) = line[..at].rsplit_once('(')?;
        Some((file, number.parse().ok()?, &line[at + 3..]))
    })
}

pub(crate) fn render(errors: &[Diagnostic]) -> String {
    let mut text: String = errors.iter().take(MOST_SHOWN).map(|error| error.text.as_str()).collect();
    if errors.len() > MOST_SHOWN {
        text += &format!("and {} more errors", errors.len() - MOST_SHOWN);
    }
    text.trim_end().into()
}
