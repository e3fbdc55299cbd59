//! Makes sheets of what the compiler made, with each loop folded to one pass.

use std::collections::HashMap;

use graphlaunch_ir::{
    self as ir, BodyId, Builtin, Callee, Choice, Expr, Item, Loop, NodeId, Op, PrimaryMap, Reason, Slice,
    StageId,
};

use super::analysis::analyze;
use super::sheet::{Sheet, SheetEdge, SheetNode, listed};
use super::steps::{Drafter, MAX_NODES, label_cases, written_at};
use crate::Compilation;

/// A region's nodes, sorted by the body that they are in.
struct Bodies<'a> {
    nodes: &'a PrimaryMap<NodeId, ir::Node>,
    members: HashMap<Option<BodyId>, Vec<NodeId>>,
}

impl<'a> Bodies<'a> {
    fn new(nodes: &'a PrimaryMap<NodeId, ir::Node>) -> Self {
        let mut members: HashMap<_, Vec<NodeId>> = HashMap::new();
        nodes.iter().for_each(|(position, node)| members.entry(node.parent).or_default().push(position));
        Self { nodes, members }
    }

    fn of(&self, parent: Option<BodyId>) -> &[NodeId] {
        self.members.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The state of the loop whose pass this node ends, if it is the test of a flag.
    fn tested(&self, position: NodeId) -> Option<&Slice> {
        let Op::Launch(launch) = &self.nodes[position].step.op else { return None };
        let state =
            launch.pointers.first().filter(|_| matches!(launch.callee, Callee::Builtin(Builtin::Test, _)));
        state.map(|pointer| &pointer.to.slice)
    }

    /// The nodes in one pass of a WHILE node's body, and the passes in that body. A later pass is
    /// either written out with guards, or is one IF node.
    fn passes(&self, body: &[NodeId]) -> (usize, usize) {
        let Some(last) = body.iter().position(|member| self.tested(*member).is_some()) else {
            return (body.len(), 1);
        };
        let inside = body.iter().flat_map(|member| self.of(Some(BodyId { node: *member, case: 0 })));
        let tests =
            body.iter().chain(inside).filter(|member| self.tested(**member) == self.tested(body[last]));
        (last + 1, tests.count())
    }
}

impl Drafter<'_> {
    /// The pieces that the host runs in order.
    pub fn items(&mut self, compilation: &Compilation<'_>, items: &[Item]) -> Sheet {
        let items: Vec<&Item> = items.iter().filter(|item| !does_nothing(compilation, item)).collect();
        self.sheet(&items, |this, item| match item {
            Item::Stage(stage) => this.stage(compilation, *stage),
            Item::Break(step) => this.step(step, false),
            Item::Loop(repeat, body) => {
                let node = this.repeat(compilation, "host loop", repeat);
                SheetNode { bodies: vec![this.items(compilation, body)], ..node }
            }
            Item::Switch(flag, choice, cases) => {
                let title = format!("host {}", this.printer.choice(*choice, flag));
                let mut bodies: Vec<Sheet> = cases.iter().map(|case| this.items(compilation, case)).collect();
                label_cases(&mut bodies, *choice);
                SheetNode { title, bodies, ..SheetNode::default() }
            }
        })
        .chained(|earlier| {
            let has_break = items[earlier..][..2].iter().any(|item| matches!(item, Item::Break(_)));
            Some(if has_break { "break" } else { "launched later" })
        })
    }

    fn repeat(&mut self, compilation: &Compilation<'_>, verb: &str, repeat: &Loop) -> SheetNode {
        let passes = self.printer.passes(&count(compilation, repeat), repeat.index, repeat.stop.as_ref());
        SheetNode {
            title: format!("{verb} {passes}"),
            site: written_at(&repeat.site),
            ..SheetNode::default()
        }
    }

    fn stage(&mut self, compilation: &Compilation<'_>, position: StageId) -> SheetNode {
        let compiled = compilation.compiled;
        let (stage, program) = (&compiled.schedule.stages[position], self.program);
        let mut node = match &stage.repeat {
            Some(repeat) => self.repeat(compilation, "repeat", repeat),
            None => SheetNode { title: "once".into(), ..SheetNode::default() },
        };
        let moved: Vec<_> = stage.renaming.displaced().map(|(buffer, _)| &program[buffer].name).collect();
        node.details.extend((!moved.is_empty()).then(|| format!("swaps by renaming: {}", listed(&moved))));
        node.details.extend(
            stage.pacing.iter().map(|pacing| format!("the host follows in blocks of {}", pacing.block)),
        );

        // A second pass shows the edges between passes.
        let is_repeated = stage.repeat.is_some() && stage.steps.len() <= MAX_NODES;
        let region = compiled.outline(position, 1 + u64::from(is_repeated));
        let bodies = Bodies::new(&region.nodes);
        let (pass, next) = bodies.of(None).split_at(stage.steps.len());
        node.bodies.push(self.pass(&bodies, pass, next));
        node
    }

    /// The nodes of `pass`, with the edges that lead from them into `next`, which is the same again or empty.
    fn pass(&mut self, bodies: &Bodies<'_>, pass: &[NodeId], next: &[NodeId]) -> Sheet {
        let mut sheet = self.sheet(pass, |this, member| this.compiled_node(bodies, *member));
        let (drawn, program) = (&pass[..sheet.nodes.len()], self.program);
        for (position, node) in sheet.nodes.iter_mut().enumerate() {
            let own = &bodies.nodes[pass[position]];
            let again = next.get(position).map(|member| (&bodies.nodes[*member], true));
            for (target, carried) in [(own, false)].into_iter().chain(again) {
                node.after.extend(target.after.iter().rev().filter_map(|(edge, reason)| {
                    Some(SheetEdge {
                        from: drawn.binary_search(&edge.from).ok()?,
                        reason: Some(program.reason_text(as_in(*reason, &target.step.op, &own.step.op))),
                        relaxed: edge.is_relaxed(),
                        carried,
                        critical: false,
                    })
                }));
            }
        }
        analyze(sheet)
    }

    fn compiled_node(&mut self, bodies: &Bodies<'_>, position: NodeId) -> SheetNode {
        let own = &bodies.nodes[position];
        let mut node = self.step(&own.step, own.waits());
        let Op::Conditional(conditional) = &own.step.op else { return node };
        for body in (0..conditional.bodies.len()).map(|case| bodies.of(Some(BodyId { node: position, case })))
        {
            let (length, passes) =
                if conditional.choice == Choice::While { bodies.passes(body) } else { (body.len(), 1) };
            node.details.extend((passes > 1).then(|| format!("one pass of a block of {passes}")));
            let is_written_out = passes > 1 && bodies.tested(body[body.len() - 1]).is_some();
            let next = body.get(length..2 * length).filter(|_| is_written_out);
            node.bodies.push(self.pass(bodies, &body[..length], next.unwrap_or_default()));
        }
        label_cases(&mut node.bodies, conditional.choice);
        node
    }
}

/// A loop's count, as a number if the present parameters settle it. Tiling makes long expressions of them.
fn count(compilation: &Compilation<'_>, repeat: &Loop) -> Expr {
    let passes = repeat.count.eval_count(&|var| compilation.parameters.get(&var).copied());
    passes.map_or_else(|_| repeat.count.clone(), Expr::int)
}

/// Whether `item` is empty or makes no pass, as do the remainders that a tiled loop turns out not to need.
fn does_nothing(compilation: &Compilation<'_>, item: &Item) -> bool {
    let Item::Stage(stage) = item else { return false };
    let stage = &compilation.compiled.schedule.stages[*stage];
    stage.steps.is_empty() && stage.renaming.is_identity()
        || stage.repeat.as_ref().is_some_and(|repeat| count(compilation, repeat).count() == Some(0))
}

/// The reason for an edge into `later`, in the names that the same step has as `first`, before any swap.
fn as_in(reason: Reason, later: &Op, first: &Op) -> Reason {
    let Reason::Conflict(buffer, hazard) = reason else { return reason };
    let buffers = |op: &Op| {
        let mut found = Vec::new();
        op.each_slice(|slice, _| found.push(slice.buffer));
        found
    };
    let same = buffers(later).into_iter().zip(buffers(first)).find(|(renamed, _)| *renamed == buffer);
    Reason::Conflict(same.map_or(buffer, |(_, original)| original), hazard)
}
