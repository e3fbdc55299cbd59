//! Draws a sweep as SVG: time against batch size, which is on a logarithmic axis.

use std::path::Path;

use graphlaunch::ErrorKind;

use super::sweep::{Point, Sweep};
use crate::failure::{Failure, Result};
use crate::format;

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 440.0;
/// The edges of the area inside the axes.
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 76.0;
const BOTTOM: f64 = HEIGHT - 54.0;

/// Writes the drawing, whole or not at all.
pub fn write(path: &Path, sweep: &Sweep<'_>) -> Result<()> {
    graphlaunch_arrays::write_file(path, |out| out.write_all(draw(sweep).as_bytes()))
        .map_err(|error| Failure::new(ErrorKind::Other, format!("cannot write {}: {error}", path.display())))
}

struct Canvas {
    svg: String,
    /// The largest batch and the longest time on the axes.
    most: (f64, f64),
}

impl Canvas {
    fn x(&self, batch: u64) -> f64 {
        LEFT + 16.0 + (RIGHT - LEFT - 32.0) * (batch as f64).ln() / self.most.0.ln()
    }

    fn y(&self, seconds: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * seconds / self.most.1
    }

    fn line(&mut self, points: &[(f64, f64)], style: &str) {
        let points: Vec<String> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        self.svg += &format!("<polyline points='{}' fill='none' {style}/>\n", points.join(" "));
    }

    fn text(&mut self, (x, y): (f64, f64), anchor: &str, text: &str) {
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        self.svg += &format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n");
    }
}

fn draw(sweep: &Sweep<'_>) -> String {
    let sizes: Vec<u64> = sweep.batches.iter().filter_map(|point| point.batch).collect();
    let times = sweep
        .batches
        .iter()
        .flat_map(|point| [point.measured_seconds, point.predicted_seconds.unwrap_or(0.0)]);
    let longest =
        times.chain([sweep.plain.measured_seconds, sweep.auto.measured_seconds]).fold(1e-9, f64::max);
    let tick = round_up(longest / 6.0);
    let ticks = (longest / tick).floor() as u32 + 1;
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{HEIGHT}' viewBox='0 0 {WIDTH} {HEIGHT}' \
         font-family='sans-serif' font-size='12'>\n<rect width='{WIDTH}' height='{HEIGHT}' fill='white'/>\n"
    );
    let largest = sizes.last().copied().unwrap_or_default().max(2);
    let mut canvas = Canvas { svg, most: (largest as f64, tick * f64::from(ticks)) };

    let caveat = if sweep.subject.origin.simulated { ": this says nothing about a GPU" } else { "" };
    canvas.text(
        (LEFT, 24.0),
        "start",
        &format!("Time to compile and run {}{caveat}", sweep.subject.in_words()),
    );
    draw_axes(&mut canvas, &sizes, tick, ticks);

    let curve = |time: fn(&Point) -> Option<f64>| -> Vec<(f64, f64)> {
        sweep
            .batches
            .iter()
            .filter_map(|point| Some((canvas.x(point.batch?), canvas.y(time(point)?))))
            .collect()
    };
    let level = |point: &Point| [LEFT, RIGHT].map(|x| (x, canvas.y(point.measured_seconds))).to_vec();
    let measured = curve(|point| Some(point.measured_seconds));
    let series = [
        ("measured", "stroke='#0072b2'", measured.clone()),
        ("predicted", "stroke='#d55e00' stroke-dasharray='7 4'", curve(|point| point.predicted_seconds)),
        ("auto", "stroke='#009e73'", level(&sweep.auto)),
        ("plain", "stroke='#666666' stroke-dasharray='2 3'", level(&sweep.plain)),
    ];
    for (position, (name, style, points)) in
        series.iter().filter(|(.., points)| !points.is_empty()).enumerate()
    {
        let (x, style) = (LEFT + 120.0 * position as f64, format!("{style} stroke-width='2'"));
        canvas.line(points, &style);
        canvas.line(&[(x, 48.0), (x + 28.0, 48.0)], &style);
        canvas.text((x + 34.0, 52.0), "start", name);
    }
    for (x, y) in measured {
        canvas.svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3.5' fill='#0072b2'/>\n");
    }
    canvas.svg + "</svg>\n"
}

fn draw_axes(canvas: &mut Canvas, sizes: &[u64], tick: f64, ticks: u32) {
    let (scale, unit) = match canvas.most.1 {
        ..2e-3 => (1e6, "µs"),
        ..2.0 => (1e3, "ms"),
        _ => (1.0, "s"),
    };
    for seconds in (0..=ticks).map(|count| tick * f64::from(count)) {
        let y = canvas.y(seconds);
        canvas.line(
            &[(LEFT, y), (RIGHT, y)],
            if seconds == 0.0 { "stroke='black'" } else { "stroke='#e2e2e2'" },
        );
        canvas.text((LEFT - 8.0, y + 4.0), "end", &format!("{} {unit}", format::real(seconds * scale)));
    }
    let mut last_label = f64::MIN;
    for size in sizes {
        let x = canvas.x(*size);
        canvas.line(&[(x, BOTTOM), (x, BOTTOM + 5.0)], "stroke='black'");
        if x - last_label > 30.0 {
            canvas.text((x, BOTTOM + 19.0), "middle", &size.to_string());
            last_label = x;
        }
    }
    canvas.text((LEFT.midpoint(RIGHT), HEIGHT - 12.0), "middle", "passes in one graph");
}

/// The least of 1, 2 and 5 times a power of ten that is at least `value`.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= value).unwrap_or(10.0) * power
}
