//! Writes a drawing in Graphviz's language. A node with bodies is a cluster, headed by that node.

use super::Drawing;
use super::sheet::{Sheet, SheetEdge, SheetNode, wrapped};

const CRITICAL: &str = ", color=\"#c2410c\", penwidth=2.5";

/// A label of lines that are flush left. Graphviz reads entities even in a quoted string.
fn quoted(lines: impl IntoIterator<Item = String>, width: usize) -> String {
    let escape = |line: String| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;") + "\\l";
    format!(
        "\"{}\"",
        lines.into_iter().flat_map(|line| wrapped(&line, width)).map(escape).collect::<String>()
    )
}

fn remarks(sheet: &Sheet) -> impl Iterator<Item = String> {
    let omitted = (sheet.omitted > 0).then(|| format!("… and {} more, not drawn", sheet.omitted));
    omitted.into_iter().chain(sheet.notes.iter().cloned())
}

/// The node that an edge must leave from, for its target to be placed below all of `node`.
fn exit(node: &SheetNode) -> usize {
    node.bodies.iter().rev().find_map(|body| body.nodes.last()).map_or(node.id, exit)
}

fn edge(from: &SheetNode, to: &SheetNode, edge: &SheetEdge) -> String {
    let words =
        [edge.carried.then(|| "next pass".to_owned()), Some(edge.remarks()).filter(|text| !text.is_empty())];
    let mut attributes = format!("label={}", quoted(words.into_iter().flatten(), 40));
    for (applies, attribute) in
        [(edge.relaxed, ", style=dashed"), (edge.critical, CRITICAL), (edge.carried, ", constraint=false")]
    {
        attributes += if applies { attribute } else { "" };
    }
    for (end, node) in [("ltail", from), ("lhead", to)] {
        if !node.bodies.is_empty() && from.id != to.id {
            attributes += &format!(", {end}=cluster{}", node.id);
        }
    }
    format!("n{} -> n{} [{attributes}];\n", exit(from), to.id)
}

fn write(out: &mut String, sheet: &Sheet) {
    for node in &sheet.nodes {
        let (id, critical) = (node.id, if node.critical { CRITICAL } else { "" });
        let label = quoted([node.heading()].into_iter().chain(node.lines()), 70);
        if node.bodies.is_empty() {
            *out += &format!("n{id} [label={label}{critical}];\n");
        } else {
            let notes = quoted(node.bodies.iter().flat_map(remarks), 70);
            *out += &format!(
                "subgraph cluster{id} {{\ngraph [label={notes}, color=gray, penwidth=1{critical}];\n"
            );
            *out += &format!("n{id} [label={label}, shape=plain];\n");
            for body in &node.bodies {
                write(out, body);
                let label = quoted(Some(body.label.clone()).filter(|label| !label.is_empty()), 40);
                for first in body.nodes.iter().filter(|inner| inner.edges().next().is_none()) {
                    *out +=
                        &format!("n{id} -> n{} [label={label}, style=dotted, arrowhead=none];\n", first.id);
                }
            }
            *out += "}\n";
        }
    }
    for node in &sheet.nodes {
        out.extend(node.after.iter().map(|own| edge(&sheet.nodes[own.from], node, own)));
    }
}

pub(super) fn render(drawing: &Drawing) -> String {
    let lines = [drawing.title.clone()]
        .into_iter()
        .chain(remarks(&drawing.sheet))
        .chain(drawing.notes.iter().cloned());
    let font = "fontname=monospace, fontsize=10";
    let mut out = format!(
        "digraph {{\ngraph [label={}, labelloc=b, labeljust=l, compound=true, {font}];\nnode [shape=box, {font}];\nedge [{font}];\n",
        quoted(lines, 100)
    );
    write(&mut out, &drawing.sheet);
    out + "}\n"
}
