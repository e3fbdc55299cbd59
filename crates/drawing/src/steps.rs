//! Makes nodes of recorded and of captured steps.

use graphlaunch_ir::{
    Callee, Choice, Dag, EntityRef, Launch, Number, Op, Printer, Program, Site, Step, captured,
};
use graphlaunch_model::occupancy;
use graphlaunch_names::{readable, short};

use super::analysis::analyze;
use super::sheet::{Kernel, Sheet, SheetEdge, SheetNode};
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
    pub fn sheet<T>(&mut self, items: &[T], mut draw: impl FnMut(&mut Self, &T) -> SheetNode) -> Sheet {
        let mut nodes = Vec::new();
        self.depth += 1;
        for item in items {
            if self.nodes >= MAX_NODES || self.depth > MAX_DEPTH {
                break;
            }
            self.nodes += 1;
            nodes.push(SheetNode { id: self.nodes, ..draw(self, item) });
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
        self.sheet(steps, draw).chained(|_| None)
    }

    /// A step without the bodies that it runs. `waits` says that a kernel runs as its twin.
    pub fn step(&mut self, step: &Step, waits: bool) -> SheetNode {
        let op = &step.op;
        let mut node =
            SheetNode { title: self.program.title(op), site: written_at(&step.site), ..SheetNode::default() };
        match op {
            Op::Repeat(_) | Op::Switch(_) | Op::Conditional(_) => {
                return SheetNode { title: self.printer.op(op), ..node };
            }
            Op::Launch(launch) => self.add_launch(&mut node, launch, waits),
            Op::Subgraph(subgraph) => node.bodies.push(self.dag(&subgraph.steps, Self::captured_step)),
            Op::Capture(id, _) => match &self.facts.captures {
                Ok(captures) => {
                    node.bodies.extend(captures.get(id).map(|graph| self.dag(graph, Self::captured_node)))
                }
                Err(why) => node.details.push((*why).into()),
            },
            Op::Formula(formula) => {
                let words = formula.text.split_whitespace();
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

    /// Gives `node` the title and the kernel of `launch`.
    fn add_kernel(&self, node: &mut SheetNode, launch: &Launch, waits: bool) {
        // A grid that varies is drawn as it is on the first pass.
        let first_values =
            |var| Some(self.program.initial_values().get(&var).copied().unwrap_or(Number::Int(0)));
        let shape = [launch.grid.eval(&first_values).unwrap_or([0; 3]), launch.block];
        let (name, mut usage) = (self.program.callee_name(launch.callee), None);
        match launch.callee {
            Callee::Kernel(kernel) => {
                node.title = format!("launch {}", short(name));
                usage = self.facts.kernels.get(kernel).map(|kernel| {
                    kernel.twin.filter(|_| waits || launch.guard.is_some()).unwrap_or(kernel.plain)
                });
            }
            Callee::Borrowed(kernel) => {
                let borrowed = self.borrowed(&self.program[kernel].kernel, shape, launch.shared);
                (node.title, node.kernel) = (borrowed.title, borrowed.kernel);
                return;
            }
            Callee::Builtin(..) => {}
        }
        let shared = launch.shared + usage.map_or(0, |usage| usage.static_shared);
        node.kernel = Some(self.kernel(name.into(), shape, shared, usage.and_then(|usage| usage.registers)));
    }

    fn add_launch(&self, node: &mut SheetNode, launch: &Launch, waits: bool) {
        self.add_kernel(node, launch, waits);
        node.details.extend((!launch.grid.exprs().is_empty()).then(|| "its grid varies".into()));
        node.details.extend(launch.attributes.is_cooperative().then(|| "cooperative".into()));
        node.details.extend(
            launch.attributes.cluster().map(|axes| format!("clusters of {}", axes.iter().product::<u32>())),
        );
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

    /// A sheet of captured work, with the edges that it came with.
    fn dag<W>(&mut self, dag: &Dag<W>, draw: fn(&mut Self, &W) -> SheetNode) -> Sheet {
        analyze(self.sheet(dag.nodes.as_values_slice(), |this, node| {
            let edge = |edge: &graphlaunch_ir::Edge| SheetEdge {
                from: edge.from.index(),
                reason: Some("as captured".into()),
                relaxed: edge.is_relaxed(),
                ..SheetEdge::default()
            };
            SheetNode { after: node.after.iter().map(edge).collect(), ..draw(this, &node.work) }
        }))
    }

    fn captured_node(&mut self, work: &captured::Work) -> SheetNode {
        match work {
            captured::Work::Launch(launch) => {
                self.borrowed(&launch.kernel, [launch.grid, launch.block], launch.shared)
            }
            captured::Work::Child(child) if !child.nodes.is_empty() => SheetNode {
                title: work.kind().into(),
                bodies: vec![self.dag(child, Self::captured_node)],
                ..SheetNode::default()
            },
            _ => SheetNode { title: work.kind().into(), ..SheetNode::default() },
        }
    }

    /// A step of a subgraph. Its line and its operands are those of the whole, so they are not repeated.
    fn captured_step(&mut self, step: &Step) -> SheetNode {
        let mut node = SheetNode { title: self.program.title(&step.op), ..SheetNode::default() };
        if let Op::Launch(launch) = &step.op {
            self.add_kernel(&mut node, launch, false);
        }
        node
    }

    fn borrowed(&self, kernel: &captured::Kernel, shape: [[u32; 3]; 2], shared: u32) -> SheetNode {
        let kernel = self.kernel(
            readable(&kernel.symbol),
            shape,
            shared + kernel.static_shared,
            Some(kernel.registers),
        );
        SheetNode {
            title: format!("launch {}", short(&kernel.name)),
            kernel: Some(kernel),
            ..SheetNode::default()
        }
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
