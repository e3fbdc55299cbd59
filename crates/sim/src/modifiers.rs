//! The words after an opcode, taken one by one, so that a word nobody understood is noticed.

use crate::float::Rounding;
use crate::types::Type;

/// The modifiers of an instruction that have not been taken yet.
pub struct Modifiers<'a>(Vec<&'a str>);

impl<'a> Modifiers<'a> {
    pub fn new(words: &'a [String]) -> Self {
        Self(words.iter().map(String::as_str).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the first word that `meaning` accepts.
    pub fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, found) = self.0.iter().enumerate().find_map(|(i, word)| Some((i, meaning(word)?)))?;
        self.0.remove(index);
        Some(found)
    }

    pub fn take(&mut self, word: &str) -> bool {
        self.take_with(|w| (w == word).then_some(())).is_some()
    }

    pub fn take_any(&mut self, words: &[&'static str]) -> Option<&'static str> {
        self.take_with(|w| words.iter().copied().find(|&word| word == w))
    }

    pub fn take_type(&mut self) -> Option<Type> {
        self.take_with(Type::from_name)
    }

    /// Takes a rounding mode; `suffix` is `i` for those that round to a whole number.
    pub fn take_rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.take_with(|word| match word.strip_suffix(suffix)? {
            "rn" => Some(Rounding::NearestEven),
            "rna" => Some(Rounding::NearestAway),
            "rz" => Some(Rounding::TowardZero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    /// Drops the words that make no difference here.
    pub fn ignore(&mut self, is_hint: impl Fn(&str) -> bool) {
        self.0.retain(|word| !is_hint(word));
    }
}
