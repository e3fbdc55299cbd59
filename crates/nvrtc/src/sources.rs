//! A request's text together with the user's files that it may include.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use crate::Request;
use crate::lexer::{Token, lex};
use crate::options::Options;
use crate::text::{decode, label, normalize};

/// More files than any project of kernels has. Past it the search stops.
const MAX_FILES: usize = 4096;

#[derive(Clone)]
pub(crate) struct File {
    /// Absolute. The request's own text need not be there.
    pub path: PathBuf,
    /// What messages call it.
    pub label: String,
    pub text: String,
}

#[derive(Clone)]
pub(crate) struct Sources {
    /// The request's text, then every file that an `#include` could mean, whatever `#if` surrounds it.
    pub files: Vec<File>,
    pub options: Options,
    /// False if there may be others, as after `#include MACRO`.
    pub complete: bool,
}

impl Sources {
    pub fn gather(request: &Request) -> Self {
        let directory = Path::new(".").join(request.directory.clone().unwrap_or_default());
        let directory = std::path::absolute(&directory).unwrap_or(directory);
        let label = label(&request.name);
        let path = directory.join(Path::new(&label).file_name().unwrap_or("source.cu".as_ref()));
        let mut sources = Self {
            files: vec![File { path, label, text: normalize(&request.text) }],
            options: Options::parse(&request.options, &directory),
            complete: true,
        };

        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(file) = sources.files.get(next) {
            let (mut names, all_literal) = included_names(&file.text);
            if next == 0 {
                names.extend(sources.options.pre_includes.iter().cloned());
            }
            sources.complete &= all_literal;
            let mut dirs = sources.options.include_dirs.clone();
            dirs.extend(file.path.parent().map(Path::to_owned));
            for path in names.iter().flat_map(|name| dirs.iter().map(move |dir| dir.join(name))) {
                if path.is_file() && seen.insert((path.canonicalize().ok(), simplified(&path))) {
                    sources.add(path);
                }
            }
            next += 1;
        }
        sources
    }

    fn add(&mut self, path: PathBuf) {
        match std::fs::read(&path) {
            Ok(bytes) if self.files.len() < MAX_FILES => {
                let label = label(&simplified(&path).to_string_lossy());
                self.files.push(File { path, label, text: decode(&bytes) });
            }
            _ => self.complete = false,
        }
    }

    pub fn main(&self) -> &File {
        &self.files[0]
    }
}

/// The names in `#include` and `__has_include`, and whether all were written out.
fn included_names(text: &str) -> (Vec<PathBuf>, bool) {
    let name = |tokens: &[Token]| {
        let rest = &text[tokens.first()?.start..];
        let close = if rest.starts_with('<') { '>' } else { rest.starts_with('"').then_some('"')? };
        Some(PathBuf::from(rest[1..].split([close, '\n']).next()?))
    };
    let mut names = Vec::new();
    for directive in lex(text).directives {
        for (index, token) in directive.iter().enumerate() {
            let rest = &directive[index + 1..];
            match token.text {
                "include" | "include_next" if index == 1 => names.push(name(rest)),
                "__has_include" if rest.first().is_some_and(|open| open.text == "(") => {
                    names.push(name(&rest[1..]))
                }
                _ => {}
            }
        }
    }
    let all_literal = names.iter().all(Option::is_some);
    (names.into_iter().flatten().collect(), all_literal)
}

/// `path` without `.` and `..`, judged by its text alone.
pub(crate) fn simplified(path: &Path) -> PathBuf {
    let mut simple = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(simple.pop()),
            Component::CurDir => {}
            other => simple.push(other),
        }
    }
    simple
}
