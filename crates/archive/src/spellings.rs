//! The kinds of string in a manifest.

use std::fmt;
use std::ops::Deref;

use graphlaunch_ir::ScalarType;
use serde::{Deserialize, Serialize};

/// Text that is safe to print: it has no characters that would steer a terminal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Text(String);

impl<S: AsRef<str>> From<S> for Text {
    fn from(text: S) -> Self {
        Self(text.as_ref().replace(char::is_control, "\u{fffd}"))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Bytes, as two hexadecimal digits each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Bytes(pub Vec<u8>);

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        let digits = bytes.0.into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
        digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
    }
}

impl TryFrom<String> for Bytes {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digit = |digit: Option<&u8>| char::from(*digit?).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first())? * 16 + digit(pair.get(1))?) as u8);
        let bytes: Option<_> = text.as_bytes().chunks(2).map(byte).collect();
        bytes.map(Self).ok_or("bytes have two hexadecimal digits each")
    }
}

/// An element type, spelt as in plans.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Type(pub ScalarType);

impl From<Type> for String {
    fn from(ty: Type) -> Self {
        ty.0.name().into()
    }
}

impl TryFrom<String> for Type {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        ScalarType::parse(&name).map(Self)
    }
}
