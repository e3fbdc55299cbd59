//! The text form of programs, schedules and regions, for messages and for tests.

use std::fmt::{self, Write};

use crate::{
    Builtin, Callee, Choice, Edge, Expr, FormulaKind, Hazard, Item, Op, Operator, Program, Reason, Region,
    Renaming, Schedule, Slice, Step, Stop, Subgraph, Switch, Var,
};

/// Names loop indices `i0`, `i1`, ... in order of appearance, so that the text is repeatable.
pub struct Printer<'a> {
    program: &'a Program,
    indices: Vec<Var>,
    text: String,
}

impl<'a> Printer<'a> {
    /// A printer that has seen no index yet.
    pub fn new(program: &'a Program) -> Self {
        Self { program, indices: Vec::new(), text: String::new() }
    }

    fn var(&mut self, var: Var) -> String {
        if let Some(parameter) = self.program.parameters.iter().find(|parameter| parameter.var == var) {
            return parameter.name.to_string();
        }
        if !self.indices.contains(&var) {
            self.indices.push(var);
        }
        format!("i{}", self.indices.iter().position(|index| *index == var).unwrap_or_default())
    }

    fn expr(&mut self, expr: &Expr) -> String {
        match expr {
            Expr::Number(number) => number.to_string(),
            Expr::Var(var) => self.var(*var),
            Expr::Sqrt(value) => format!("sqrt({})", self.expr(value)),
            Expr::AtMost(value, _) => self.expr(value),
            Expr::Binary(operator, pair) => {
                let (left, right) = (self.expr(&pair.0), self.expr(&pair.1));
                let symbol = match operator {
                    Operator::Min => return format!("min({left}, {right})"),
                    Operator::Max => return format!("max({left}, {right})"),
                    Operator::Add => "+",
                    Operator::Subtract => "-",
                    Operator::Multiply => "*",
                    Operator::Divide => "/",
                    Operator::Remainder => "%",
                    Operator::ShiftLeft => "<<",
                    Operator::ShiftRight => ">>",
                    Operator::Power => return format!("pow({left}, {right})"),
                };
                format!("({left} {symbol} {right})")
            }
        }
    }

    /// A buffer's name, with the start and the length of a part of it.
    pub fn slice(&mut self, slice: &Slice) -> String {
        let name = &self.program[slice.buffer].name;
        if *slice == Slice::whole(self.program, slice.buffer) {
            return name.to_string();
        }
        format!("{name}[{} +: {}]", self.expr(&slice.start), self.expr(&slice.len))
    }

    /// An operation, without the steps inside it.
    pub fn op(&mut self, op: &Op) -> String {
        match op {
            Op::Launch(_)
            | Op::Formula(_)
            | Op::Capture(..)
            | Op::Subgraph(_)
            | Op::PitchedCopy(_)
            | Op::PitchedFill(_)
            | Op::Callback(..)
            | Op::Break(..)
            | Op::ReadBack(..)
            | Op::Record(_)
            | Op::Wait(_) => {
                let mut operands = Vec::new();
                op.each_slice(|slice, access| {
                    let verb = [["passes", "writes"], ["reads", "updates"]][usize::from(access.reads)]
                        [usize::from(access.writes)];
                    operands.push(format!("{verb} {}", self.slice(slice)));
                });
                if let Op::Launch(launch) = op {
                    operands.extend(
                        launch.scalars.iter().map(|scalar| format!("takes {}", self.expr(&scalar.value))),
                    );
                    let grid: Vec<String> = launch.grid.exprs().iter().map(|axis| self.expr(axis)).collect();
                    operands.extend((!grid.is_empty()).then(|| format!("grid {}", grid.join(" x "))));
                    operands.extend(launch.prints.then(|| "prints".into()));
                    operands.extend(launch.guard.as_ref().map(|_| "guarded".into()));
                }
                operands.extend(op.unknown_effects().map(|_| "may touch anything".into()));
                format!("{}({})", self.program.title(op).trim_start_matches("launch "), operands.join(", "))
            }
            Op::Switch(Switch { flag, choice, .. }) => self.choice(*choice, flag),
            Op::Conditional(conditional) => {
                format!("device {}", self.choice(conditional.choice, &conditional.flag))
            }
            Op::Copy { from, to } => format!("copy {} to {}", self.slice(from), self.slice(to)),
            Op::Fill { value, to } => format!("fill {} with {}", self.slice(to), self.expr(value)),
            Op::Repeat(repeat) => {
                format!("repeat {}", self.passes(&repeat.count, repeat.index, repeat.stop.as_ref()))
            }
            Op::Swap(..) | Op::Call(_) | Op::Join => self.program.title(op),
        }
    }

    /// A choice and its flag.
    pub fn choice(&mut self, choice: Choice, flag: &Slice) -> String {
        format!("{} {}", choice_name(choice), self.slice(flag))
    }

    /// A loop's count, index and flag.
    pub fn passes(&mut self, count: &Expr, index: Var, stop: Option<&Stop>) -> String {
        let text = format!("{} as {}", self.expr(count), self.var(index));
        let Some(stop) = stop else { return text };
        format!(
            "{text} {} {} every {}",
            if stop.while_set { "while" } else { "until" },
            self.slice(&stop.flag),
            stop.every
        )
    }

    fn line(&mut self, depth: usize, text: &str) {
        let _ = writeln!(self.text, "{:1$}{text}", "", 2 * depth);
    }

    fn steps(&mut self, steps: &[Step], depth: usize) {
        for step in steps {
            let text = self.op(&step.op);
            self.line(depth, &text);
            if let Op::Subgraph(subgraph) = &step.op {
                self.subgraph(subgraph, depth + 1);
            }
            let program = self.program;
            let bodies: Vec<&[Step]> = match &step.op {
                Op::Conditional(conditional) => conditional.bodies.iter().map(Vec::as_slice).collect(),
                op => op.blocks().iter().map(|block| &*program[*block]).collect(),
            };
            for (position, body) in bodies.into_iter().enumerate() {
                if position > 0 {
                    self.line(depth, "or else");
                }
                self.steps(body, depth + 1);
            }
        }
    }

    fn subgraph(&mut self, subgraph: &Subgraph, depth: usize) {
        for (id, node) in &subgraph.steps.nodes {
            let edges: String = node.after.iter().map(|edge| format!("; {}", arrow(*edge))).collect();
            let text = format!("{id} = {}{edges}", self.op(&node.work.op));
            self.line(depth, &text);
        }
    }

    fn renaming(&mut self, renaming: &Renaming, depth: usize) {
        let name = |buffer: crate::BufferId| &self.program[buffer].name;
        let pairs: Vec<_> = renaming
            .displaced()
            .map(|(buffer, holder)| format!("{} in {}", name(buffer), name(holder)))
            .collect();
        if !pairs.is_empty() {
            self.line(depth, &format!("leaves {}", pairs.join(", ")));
        }
    }

    fn items(&mut self, schedule: &Schedule, items: &[Item], depth: usize) {
        for item in items {
            match item {
                Item::Loop(repeat, body) => {
                    let text = format!(
                        "host loop {}",
                        self.passes(&repeat.count, repeat.index, repeat.stop.as_ref())
                    );
                    self.line(depth, &text);
                    self.items(schedule, body, depth + 1);
                }
                Item::Switch(flag, choice, cases) => {
                    for (position, case) in cases.iter().enumerate() {
                        let text = if position == 0 {
                            format!("host {}", self.choice(*choice, flag))
                        } else {
                            "or else".into()
                        };
                        self.line(depth, &text);
                        self.items(schedule, case, depth + 1);
                    }
                }
                Item::Break(step) => self.steps(std::slice::from_ref(step), depth),
                Item::Stage(stage) => {
                    let stage = &schedule.stages[*stage];
                    let mut text = String::from(if stage.settled { "settled stage" } else { "stage" });
                    if let Some(repeat) = &stage.repeat {
                        let _ = write!(
                            text,
                            " {}",
                            self.passes(&repeat.count, repeat.index, repeat.stop.as_ref())
                        );
                    }
                    if let Some(pacing) = &stage.pacing {
                        let _ = write!(text, " in blocks of {}", pacing.block);
                    }
                    self.line(depth, &text);
                    self.steps(&stage.steps, depth + 1);
                    self.renaming(&stage.renaming, depth + 1);
                }
            }
        }
    }
}

fn arrow(edge: Edge) -> String {
    format!("{} {}", edge.from, if edge.is_relaxed() { "~>" } else { "->" })
}

fn choice_name(choice: Choice) -> &'static str {
    match choice {
        Choice::If => "if",
        Choice::Case => "switch",
        Choice::While => "while",
    }
}

impl Program {
    /// What messages call a launch's kernel.
    pub fn callee_name(&self, callee: Callee) -> &str {
        match callee {
            Callee::Kernel(kernel) => &self[kernel].name,
            Callee::Borrowed(kernel) => &self[kernel].name,
            Callee::Builtin(Builtin::Copy, _) => "copy",
            Callee::Builtin(Builtin::Fill, _) => "fill",
            Callee::Builtin(Builtin::Exchange, _) => "swap",
            Callee::Builtin(Builtin::Begin, _) => "start of the loop",
            Callee::Builtin(Builtin::Test, _) => "test of the flag",
        }
    }

    /// An operation in a few words, for messages.
    pub fn title(&self, op: &Op) -> String {
        match op {
            Op::Launch(launch) if !matches!(launch.callee, Callee::Builtin(..)) => {
                format!("launch {}", self.callee_name(launch.callee))
            }
            Op::Launch(launch) => self.callee_name(launch.callee).into(),
            Op::Copy { from, to } => format!("copy {} to {}", self[from.buffer].name, self[to.buffer].name),
            Op::Fill { to, .. } => format!("fill {}", self[to.buffer].name),
            Op::Swap(one, other) => format!("swap {}, {}", self[*one].name, self[*other].name),
            Op::Call(_) => "nested graph".into(),
            Op::Repeat(_) => "repeat".into(),
            Op::Switch(switch) => choice_name(switch.choice).into(),
            Op::Conditional(conditional) => choice_name(conditional.choice).into(),
            Op::Formula(formula) => match formula.kind {
                FormulaKind::Map => "map".into(),
                FormulaKind::Stencil(_) => "stencil".into(),
                FormulaKind::Reduce(_) => "reduce".into(),
            },
            Op::Capture(..) | Op::Subgraph(_) => "capture".into(),
            Op::PitchedCopy(_) => "copy".into(),
            Op::PitchedFill(_) => "fill".into(),
            Op::Join => "empty node".into(),
            Op::Callback(..) => "callback".into(),
            Op::Break(..) => "host step".into(),
            Op::ReadBack(..) => "read-back".into(),
            Op::Record(_) => "record".into(),
            Op::Wait(_) => "wait".into(),
        }
    }

    /// Why an edge is there, in a few words.
    pub fn reason_text(&self, reason: Reason) -> String {
        match reason {
            Reason::Conflict(buffer, Hazard::ReadAfterWrite) => format!("reads {}", self[buffer].name),
            Reason::Conflict(buffer, Hazard::WriteAfterRead) => format!("overwrites {}", self[buffer].name),
            Reason::Conflict(buffer, Hazard::WriteAfterWrite) => format!("rewrites {}", self[buffer].name),
            Reason::HiddenState => "side effects".into(),
            Reason::Given => "captured".into(),
            Reason::Unknown => "unknown effects".into(),
            Reason::Order => "order".into(),
        }
    }

    /// A region as text: one node a line, `->` for a plain edge and `~>` for a relaxed one.
    pub fn region_text(&self, region: &Region) -> String {
        let mut printer = Printer::new(self);
        for (id, node) in &region.nodes {
            let mut text = format!("{id} = {}", printer.op(&node.step.op));
            for (edge, reason) in &node.after {
                let _ = write!(text, "; {} {}", arrow(*edge), self.reason_text(*reason));
            }
            let depth = std::iter::successors(node.parent, |body| region.nodes[body.node].parent).count();
            printer.line(depth, &text);
        }
        printer.renaming(&region.renaming, 0);
        printer.text
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::new(self);
        printer.steps(&self.main, 0);
        f.write_str(&printer.text)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::new(&self.program);
        printer.items(self, &self.items, 0);
        f.write_str(&printer.text)
    }
}
