//! Checks what holds across a plan's graphs, visiting each once and expanding none.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use graphlaunch_ir::{MAX_DEPTH, MAX_NODES};

use crate::Plan;
use crate::constants::describe_cycle;
use crate::expression::{INNERMOST, Span};
use crate::step::{Body, Kind, Step};
use crate::{Error, Result};
use graphlaunch_names::suggest;

/// The graph that runs.
pub const MAIN: &str = "main";

#[derive(Default)]
struct Outline<'a> {
    depth: usize,
    /// The steps with nested graphs written out, and each loop's body counted once.
    steps: u64,
    /// The indices that an enclosing loop must supply, each with its first use.
    free: BTreeMap<&'a str, Span>,
}

struct Walk<'a> {
    plan: &'a Plan,
    done: HashMap<&'a str, Rc<Outline<'a>>>,
    /// The graphs being visited, outermost first.
    path: Vec<&'a str>,
    index_names: BTreeSet<&'a str>,
}

pub fn check(plan: &Plan) -> Result<()> {
    if !plan.graphs.contains_key(MAIN) {
        let name = plan.document.name();
        return Err(Error(format!("{name} has nothing to run; add `{MAIN} = [...]` under [graphs]")));
    }
    let mut walk = Walk { plan, done: HashMap::new(), path: Vec::new(), index_names: BTreeSet::new() };
    let main = walk.graph(MAIN, 0)?;
    plan.graphs.keys().try_for_each(|name| walk.graph(name, 0).map(drop))?;
    match main.free.first_key_value() {
        Some((name, span)) => Err(plan.document.error(*span, walk.unbound(name))),
        None => Ok(()),
    }
}

impl<'a> Walk<'a> {
    fn graph(&mut self, name: &'a str, level: usize) -> Result<Rc<Outline<'a>>> {
        if let Some(outline) = self.done.get(name) {
            return Ok(outline.clone());
        }
        self.path.push(name);
        let outline = self.steps(&self.plan.graphs[name], level)?;
        self.path.pop();
        self.done.insert(name, outline.clone());
        Ok(outline)
    }

    fn body(&mut self, body: &'a Body, level: usize) -> Result<Rc<Outline<'a>>> {
        match body {
            Body::Steps(steps) => self.steps(steps, level),
            Body::Graph(name) if self.path.contains(&&*name.text) => {
                let cycle = describe_cycle(&self.path, &name.text);
                let cause = format!("the graph `{}` calls itself: {cycle}", name.text);
                Err(self.plan.document.error(name.span, cause))
            }
            Body::Graph(name) => self.graph(&name.text, level),
        }
    }

    /// The outline of `steps`, which lie inside `level` graphs and loops.
    fn steps(&mut self, steps: &'a [Step], level: usize) -> Result<Rc<Outline<'a>>> {
        let (mut outline, document) = (Outline::default(), &self.plan.document);
        for step in steps {
            let too_deep = || {
                document.error(
                    step.span,
                    format_args!("graphs and loops nest deeper than the limit of {MAX_DEPTH}"),
                )
            };
            let mut free: Vec<_> = step.indices.iter().map(|name| (&*name.text, name.span)).collect();
            let bound = match &step.kind {
                Kind::Repeat { index, .. } => [Some(INNERMOST), index.as_deref()],
                _ => [None, None],
            };
            self.index_names.extend(bound[1]);
            outline.steps += 1;
            for body in step.kind.bodies() {
                let inner =
                    if level < MAX_DEPTH { self.body(body, level + 1)? } else { return Err(too_deep()) };
                outline.depth = outline.depth.max(inner.depth + 1);
                outline.steps += inner.steps;
                let uses = inner.free.iter().map(|(name, span)| (*name, *span));
                free.extend(uses.filter(|(name, _)| !bound.contains(&Some(name))));
            }
            // No nest of loops can supply more, so the rest need not be carried around.
            for (name, span) in free {
                if outline.free.len() <= 2 * MAX_DEPTH {
                    outline.free.entry(name).or_insert(span);
                }
            }
            if level + outline.depth > MAX_DEPTH {
                return Err(too_deep());
            }
            if outline.steps > MAX_NODES {
                let cause = format!(
                    "with its nested graphs written out, the plan passes the limit of {MAX_NODES} steps; use `repeat` for repeated work"
                );
                return Err(document.error(step.span, cause));
            }
        }
        Ok(Rc::new(outline))
    }

    fn unbound(&self, name: &str) -> String {
        let buffers = || self.plan.buffers.iter().map(|buffer| &*buffer.name.text);
        if name == INNERMOST || self.index_names.contains(name) {
            return format!("the loop index `{name}` is used outside its loop");
        }
        if buffers().any(|buffer| buffer == name) {
            return format!("`{name}` is a buffer, but a number is needed here");
        }
        let indices = self.index_names.iter().copied().chain([INNERMOST]);
        let hint = suggest(name, self.plan.constants.names().chain(buffers()).chain(indices));
        format!("there is no buffer, constant or loop index `{name}`; {hint}")
    }
}
