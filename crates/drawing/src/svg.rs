//! Paints a layout as an image that needs no other file.

use super::Drawing;
use super::layout::{Frame, Limits, Point, Wire, page};

const LIMITS: Limits = Limits { width: 200, nodes: 500 };
/// The pixels of a cell, and those around the picture.
const CELL: Point = [8, 18];
const BORDER: usize = 12;
/// How far a box reaches into its bottom row, which holds no text.
const FOOT: usize = 6;

const PRELUDE: &str = r##"<style>
text { font: 13px ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #1f2937; white-space: pre }
.heading { font-weight: bold }
rect { fill: #e8f0fe; stroke: #5b6b82 }
rect.outer { fill: #64748b; fill-opacity: 0.06; stroke: #a3aec0 }
polyline { fill: none; stroke: #475569; stroke-width: 1.4; stroke-linejoin: round; marker-end: url(#arrow) }
.relaxed { stroke-dasharray: 4 3 }
rect.critical, polyline.critical { stroke: #c2410c; stroke-width: 2.4 }
</style>
<marker id="arrow" refX="8" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z" fill="#475569"/></marker>
"##;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn pixels(point: Point) -> Point {
    [0, 1].map(|axis| BORDER + point[axis] * CELL[axis])
}

fn classes(all: [(&str, bool); 2]) -> String {
    all.into_iter().filter(|(_, applies)| *applies).map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

fn label(point: Point, text: &str, attributes: &str) -> String {
    let [x, y] = pixels(point);
    format!("<text x=\"{x}\" y=\"{}\"{attributes}>{}</text>\n", y + CELL[1] - 3, escape(text))
}

fn frame(frame: &Frame) -> String {
    let ([x, y], [left, top]) = (pixels(frame.corner), frame.corner);
    format!(
        "<rect x=\"{x}\" y=\"{}\" width=\"{}\" height=\"{}\" rx=\"5\" class=\"{}\"/>\n{}",
        y + 1,
        frame.size[0] * CELL[0],
        (frame.size[1] - 1) * CELL[1] + FOOT - 1,
        classes([("outer", frame.has_bodies), ("critical", frame.critical)]),
        label([left + 2, top], &frame.heading, " class=\"heading\"")
    )
}

fn wire(wire: &Wire) -> String {
    let centre = |point: &Point| [0, 1].map(|axis| pixels(*point)[axis] + CELL[axis] / 2);
    let mut points: Vec<Point> = wire.points.iter().map(centre).collect();
    // The ends touch the boxes.
    let (last, axis) = (points.len() - 1, usize::from(points.len() == 2));
    points[0][1] -= CELL[1] / 2 - FOOT;
    points[last][axis] += CELL[axis] / 2;
    let points: Vec<String> = points.iter().map(|[x, y]| format!("{x},{y}")).collect();
    let class = classes([("relaxed", wire.relaxed), ("critical", wire.critical)]);
    format!("<polyline points=\"{}\" class=\"{class}\"/>\n", points.join(" "))
}

pub(super) fn render(drawing: &Drawing) -> String {
    let picture = page(drawing, LIMITS);
    let [width, height] = pixels(picture.size).map(|pixels| pixels + BORDER);
    let mut image = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">\n\
         {PRELUDE}<path d=\"M0 0H{width}V{height}H0z\" fill=\"white\"/>\n"
    );
    image.extend(picture.frames.iter().map(frame));
    image.extend(picture.wires.iter().map(wire));
    image.extend(picture.labels.iter().map(|(point, text)| label(*point, text, "")));
    image + "</svg>\n"
}
