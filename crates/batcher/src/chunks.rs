//! Divides launches into chunks by their content, so that work which repeats is divided alike each time.
//!
//! A chunk has a least length. If its launches repeat exactly by then, it ends after a whole number of periods, so a
//! steady loop is one graph with nothing to patch. Otherwise it ends at the next *landmark*: a launch whose mark, the
//! hash of the last few kinds, is the lowest of the recent ones. Every period of any length has a landmark, and
//! landmarks do not depend on where a chunk began. So after a launch that is out of the ordinary, the chunks fall
//! back into their old places.

use crate::hash::mix;
use crate::work::Kind;

/// The longest chunk, as a multiple of the least length.
const LONGEST: usize = 3;

#[derive(Default)]
pub(crate) struct Chunker {
    /// The last four kinds, 16 bits of each.
    recent_kinds: u64,
    /// For each launch of the chunk so far.
    marks: Vec<u64>,
    /// The same for the hash of the kind and the arguments.
    contents: Vec<u64>,
    /// The chunk's least length.
    least: usize,
    /// The chunk's length, once it is known to repeat.
    planned: Option<usize>,
    /// Room for `period`.
    borders: Vec<usize>,
}

impl Chunker {
    /// Adds a launch, and says whether it ends the chunk. `least` counts only for its first launch.
    pub fn ends_with(&mut self, kind: Kind, content: u64, least: usize) -> bool {
        if self.marks.is_empty() {
            self.least = least;
        }
        let least = self.least;
        self.recent_kinds = self.recent_kinds << 16 | u64::from(kind.0 as u16);
        let mark = mix(0, self.recent_kinds);
        self.marks.push(mark);
        self.contents.push(content);
        let length = self.marks.len();
        if length < least {
            return false;
        }
        if length == least {
            let period = period(&self.contents, &mut self.borders);
            self.planned = (2 * period <= least).then(|| least.next_multiple_of(period));
        }
        let is_landmark = || self.marks[length - least..].iter().rev().all(|other| mark <= *other);
        let ends =
            self.planned.map_or_else(|| length >= LONGEST * least || is_landmark(), |end| length >= end);
        if ends {
            self.marks.clear();
            self.contents.clear();
        }
        ends
    }

    /// Begins a stretch, whose chunks must not depend on what came before it.
    pub fn restart(&mut self) {
        self.recent_kinds = 0;
        self.marks.clear();
        self.contents.clear();
    }
}

/// The least shift under which `items` equals itself, by the failure function of Knuth, Morris and Pratt.
fn period(items: &[u64], borders: &mut Vec<usize>) -> usize {
    borders.clear();
    borders.push(0);
    let mut border = 0;
    for item in &items[1..] {
        while border > 0 && *item != items[border] {
            border = borders[border - 1];
        }
        border += usize::from(*item == items[border]);
        borders.push(border);
    }
    items.len() - border
}
