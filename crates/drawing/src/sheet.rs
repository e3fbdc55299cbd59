//! A drawing as plain data.

use graphlaunch_ir::Site;
use graphlaunch_model::Limiter;

/// Nodes whose edges stay among themselves: a whole graph, or one body of a loop, a choice or a capture.
#[derive(Clone, Debug, Default)]
pub(super) struct Sheet {
    /// Which body of its node it is, if there can be several.
    pub label: String,
    /// In an order that respects the edges.
    pub nodes: Vec<SheetNode>,
    /// The nodes after those that there was no room for.
    pub omitted: usize,
    /// What the analysis found.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SheetNode {
    /// Its number in the whole drawing, from 1. A node comes before those inside it.
    pub id: usize,
    pub title: String,
    pub kernel: Option<Kernel>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub details: Vec<String>,
    pub site: Option<Site>,
    pub after: Vec<SheetEdge>,
    /// Whether it is on the longest path through a sheet that has branches.
    pub critical: bool,
    pub bodies: Vec<Sheet>,
}

#[derive(Clone, Debug)]
pub(super) struct Kernel {
    /// Demangled, but not shortened.
    pub name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Static and dynamic together.
    pub shared: u32,
    pub registers: Option<u32>,
    /// How many times its blocks fill the device, and what limits them.
    pub waves: Option<(f64, Limiter)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SheetEdge {
    /// The earlier node's position in the sheet.
    pub from: usize,
    /// The order of recording needs none.
    pub reason: Option<String>,
    pub relaxed: bool,
    /// Whether it comes from the pass before, in a folded loop.
    pub carried: bool,
    pub critical: bool,
}

impl Sheet {
    /// Makes each node follow the one before it, for the reason that `why` gives from the earlier one's position.
    pub fn chained(mut self, why: impl Fn(usize) -> Option<&'static str>) -> Self {
        for (from, node) in self.nodes.iter_mut().skip(1).enumerate() {
            node.after.push(SheetEdge { from, reason: why(from).map(String::from), ..SheetEdge::default() });
        }
        self
    }
}

impl SheetEdge {
    /// Its reason and its kind.
    pub fn remarks(&self) -> String {
        self.reason
            .as_deref()
            .into_iter()
            .chain(self.relaxed.then_some("relaxed"))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl SheetNode {
    /// The edges within one pass.
    pub fn edges(&self) -> impl Iterator<Item = &SheetEdge> {
        self.after.iter().filter(|edge| !edge.carried)
    }

    pub fn heading(&self) -> String {
        format!("{}. {}", self.id, self.title)
    }

    /// What its box says below the heading.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(kernel) = &self.kernel {
            lines.push(format!("grid {}, block {}", extent(kernel.grid), extent(kernel.block)));
            lines.extend((kernel.shared > 0).then(|| format!("{} bytes shared", kernel.shared)));
        }
        for (verb, names) in [("reads", &self.reads), ("writes", &self.writes)] {
            lines.extend((!names.is_empty()).then(|| format!("{verb} {}", listed(names))));
        }
        lines.extend(self.details.iter().cloned());
        lines.extend(
            self.site
                .iter()
                .map(|site| format!("{}:{}", site.file.rsplit('/').next().unwrap_or_default(), site.line)),
        );
        lines
    }
}

fn extent(axes: [u32; 3]) -> String {
    let used = axes.iter().rposition(|axis| *axis != 1).unwrap_or(0);
    axes[..=used].iter().map(u32::to_string).collect::<Vec<_>>().join("x")
}

/// The first few of `items`, and how many more there are.
pub(super) fn listed(items: &[impl ToString]) -> String {
    const MOST: usize = 8;
    let first = items.iter().take(MOST).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if items.len() > MOST { format!("{first} and {} more", items.len() - MOST) } else { first }
}

/// `text` without the characters that would steer a terminal, or that XML forbids.
pub(super) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// Printable lines of at most `width` characters, broken at spaces where possible. Later ones are indented.
pub(super) fn wrapped(text: &str, width: usize) -> Vec<String> {
    const MOST_LINES: usize = 8;
    const INDENT: usize = 2;
    let (mut rest, mut lines) = (printable(text), Vec::new());
    while let Some((end, _)) = rest.char_indices().nth(width) {
        let cut = rest[..end].rfind(' ').filter(|space| *space > end / 3).unwrap_or(end);
        lines.push(rest[..cut].to_owned());
        let tail = if lines.len() + 1 < MOST_LINES { rest[cut..].trim_start() } else { "…" };
        rest = format!("{:INDENT$}{tail}", "");
    }
    lines.push(rest);
    lines
}
