//! TOML values, read with errors that name their place.

use std::fmt::Display;

use graphlaunch_ir::Number;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::document::Document;
use crate::expression::{Expression, Name, Span};
use crate::{Error, Result};
use graphlaunch_names::suggest;

/// The whole document as one table.
pub fn parse(document: &Document) -> Result<Spanned<DeValue<'_>>> {
    let refuse = |error: toml::de::Error| {
        let span = error.span().unwrap_or_default();
        let rest = document.text().get(span.start..).unwrap_or_default();
        let advice = match error.message() {
            _ if rest.starts_with(['“', '”', '‘', '’']) => "; use straight quotes",
            _ if rest.starts_with(|c: char| c.is_whitespace() && !c.is_ascii()) => "; use plain spaces",
            _ if document.text().trim_start().starts_with("```") => "; remove the ``` lines around the plan",
            message if message.contains("recurs") => "; give deeply nested steps a graph of their own",
            message if message.contains("escape") => "; write paths with `/`",
            _ => "",
        };
        document.error(span.into(), format_args!("this is not valid TOML: {}{advice}", error.message()))
    };
    let table = DeTable::parse(document.text()).map_err(refuse)?;
    Ok(Spanned::new(0..0, DeValue::Table(table.into_inner())))
}

/// A value of any type.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub document: &'a Document,
    pub value: &'a DeValue<'a>,
    pub span: Span,
}

/// A value that is a table.
pub struct Table<'a> {
    node: Node<'a>,
    entries: &'a DeTable<'a>,
}

impl<'a> Node<'a> {
    pub fn new(document: &'a Document, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { document, value: value.get_ref(), span: value.span().into() }
    }

    pub fn error(self, cause: impl Display) -> Error {
        self.document.error(self.span, cause)
    }

    pub fn expected(self, wanted: &str) -> Error {
        let found = match self.value {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.error(format_args!("expected {wanted}, but this is {found}"))
    }

    pub fn name(self) -> Result<Name> {
        let text = self.value.as_str().ok_or_else(|| self.expected("a string"))?;
        Ok(Name { text: text.into(), span: self.span })
    }

    pub fn boolean(self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub fn table(self) -> Result<Table<'a>> {
        Ok(Table { node: self, entries: self.value.as_table().ok_or_else(|| self.expected("a table"))? })
    }

    /// A number, or an expression in a string.
    pub fn expression(self) -> Result<Expression> {
        let number = match self.value {
            DeValue::String(text) => {
                return Expression::parse(text, self.span).map_err(|cause| self.error(cause));
            }
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix()).ok().map(Number::Int)
            }
            DeValue::Float(number) => {
                let is_as_written = |real: &f64| !real.is_infinite() || number.as_str().contains("inf");
                number.as_str().parse().ok().filter(is_as_written).map(Number::Real)
            }
            _ => return Err(self.expected("a number or an expression")),
        };
        Ok(Expression::number(number.ok_or_else(|| self.error("this number is out of range"))?, self.span))
    }

    /// 1 for `true` and 0 for `false`.
    pub fn truth(self) -> Option<Expression> {
        Some(Expression::number(Number::Int(self.value.as_bool()?.into()), self.span))
    }

    /// Reads each item of a list.
    pub fn each<T>(self, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list"))?;
        items.iter().map(|item| read(Self::new(self.document, item))).collect()
    }

    /// As [`Self::each`], but a value that is not a list counts as a list of one.
    pub fn one_or_each<T>(self, mut read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        if self.value.is_array() { self.each(read) } else { Ok(vec![read(self)?]) }
    }

    /// Reads a list of two. `meaning` says what they are.
    pub fn pair<T>(self, meaning: &str, read: impl FnMut(Self) -> Result<T>) -> Result<[T; 2]> {
        self.one_or_each(read)?
            .try_into()
            .map_err(|_| self.error(format_args!("expected a list of {meaning}")))
    }
}

impl<'a> Table<'a> {
    /// The keys and their values, as they were written.
    pub fn entries(&self) -> Vec<(Name, Node<'a>)> {
        let entries = self.entries.iter().map(|(key, value)| {
            let name = Name { text: key.get_ref().to_string(), span: key.span().into() };
            (name, Node::new(self.node.document, value))
        });
        entries.collect()
    }

    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        self.entries.get(key).map(|value| Node::new(self.node.document, value))
    }

    pub fn require(&self, key: &str) -> Result<Node<'a>> {
        self.get(key).ok_or_else(|| self.node.error(format_args!("the key `{key}` is missing")))
    }

    /// Refuses any key but those `known` to `owner`.
    pub fn allow(&self, owner: impl Display, known: &[&str]) -> Result<()> {
        let Some(key) = self.entries.keys().find(|key| !known.contains(&&**key.get_ref())) else {
            return Ok(());
        };
        let (name, hint) = (key.get_ref(), suggest(key.get_ref(), known.iter().copied()));
        Err(self.node.document.error(key.span().into(), format_args!("{owner} has no key `{name}`; {hint}")))
    }

    /// The one of `keys` that is present, if any is. Two are an error.
    pub fn one_of<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Result<Option<(&'k str, Node<'a>)>> {
        let mut present = keys.into_iter().filter_map(|key| Some((key, self.get(key)?)));
        match (present.next(), present.next()) {
            (Some((first, _)), Some((second, node))) => {
                Err(node.error(format_args!("`{first}` and `{second}` cannot go together; keep one")))
            }
            (only, _) => Ok(only),
        }
    }
}
