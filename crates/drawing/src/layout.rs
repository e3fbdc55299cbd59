//! Places boxes and wires on a grid of characters, which the text and the SVG both paint.
//!
//! Nodes are assigned to columns, so that a chain runs straight down. Any other edge leaves by a *track*, its
//! source's own line in the gap below its row, and arrives by a *rail*, its target's own line in the gutter
//! left of its column. So no wire crosses a box.

use super::sheet::{Sheet, SheetEdge, SheetNode, listed, wrapped};

/// The longest line in a box.
const LINE: usize = 46;
/// What a box's border and padding take on each side.
const MARGIN: usize = 2;
const COLUMN_GAP: usize = 2;
/// The most rails in a gutter, and the most edges that a box explains. A box still names all of them.
const MAX_RAILS: usize = 6;
const MAX_EXPLAINED: usize = 8;

/// A column and a row.
pub(super) type Point = [usize; 2];

#[derive(Default)]
pub(super) struct Picture {
    pub size: Point,
    /// Outer ones first.
    pub frames: Vec<Frame>,
    pub labels: Vec<(Point, String)>,
    pub wires: Vec<Wire>,
}

pub(super) struct Frame {
    pub corner: Point,
    pub size: Point,
    /// It goes in the top row.
    pub heading: String,
    pub critical: bool,
    pub has_bodies: bool,
}

/// It starts in its source's bottom row, and ends with an arrow in the cell before its target.
pub(super) struct Wire {
    pub points: Vec<Point>,
    pub relaxed: bool,
    pub critical: bool,
}

/// The room that a picture has.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The width that columns are chosen for. Rails may add to it.
    pub width: usize,
    /// The highest number of a node that is drawn.
    pub nodes: usize,
}

impl Picture {
    fn insert(&mut self, other: Self, offset: Point) {
        let shift = |point: Point| [point[0] + offset[0], point[1] + offset[1]];
        self.size = [0, 1].map(|axis| self.size[axis].max(shift(other.size)[axis]));
        self.frames
            .extend(other.frames.into_iter().map(|frame| Frame { corner: shift(frame.corner), ..frame }));
        self.labels.extend(other.labels.into_iter().map(|(point, text)| (shift(point), text)));
        let wires = other.wires.into_iter();
        self.wires
            .extend(wires.map(|wire| Wire { points: wire.points.into_iter().map(shift).collect(), ..wire }));
    }

    pub fn append(&mut self, other: Self) {
        self.insert(other, [0, self.size[1]]);
    }

    /// Adds `text` below all else.
    pub fn write(&mut self, text: &str, width: usize) {
        for line in wrapped(text, width) {
            self.size = [self.size[0].max(line.chars().count()), self.size[1] + 1];
            self.labels.push(([0, self.size[1] - 1], line));
        }
    }
}

/// A sheet with its label above and its notes below.
pub(super) fn lay_out(sheet: &Sheet, limits: Limits) -> Picture {
    let has_room = limits.width >= LINE + 2 * MARGIN;
    let nodes = &sheet.nodes[..sheet.nodes.partition_point(|node| has_room && node.id <= limits.nodes)];
    let mut picture = Picture::default();
    if !sheet.label.is_empty() {
        picture.write(&format!("{}:", sheet.label), LINE);
    }
    picture.append(arrange(nodes, boxes(sheet, nodes, limits), limits.width));
    let omitted = sheet.omitted + sheet.nodes.len() - nodes.len();
    if omitted > 0 {
        picture.write(&format!("… and {omitted} more, not drawn"), LINE);
    }
    let width = picture.size[0].max(LINE);
    sheet.notes.iter().for_each(|note| picture.write(note, width));
    picture
}

/// A box for each node. Those without bodies have one width.
fn boxes(sheet: &Sheet, nodes: &[SheetNode], limits: Limits) -> Vec<Picture> {
    let contents: Vec<_> = nodes.iter().map(|node| contents(sheet, node, limits)).collect();
    let width =
        |(heading, inside): &(String, Picture)| inside.size[0].max(heading.chars().count() + 1) + 2 * MARGIN;
    let plain = nodes.iter().zip(&contents).filter(|(node, _)| node.bodies.is_empty());
    let least = plain.map(|(_, contents)| width(contents)).max().unwrap_or(0);
    let frame = |(node, contents): (&SheetNode, (String, Picture))| {
        let (size, (heading, inside)) =
            ([width(&contents).max(least), contents.1.size[1].max(1) + 2], contents);
        let frame = Frame {
            corner: [0, 0],
            size,
            heading,
            critical: node.critical,
            has_bodies: !node.bodies.is_empty(),
        };
        let mut picture = Picture { size, frames: vec![frame], ..Picture::default() };
        picture.insert(inside, [MARGIN, 1]);
        picture
    };
    nodes.iter().zip(contents).map(frame).collect()
}

fn contents(sheet: &Sheet, node: &SheetNode, limits: Limits) -> (String, Picture) {
    let (mut inside, mut heading) = (Picture::default(), wrapped(&node.heading(), LINE - 1).into_iter());
    let first = heading.next().unwrap_or_default();
    heading.chain(node.lines()).chain(edge_lines(sheet, node)).for_each(|line| inside.write(&line, LINE));
    let limits = Limits { width: limits.width - 2 * MARGIN, ..limits };
    // Each body takes some lines even if it is empty, and a switch may have any number.
    let bodies = node.bodies.len().min(limits.nodes);
    node.bodies[..bodies].iter().for_each(|body| inside.append(lay_out(body, limits)));
    if bodies < node.bodies.len() {
        inside.write(&format!("… and {} more cases, not drawn", node.bodies.len() - bodies), LINE);
    }
    (first, inside)
}

/// What a box says of its edges. A lone plain one without a reason needs no words.
fn edge_lines(sheet: &Sheet, node: &SheetNode) -> Vec<String> {
    let (mut lines, source) = (Vec::new(), |edge: &SheetEdge| sheet.nodes[edge.from].id);
    if matches!(&node.after[..], [only] if only.remarks().is_empty() && sheet.nodes[only.from + 1].id == node.id)
    {
        return lines;
    }
    for (carried, when) in [(false, ""), (true, " (last pass)")] {
        let edges: Vec<&SheetEdge> = node.after.iter().filter(|edge| edge.carried == carried).collect();
        let explained =
            edges.iter().take(MAX_EXPLAINED).take_while(|edge| !edge.remarks().is_empty()).count();
        lines.extend(
            edges[..explained].iter().map(|edge| format!("after {}{when}: {}", source(edge), edge.remarks())),
        );
        let others: Vec<usize> = edges[explained..].iter().map(|edge| source(edge)).collect();
        lines.extend((!others.is_empty()).then(|| format!("after {}{when}", listed(&others))));
    }
    lines
}

#[derive(Clone, Copy)]
struct GridPosition {
    column: usize,
    row: usize,
    /// The node straight above it, if an edge comes from there.
    above: Option<usize>,
    track: Option<usize>,
    rail: Option<usize>,
}

/// Deals the nodes into at most `columns` columns, each as high up as its edges allow.
fn deal(nodes: &[SheetNode], columns: usize) -> Vec<GridPosition> {
    let (mut places, mut tails): (Vec<GridPosition>, Vec<usize>) = Default::default();
    for (position, node) in nodes.iter().enumerate() {
        let open = node.edges().filter(|edge| tails.contains(&edge.from));
        let above = open.min_by_key(|edge| (!edge.critical, places[edge.from].column)).map(|edge| edge.from);
        let mut row = node.edges().map(|edge| places[edge.from].row + 1).max().unwrap_or(0);
        let shortest = tails.iter().copied().min_by_key(|tail| places[*tail].row);
        let column = match above.or(shortest.filter(|_| tails.len() >= columns)) {
            Some(tail) => {
                row = row.max(places[tail].row + 1);
                places[tail].column
            }
            None => {
                tails.push(position);
                tails.len() - 1
            }
        };
        tails[column] = position;
        places.push(GridPosition { column, row, above, track: None, rail: None });
    }
    places
}

/// Gives tracks and rails to the edges that are not straight.
fn route(nodes: &[SheetNode], places: &mut [GridPosition]) {
    let mut tracks = vec![0; nodes.len()];
    // For each gutter, the row at which each rail's last use ends.
    let mut gutters: Vec<Vec<usize>> = vec![Vec::new(); nodes.len()];
    for (position, node) in nodes.iter().enumerate() {
        let GridPosition { column, row, above, .. } = places[position];
        let sources = || node.edges().map(|edge| edge.from).filter(|from| Some(*from) != above);
        let Some(top) = sources().map(|from| places[from].row).min() else { continue };
        let rails = &mut gutters[column];
        let rail = rails.iter().position(|end| *end <= top).unwrap_or(rails.len());
        if rail == MAX_RAILS {
            continue;
        }
        rails.resize(rails.len().max(rail + 1), 0);
        (rails[rail], places[position].rail) = (row, Some(rail));
        for from in sources() {
            let GridPosition { row, track, .. } = &mut places[from];
            track.get_or_insert_with(|| {
                tracks[*row] += 1;
                tracks[*row] - 1
            });
        }
    }
}

fn arrange(nodes: &[SheetNode], boxes: Vec<Picture>, width: usize) -> Picture {
    let widest = boxes.iter().map(|picture| picture.size[0]).max().unwrap_or(0);
    let mut places = deal(nodes, ((width + COLUMN_GAP) / (widest + COLUMN_GAP)).max(1));
    route(nodes, &mut places);

    let [mut widths, mut gutters, mut heights, mut tracks] = [(); 4].map(|()| vec![0; nodes.len()]);
    let grow = |size: &mut usize, least: usize| *size = least.max(*size);
    for ((place, picture), node) in places.iter().zip(&boxes).zip(nodes) {
        grow(&mut widths[place.column], picture.size[0]);
        grow(&mut gutters[place.column], place.rail.map_or(0, |rail| 2 * rail + 3));
        grow(&mut heights[place.row], picture.size[1]);
        grow(&mut tracks[place.row], place.track.map_or(0, |track| track + 1));
        // A dashed line needs a cell besides its arrow.
        node.edges().filter(|edge| edge.relaxed).for_each(|edge| grow(&mut tracks[places[edge.from].row], 1));
    }
    let (mut lefts, mut tops, mut end) = (Vec::new(), Vec::new(), [0, 0]);
    for line in 0..nodes.len() {
        lefts.push(end[0] + gutters[line]);
        tops.push(end[1]);
        end = [lefts[line] + widths[line] + COLUMN_GAP, tops[line] + heights[line] + tracks[line] + 1];
    }

    let mut picture = Picture::default();
    for (node, place) in nodes.iter().zip(&places) {
        let [left, top] = [lefts[place.column], tops[place.row]];
        for edge in node.edges() {
            let source = places[edge.from];
            let start @ [stem, _] =
                [lefts[source.column] + MARGIN, tops[source.row] + boxes[edge.from].size[1] - 1];
            let points = match (source.track, place.rail) {
                _ if place.above == Some(edge.from) => vec![start, [stem, top - 1]],
                (Some(track), Some(rail)) => {
                    let (track, rail) = (tops[source.row] + heights[source.row] + track, left - 3 - 2 * rail);
                    vec![start, [stem, track], [rail, track], [rail, top + 1], [left - 1, top + 1]]
                }
                _ => continue,
            };
            picture.wires.push(Wire { points, relaxed: edge.relaxed, critical: edge.critical });
        }
    }
    for (own, place) in boxes.into_iter().zip(places) {
        picture.insert(own, [lefts[place.column], tops[place.row]]);
    }
    picture
}

/// A whole drawing: its title, its boxes, a key to the marks that it uses, and its notes.
pub(super) fn page(drawing: &super::Drawing, limits: Limits) -> Picture {
    let (mut page, graph) = (Picture::default(), lay_out(&drawing.sheet, limits));
    let key = [
        (graph.frames.is_empty(), "there are no steps"),
        (
            graph.wires.iter().any(|wire| wire.relaxed),
            "a dashed edge is relaxed: the later kernel starts early, and waits on the device",
        ),
        (graph.frames.iter().any(|frame| frame.critical), "a heavy box is on the critical path"),
    ];
    let width = graph.size[0].clamp(80, 120);
    page.write(&drawing.title, width);
    page.append(graph);
    let key = key.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text);
    key.chain(drawing.notes.iter().map(String::as_str)).for_each(|line| page.write(line, width));
    page
}
