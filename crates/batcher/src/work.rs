//! Launches, copies and fills as plain data.

use crate::hash::mix;

/// All about a launch, a copy or a fill that a patch cannot change, such as its kernel and its block. The device gives each a
/// number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(pub u32);

/// One launch, copy or fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work<'a> {
    /// What a patch cannot change.
    pub kind: Kind,
    /// What it can: the grid and the arguments. All work of one kind has as many words.
    pub words: &'a [u64],
}

/// Work in order.
#[derive(Clone, Debug, Default)]
pub struct Works {
    /// Each kind, and where its words end.
    entries: Vec<(Kind, usize)>,
    words: Vec<u64>,
}

impl Works {
    /// The number of launches, copies and fills.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Each, in order.
    pub fn iter(&self) -> impl Iterator<Item = Work<'_>> {
        self.entries.iter().scan(0, |start, &(kind, end)| {
            Some(Work { kind, words: &self.words[std::mem::replace(start, end)..end] })
        })
    }

    /// Adds work of `length` words, which are zero until `write` fills them, and gives them.
    pub(crate) fn push(&mut self, kind: Kind, length: usize, write: impl FnOnce(&mut [u64])) -> &[u64] {
        let start = self.words.len();
        self.words.resize(start + length, 0);
        self.entries.push((kind, start + length));
        write(&mut self.words[start..]);
        &self.words[start..]
    }

    pub(crate) fn has_kinds_of(&self, other: &Self) -> bool {
        self.entries == other.entries
    }

    pub(crate) fn has_words_of(&self, other: &Self) -> bool {
        self.words == other.words
    }

    /// Takes the words of `other`, which has the same kinds.
    pub(crate) fn take_words_of(&mut self, other: &Self) {
        self.words.copy_from_slice(&other.words);
    }

    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.words.clear();
    }
}

/// What a piece is looked up by.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key {
    /// The hash of its kinds.
    pub kinds: u64,
    /// The hash of its kinds and words.
    pub content: u64,
}

/// Launches that go out together.
#[derive(Default)]
pub struct Piece {
    /// Empty if the launches were only watched, and have gone out already.
    pub(crate) works: Works,
    pub(crate) length: usize,
    pub(crate) key: Key,
    /// Whether shorter batches have earned a graph for it already.
    pub(crate) is_paid_for: bool,
}

impl Piece {
    /// Takes a launch, whether it is held or only watched.
    pub(crate) fn count(&mut self, kind: Kind, content: u64) {
        self.key = Key { kinds: mix(self.key.kinds, kind.0.into()), content: mix(self.key.content, content) };
        self.length += 1;
    }

    pub(crate) fn clear(&mut self) {
        self.works.clear();
        (self.length, self.key, self.is_paid_for) = Default::default();
    }
}
