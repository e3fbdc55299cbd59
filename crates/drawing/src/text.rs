//! Paints a layout with box-drawing characters.

use super::Drawing;
use super::layout::{Frame, Limits, Point, Wire, page};

const LIMITS: Limits = Limits { width: 110, nodes: 60 };

const UP: usize = 1;
const DOWN: usize = 2;
const LEFT: usize = 4;
const RIGHT: usize = 8;
/// The character for each set of directions.
const JOINTS: [char; 16] = [' ', '│', '│', '│', '─', '┘', '┐', '┤', '─', '└', '┌', '├', '─', '┴', '┬', '┼'];

#[derive(Clone, Copy, Default)]
struct Cell {
    /// It hides any wire.
    character: Option<char>,
    directions: usize,
    /// Whether a wire turns here, so that lines join rather than cross.
    turns: bool,
    /// The directions that plain edges take.
    solid: usize,
}

impl Cell {
    fn character(self) -> char {
        let crosses = !self.turns && self.directions == UP | DOWN | LEFT | RIGHT;
        let directions = if crosses { UP | DOWN } else { self.directions };
        self.character.unwrap_or(match (JOINTS[directions], self.solid & directions) {
            ('│', 0) => '┆',
            ('─', 0) => '╌',
            (joint, _) => joint,
        })
    }
}

struct Canvas(Vec<Vec<Cell>>);

impl Canvas {
    fn write(&mut self, [x, y]: Point, text: &str) {
        self.0[y][x..]
            .iter_mut()
            .zip(text.chars())
            .for_each(|(cell, character)| cell.character = Some(character));
    }

    fn frame(&mut self, frame: &Frame) {
        let ([x, y], [width, height]) = (frame.corner, frame.size);
        let [level, upright, a, b, c, d] = if frame.critical {
            ["━", "┃", "┏", "┓", "┗", "┛"]
        } else {
            ["─", "│", "┌", "┐", "└", "┘"]
        };
        let side = level.repeat(width - 2);
        self.write([x, y], &format!("{a}{side}{b}"));
        self.write([x + 1, y], &format!(" {} ", frame.heading));
        for row in y + 1..y + height - 1 {
            self.write([x, row], upright);
            self.write([x + width - 1, row], upright);
        }
        self.write([x, y + height - 1], &format!("{c}{side}{d}"));
    }

    fn wire(&mut self, wire: &Wire) {
        let [mut x, mut y] = wire.points[0];
        self.write([x, y], if matches!(self.0[y][x].character, Some('━' | '┯')) { "┯" } else { "┬" });
        let mut mark = |[x, y]: Point, direction: usize, turns: bool| {
            let cell = &mut self.0[y][x];
            cell.directions |= direction;
            cell.solid |= if wire.relaxed { 0 } else { direction };
            cell.turns |= turns;
        };
        for corner in &wire.points[1..] {
            while [x, y] != *corner {
                let (next, out, back) = match *corner {
                    [_, row] if row > y => ([x, y + 1], DOWN, UP),
                    [column, _] if column > x => ([x + 1, y], RIGHT, LEFT),
                    _ => ([x - 1, y], LEFT, RIGHT),
                };
                mark([x, y], out, false);
                mark(next, back, next == *corner);
                [x, y] = next;
            }
        }
        self.write([x, y], if wire.points.len() == 2 { "▼" } else { "►" });
    }
}

pub(super) fn render(drawing: &Drawing) -> String {
    let picture = page(drawing, LIMITS);
    let mut canvas = Canvas(vec![vec![Cell::default(); picture.size[0]]; picture.size[1]]);
    picture.frames.iter().for_each(|frame| canvas.frame(frame));
    picture.labels.iter().for_each(|(point, text)| canvas.write(*point, text));
    picture.wires.iter().for_each(|wire| canvas.wire(wire));
    let line = |row: Vec<Cell>| {
        row.into_iter().map(Cell::character).collect::<String>().trim_end().to_owned() + "\n"
    };
    canvas.0.into_iter().map(line).collect()
}
