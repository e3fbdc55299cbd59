//! Stretches of time.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub start: f64,
    pub end: f64,
}

impl Span {
    pub fn new(start: f64, end: f64) -> Self {
        Self { start, end }
    }

    pub fn length(self) -> f64 {
        (self.end - self.start).max(0.0)
    }

    pub fn overlap(self, other: Self) -> f64 {
        self.inside(other).length()
    }

    pub fn inside(self, other: Self) -> Self {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }

    /// Its last `length` microseconds, or all of it.
    pub fn tail(self, length: f64) -> Self {
        Self::new((self.end - length).max(self.start), self.end)
    }
}

/// The time that some spans cover, each moment counted once.
#[derive(Clone, Debug, Default)]
pub struct Cover {
    /// Disjoint and in order.
    pub spans: Vec<Span>,
    /// The time covered up to the end of each span.
    sums: Vec<f64>,
}

impl FromIterator<Span> for Cover {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().collect();
        spans.sort_by(|a, b| a.start.total_cmp(&b.start));
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        let mut sum = 0.0;
        let sums = spans.iter().map(|span| {
            sum += span.length();
            sum
        });
        Self { sums: sums.collect(), spans }
    }
}

impl Cover {
    pub fn total(&self) -> f64 {
        self.sums.last().copied().unwrap_or(0.0)
    }

    /// How much of `span` is covered.
    pub fn within(&self, span: Span) -> f64 {
        (self.until(span.end) - self.until(span.start)).max(0.0)
    }

    /// The parts of `span` that are not covered.
    pub fn outside(&self, span: Span) -> Vec<Span> {
        let (mut parts, mut start) = (Vec::new(), span.start);
        let first = self.spans.partition_point(|covered| covered.end <= span.start);
        for covered in self.spans[first..].iter().take_while(|covered| covered.start < span.end) {
            parts.push(Span::new(start, covered.start));
            start = covered.end;
        }
        parts.push(Span::new(start, span.end));
        parts.retain(|part| part.length() > 0.0);
        parts
    }

    fn until(&self, time: f64) -> f64 {
        let last = self.spans.partition_point(|span| span.start < time).checked_sub(1);
        last.map_or(0.0, |last| self.sums[last] - (self.spans[last].end - time).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_spans_count_once() {
        let cover: Cover = [(10.0, 12.0), (0.0, 4.0), (1.0, 2.0), (3.0, 5.0)]
            .map(|(a, b)| Span::new(a, b))
            .into_iter()
            .collect();
        assert_eq!((cover.spans.len(), cover.total()), (2, 7.0));
        assert_eq!(cover.within(Span::new(4.0, 11.0)), 2.0);
        assert_eq!(cover.within(Span::new(-3.0, 0.0)), 0.0);
    }
}
