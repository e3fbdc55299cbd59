//! The user's own names for stretches of the host's time: NVTX ranges, and PyTorch's annotations and operators.

use crate::span::Span;

#[derive(Clone, Debug)]
pub struct Range {
    pub span: Span,
    pub name: u32,
    pub process: u32,
    pub thread: u32,
    /// Whether a framework named it, rather than the user.
    pub is_operator: bool,
    /// The range that it lies in.
    pub parent: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Ranges {
    /// Once linked: in order of process, thread and start, and the outer before the inner.
    pub all: Vec<Range>,
}

impl Ranges {
    pub fn link(&mut self) {
        self.all.sort_unstable_by(|a, b| {
            let by_start = a.span.start.total_cmp(&b.span.start).then(b.span.end.total_cmp(&a.span.end));
            (a.process, a.thread).cmp(&(b.process, b.thread)).then(by_start).then(a.name.cmp(&b.name))
        });
        for at in 1..self.all.len() {
            let own = &self.all[at];
            let parent = self
                .outwards(at - 1, own.process, own.thread)
                .find_map(|(index, outer)| (outer.span.end >= own.span.end).then_some(index as u32));
            self.all[at].parent = parent;
        }
    }

    /// The range `from` and those around it, if they are of this thread.
    fn outwards(&self, from: usize, process: u32, thread: u32) -> impl Iterator<Item = (usize, &Range)> {
        let first = Some(from).filter(|&at| (self.all[at].process, self.all[at].thread) == (process, thread));
        std::iter::successors(first, |&at| self.all[at].parent.map(|parent| parent as usize))
            .map(|at| (at, &self.all[at]))
    }

    /// The ranges that a thread was in at `time`, the innermost first.
    pub fn around(&self, process: u32, thread: u32, time: f64) -> impl Iterator<Item = &Range> {
        let after = self.all.partition_point(|range| {
            (range.process, range.thread, range.span.start) <= (process, thread, time)
        });
        let chain =
            after.checked_sub(1).into_iter().flat_map(move |last| self.outwards(last, process, thread));
        chain.map(|(_, range)| range).filter(move |range| range.span.end > time)
    }

    /// How many ranges lie around `range`, counting no further than `most`.
    pub fn depth(&self, range: &Range, most: usize) -> usize {
        std::iter::successors(range.parent, |&at| self.all[at as usize].parent).take(most).count()
    }
}
