//! Makes nodes of recorded and of captured steps.

use graphlaunch_ir::{Callee, Choice, ForeignKind, Launch, Op, Printer, Program, Site, Step};
use graphlaunch_model::occupancy;
use graphlaunch_names::{readable, short};
use graphlaunch_runtime::backend::RecordedNode;

use super::analysis::analyze;
use super::sheet::{Edge, Kernel, Node, Sheet};
use crate::Facts;

/// The most nodes in a drawing, and the most sheets inside one another.
pub(super) const MAX_NODES: usize = 10_000;
const MAX_DEPTH: usize = 24;

/// Makes the sheets of one drawing, and numbers their nodes.
pub(super) struct Drafter<'a> {
    pub program: &'a Program,
    pub printer: Printer<'a>,
    facts: &'a Facts<'a>,
    nodes: usize,
    depth: usize,
}

impl<'a> Drafter<'a> {
    pub fn new(program: &'a Program, facts: &'a Facts<'a>) -> Self {
        Self { program, printer: Printer::new(program), facts, nodes: 0, depth: 0 }
    }

    /// A sheet with a node for as many of `items` as there is room for.
    pub fn sheet<T>(&mut self, items: &[T], mut draw: impl FnMut(&mut Self, &T) -> Node) -> Sheet {
        let mut nodes = Vec::new();
        self.depth += 1;
        for item in items {
            if self.nodes >= MAX_NODES || self.depth > MAX_DEPTH {
                break;
            }
            self.nodes += 1;
            nodes.push(Node { id: self.nodes, ..draw(self, item) });
        }
        self.depth -= 1;
        Sheet { omitted: items.len() - nodes.len(), nodes, ..Sheet::default() }
    }

    /// Steps in recorded order.
    pub fn recorded(&mut self, steps: &[Step]) -> Sheet {
        let draw = |this: &mut Self, step: &Step| {
            let (mut node, program) = (this.step(step, false), this.program);
            node.bodies.extend(step.op.blocks().iter().map(|block| this.recorded(&program[*block])));
            if let Op::Switch(switch) = &step.op {
                label_cases(&mut node.bodies, switch.choice);
            }
            node
        };
        self.sheet(steps, draw).chained()
    }

    /// A step without the bodies that it runs. `waits` says that a kernel runs as its twin.
    pub fn step(&mut self, step: &Step, waits: bool) -> Node {
        let op = &step.op;
        let mut node =
            Node { title: self.program.title(op), site: written_at(&step.site), ..Node::default() };
        match op {
            Op::Repeat(_) | Op::Switch(_) | Op::Conditional(_) => {
                return Node { title: self.printer.op(op), ..node };
            }
            Op::Launch(launch) => self.add_launch(&mut node, launch, waits),
            Op::Foreign(foreign) if foreign.kind == ForeignKind::Capture => match &self.facts.captures {
                Ok(captures) => {
                    node.bodies.extend(captures.get(&foreign.id).map(|nodes| self.captured(nodes)))
                }
                Err(why) => node.details.push((*why).into()),
            },
            Op::Foreign(foreign) if foreign.kind.is_formula() => {
                let words = self.facts.formulas[foreign.id].text.split_whitespace();
                node.details.push(words.collect::<Vec<_>>().join(" "));
            }
            Op::Fill { .. } => node.title = self.printer.op(op),
            _ => {}
        }
        let guard = if let Op::Launch(launch) = op { launch.guard.as_ref() } else { None };
        op.each_slice(|slice, access| {
            let name = self.printer.slice(slice);
            for (is_used, names) in [(access.reads, &mut node.reads), (access.writes, &mut node.writes)] {
                if is_used && guard != Some(slice) && !names.contains(&name) {
                    names.push(name.clone());
                }
            }
        });
        node.details.extend(op.unknown_effects().map(|why| format!("may touch anything: {why}")));
        node
    }

    fn add_launch(&self, node: &mut Node, launch: &Launch, waits: bool) {
        let (name, mut usage) = (self.program.callee_name(launch.callee), None);
        if let Callee::Kernel(kernel) = launch.callee {
            node.title = format!("launch {}", short(name));
            usage = self.facts.kernels.get(kernel.index()).map(|kernel| {
                kernel.twin.filter(|_| waits || launch.guard.is_some()).unwrap_or(kernel.plain)
            });
        }
        let shared = launch.shared + usage.map_or(0, |usage| usage.static_shared);
        let registers = usage.and_then(|usage| usage.registers);
        node.kernel = Some(self.kernel(name.into(), [launch.grid, launch.block], shared, registers));
        node.details.extend(launch.cooperative.then(|| "cooperative".into()));
        node.details
            .extend(launch.cluster.map(|axes| format!("clusters of {}", axes.iter().product::<u32>())));
        node.details.extend(launch.guard.as_ref().map(|_| "idle once the loop has ended".into()));
    }

    fn kernel(
        &self,
        name: String,
        [grid, block]: [[u32; 3]; 2],
        shared: u32,
        registers: Option<u32>,
    ) -> Kernel {
        let blocks = grid.iter().map(|axis| u64::from(*axis)).product();
        let waves =
            occupancy(self.facts.device.architecture, block.iter().product(), registers.unwrap_or(0), shared)
                .map(|found| (found.waves(blocks, self.facts.device.multiprocessors), found.limiter));
        Kernel { name, grid, block, shared, registers, waves }
    }

    fn captured(&mut self, nodes: &[RecordedNode]) -> Sheet {
        analyze(self.sheet(nodes, |this, recorded| {
            let kernel = recorded.kernel.as_ref().map(|kernel| {
                this.kernel(readable(&kernel.symbol), kernel.shape, kernel.shared, Some(kernel.registers))
            });
            let after = recorded.after.iter().map(|edge| Edge {
                from: edge.from,
                relaxed: edge.relaxed,
                ..Edge::default()
            });
            Node {
                title: kernel
                    .as_ref()
                    .map_or(recorded.kind.into(), |kernel| format!("launch {}", short(&kernel.name))),
                kernel,
                after: after.collect(),
                bodies: (!recorded.inner.is_empty())
                    .then(|| this.captured(&recorded.inner))
                    .into_iter()
                    .collect(),
                ..Node::default()
            }
        }))
    }
}

/// The steps that the compiler adds of its own accord have no line.
pub(super) fn written_at(site: &Site) -> Option<Site> {
    (site.line > 0).then(|| site.clone())
}

pub(super) fn label_cases(cases: &mut [Sheet], choice: Choice) {
    for (position, case) in cases.iter_mut().enumerate() {
        case.label = match (choice, position) {
            (Choice::While, _) => String::new(),
            (Choice::If, 0) => "then".into(),
            (Choice::If, _) => "else".into(),
            (Choice::Case, _) => format!("case {position}"),
        };
    }
}
