//! Writes a drawing as flat lists of nodes and edges. docs/show.md promises these keys.

use serde_json::{Value, json};

use super::Drawing;
use super::sheet::{Kernel, Sheet};

#[derive(Default)]
struct Lists {
    nodes: Vec<Value>,
    edges: Vec<Value>,
    notes: Vec<String>,
    omitted: usize,
}

fn kernel(kernel: &Kernel) -> Value {
    json!({
        "name": kernel.name,
        "grid": kernel.grid,
        "block": kernel.block,
        "shared": kernel.shared,
        "registers": kernel.registers,
        "waves": kernel.waves.map(|(waves, _)| waves),
    })
}

impl Lists {
    /// Adds a sheet, given the node that it is in, and which of that node's bodies it is.
    fn add(&mut self, sheet: &Sheet, inside: Option<(usize, usize)>) {
        self.omitted += sheet.omitted;
        self.notes.extend(sheet.notes.iter().cloned());
        for node in &sheet.nodes {
            self.nodes.push(json!({
                "id": node.id,
                "parent": inside.map(|(parent, _)| parent),
                "body": inside.map(|(_, body)| body),
                "title": node.title,
                "kernel": node.kernel.as_ref().map(kernel),
                "reads": node.reads,
                "writes": node.writes,
                "details": node.details,
                "site": node.site.as_ref().map(ToString::to_string),
                "critical": node.critical,
            }));
            self.edges.extend(node.after.iter().map(|edge| {
                json!({
                    "from": sheet.nodes[edge.from].id,
                    "to": node.id,
                    "reason": edge.reason,
                    "relaxed": edge.relaxed,
                    "carried": edge.carried,
                })
            }));
            node.bodies
                .iter()
                .enumerate()
                .for_each(|(position, body)| self.add(body, Some((node.id, position))));
        }
    }
}

pub(super) fn render(drawing: &Drawing) -> String {
    let mut lists = Lists::default();
    lists.add(&drawing.sheet, None);
    let Lists { nodes, edges, mut notes, omitted } = lists;
    notes.extend(drawing.notes.iter().cloned());
    format!(
        "{}\n",
        json!({ "title": drawing.title, "nodes": nodes, "edges": edges, "omitted": omitted, "notes": notes })
    )
}
