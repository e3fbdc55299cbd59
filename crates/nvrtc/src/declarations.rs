//! Splits a file into its declarations by brackets and semicolons, and tells which are marked as device code.
//!
//! This is not a parser. Its answers only choose among things that the compiler has already refused or will check.

use std::collections::HashSet;
use std::ops::Range;

use crate::lexer::{Token, lex};
use crate::sources::Sources;
use crate::text::is_word;

/// Deeper nesting of namespaces and classes is not looked into.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Function,
    Class,
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub span: Range<usize>,
    pub kind: Kind,
    pub name: String,
    /// Such as `::outer::inner`; empty in the global one.
    pub namespace: String,
    /// It has `__global__`, `__device__` or the like in it, perhaps through a macro.
    pub device: bool,
    pub template: bool,
    pub constexpr: bool,
    /// For a function's definition, where its initialisers or body start.
    pub body: Option<usize>,
    pub members: Vec<Declaration>,
}

/// What the scan must know of the user's macros.
pub(crate) struct Macros {
    /// The words that mark device code.
    device: HashSet<String>,
    /// Macros that expand to whole declarations, and so need no semicolon.
    whole: HashSet<String>,
}

impl Macros {
    pub fn of(sources: &Sources) -> Self {
        let words = |text: &str| text.split(|c| !is_word(c)).map(str::to_owned).collect::<Vec<_>>();
        let mut definitions: Vec<_> = sources.options.defines.iter().map(|define| words(define)).collect();
        for directive in sources.files.iter().flat_map(|file| lex(&file.text).directives) {
            if directive.len() > 2 && directive[1].text == "define" {
                definitions.push(directive[2..].iter().map(|token| token.text.to_owned()).collect());
            }
        }
        let whole =
            definitions.iter().filter(|words| words.last().is_some_and(|last| last == "}" || last == ";"));
        let mut macros = Self {
            device: ["__global__", "__device__", "__constant__", "__shared__", "__managed__"]
                .map(String::from)
                .into(),
            whole: whole.map(|words| words[0].clone()).collect(),
        };
        loop {
            let known = macros.device.len();
            for words in &definitions {
                if words.iter().any(|word| macros.marks_device(word)) {
                    macros.device.insert(words[0].clone());
                }
            }
            if macros.device.len() == known {
                return macros;
            }
        }
    }

    /// Libraries' own macros are not seen, but are named like `_CCCL_HOST_DEVICE`.
    fn marks_device(&self, word: &str) -> bool {
        self.device.contains(word) || word.ends_with("HOST_DEVICE") || word.starts_with("_CCCL_DEVICE")
    }
}

/// The declarations at namespace scope.
pub(crate) fn scan(text: &str, macros: &Macros) -> Vec<Declaration> {
    scan_scope(&lex(text).code, "", macros, 0)
}

fn scan_scope(mut tokens: &[Token], namespace: &str, macros: &Macros, depth: usize) -> Vec<Declaration> {
    let mut found = Vec::new();
    while !tokens.is_empty() && depth < MAX_DEPTH {
        if let [access, colon, rest @ ..] = tokens
            && matches!((access.text, colon.text), ("public" | "protected" | "private", ":"))
        {
            tokens = rest;
        } else if let Some((open, path)) = opens_scope(tokens) {
            let close = closing(tokens, open).unwrap_or(tokens.len());
            found.extend(scan_scope(
                &tokens[open + 1..close],
                &format!("{namespace}{path}"),
                macros,
                depth + 1,
            ));
            tokens = tokens.get(close + 1..).unwrap_or_default();
        } else if let Some(outline) = Outline::of(tokens, macros) {
            let (own, rest) = tokens.split_at(outline.length);
            found.push(outline.declaration(own, namespace, macros, depth));
            tokens = rest;
        } else {
            break;
        }
    }
    found
}

/// If a namespace or an `extern "C"` block starts here: the index of its brace, and what it adds to the path.
fn opens_scope(tokens: &[Token]) -> Option<(usize, String)> {
    let names = match tokens {
        [a, b, c, ..] if a.text == "extern" && b.text.starts_with('"') && c.text == "{" => {
            return Some((2, "".into()));
        }
        [a, ..] if a.text == "namespace" => 1,
        [a, b, ..] if a.text == "inline" && b.text == "namespace" => 2,
        _ => return None,
    };
    let open = tokens
        .iter()
        .position(|token| matches!(token.text, "{" | ";"))
        .filter(|&at| tokens[at].text == "{")?;
    let path = tokens[names..open].iter().filter(|token| token.is_identifier());
    Some((open, path.map(|token| format!("::{}", token.text)).collect()))
}

/// The index of the bracket that closes the one at `open`.
fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        match tokens[at].text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        depth == 0
    })
}

/// The index after the angle bracket that closes the one at `open`.
fn after_angles(tokens: &[Token], open: usize) -> Option<usize> {
    let (mut at, mut depth) = (open, 0);
    loop {
        match tokens.get(at)?.text {
            "<" => depth += 1,
            ">" if depth == 1 => return Some(at + 1),
            ">" => depth -= 1,
            "(" => at = closing(tokens, at)?,
            "{" | ";" => return None,
            _ => {}
        }
        at += 1;
    }
}

/// The landmarks of one declaration, as token indices.
#[derive(Default)]
struct Outline {
    length: usize,
    name: Option<usize>,
    function: bool,
    body: Option<usize>,
    class_body: Option<Range<usize>>,
}

/// Words whose brackets are not a parameter list.
const ATTRIBUTES: &[&str] = &[
    "__attribute__",
    "__launch_bounds__",
    "__cluster_dims__",
    "__maxnreg__",
    "__align__",
    "alignas",
    "decltype",
];

impl Outline {
    /// That of the declaration that `tokens` start with, unless it never ends.
    fn of(tokens: &[Token], macros: &Macros) -> Option<Self> {
        let text = |at: usize| tokens.get(at).map_or("", |token| token.text);
        if macros.whole.contains(text(0)) {
            let last = if text(1) == "(" { closing(tokens, 1)? } else { 0 };
            return Some(Self { length: last + 1, ..Self::default() });
        }
        let mut outline = Self::default();
        let (mut named, mut class, mut initialised) = (false, false, false);
        let mut at = 0;
        loop {
            let in_head = !initialised && !outline.function;
            match tokens.get(at)?.text {
                ";" | "}" => return Some(Self { length: at + 1, ..outline }),
                word if ATTRIBUTES.contains(&word) && text(at + 1) == "(" => at = closing(tokens, at + 1)?,
                "struct" | "class" | "union" if in_head => class = true,
                "operator" if in_head => {
                    (outline.name, outline.function) = (Some(at), true);
                    at += tokens[at..].iter().position(|token| token.text == "(")? - 1;
                }
                "<" if in_head => at = after_angles(tokens, at).map_or(at, |after| after - 1),
                "=" if in_head => initialised = true,
                ":" if text(at + 1) == ":" => at += 1,
                ":" if outline.function => drop(outline.body.get_or_insert(at)),
                ":" => named = true,
                "(" | "[" => {
                    outline.function |= in_head && text(at) == "(";
                    at = closing(tokens, at)?;
                }
                "{" => {
                    let close = closing(tokens, at)?;
                    // Braces among a constructor's initialisers are followed by more of it, as is a `try` block.
                    if outline.function && !matches!(text(close + 1), "," | "{" | "catch") {
                        return Some(Self { length: close + 1, body: outline.body.or(Some(at)), ..outline });
                    }
                    if class && in_head {
                        outline.class_body.get_or_insert(at + 1..close);
                    }
                    named = text(0) != "typedef";
                    at = close;
                }
                "final" => {}
                _ if in_head && !named && tokens[at].is_identifier() => outline.name = Some(at),
                _ => {}
            }
            at += 1;
        }
    }

    fn declaration(self, tokens: &[Token], namespace: &str, macros: &Macros, depth: usize) -> Declaration {
        let head =
            &tokens[..self.body.or(self.class_body.as_ref().map(|body| body.start)).unwrap_or(tokens.len())];
        // `[=] __device__ (...)` is a lambda inside host code.
        let marks = |at: usize| {
            macros.marks_device(tokens[at].text) && !(at >= head.len() && follows_capture(tokens, at))
        };
        Declaration {
            span: tokens[0].start..tokens[tokens.len() - 1].end(),
            kind: match self.class_body {
                Some(_) => Kind::Class,
                None if self.function && tokens[0].text != "typedef" => Kind::Function,
                None => Kind::Other,
            },
            name: self.name.map_or("", |at| tokens[at].text).into(),
            namespace: namespace.into(),
            device: (0..tokens.len()).any(marks),
            template: tokens[0].text == "template",
            constexpr: head.iter().any(|token| matches!(token.text, "constexpr" | "consteval")),
            body: self.body.map(|at| tokens[at].start),
            members: self
                .class_body
                .map_or_else(Vec::new, |body| scan_scope(&tokens[body], "", macros, depth + 1)),
        }
    }
}

fn follows_capture(tokens: &[Token], at: usize) -> bool {
    tokens[..at].iter().rev().find(|token| token.text != "__host__").is_some_and(|token| token.text == "]")
}
