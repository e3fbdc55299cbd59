//! Trying tilings against the model.

use std::collections::HashMap;

use graphlaunch_model::DeviceProfile;

use super::Loop;
use super::body::Axes;
use super::exchange::{Exchange, Traffic};
use super::layout::{Cover, Layout, Tiling};
use super::model::Demand;

const DEPTHS: &[u64] = &[2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 50, 100, 250, 1000];
const THREADS: &[usize] =
    &[1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 48, 64, 128, 256, 512, 1024];
const MAX_PATCH: usize = 48;
/// Longer launches would gain nothing, and would keep a run from being interrupted.
const LONGEST_LAUNCH_MICROSECONDS: f64 = 5000.0;

/// A tiling and what the model makes of it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rated {
    /// The tiling.
    pub tiling: Tiling,
    /// What it asks of the device.
    pub demand: Demand,
    /// The time of a pass, averaged over the whole loop if its count is known.
    pub microseconds_a_pass: f64,
}

impl Loop<'_> {
    /// The tilings worth considering, each at its best depth, the model's best first.
    pub fn rate(&self, passes_hint: Option<u64>) -> Vec<Rated> {
        let most = Layout::most_passes(&self.body).min(passes_hint.unwrap_or(u64::MAX));
        let mut depths: Vec<u64> = DEPTHS.iter().copied().filter(|depth| *depth < most).collect();
        depths.push(most);

        let mut rated = Vec::new();
        for cells in self.patches() {
            let mut traffics: HashMap<(Axes<bool>, bool), Traffic> = HashMap::new();
            for threads in self.blocks(cells) {
                let shallow = Tiling { threads, cells, passes: 2 };
                let kind = (threads.map(|threads| threads == 1), shallow.shuffles());
                let traffic =
                    traffics.entry(kind).or_insert_with(|| Exchange::new(&self.body, &shallow).traffic);
                let mut best: Option<Rated> = None;
                for &passes in &depths {
                    let Some(next) = self.rate_one(Tiling { passes, ..shallow }, traffic, passes_hint) else {
                        break;
                    };
                    match best.map(|best| next.microseconds_a_pass / best.microseconds_a_pass) {
                        Some(1.5..) => break,
                        Some(1.0..) => {}
                        _ => best = Some(next),
                    }
                }
                rated.extend(best);
            }
        }
        rated.sort_by(|one, other| one.microseconds_a_pass.total_cmp(&other.microseconds_a_pass));
        rated
    }

    /// What `tiling` asks of the device, if it suits the loop.
    pub fn demand(&self, tiling: &Tiling) -> Option<Demand> {
        let layout = Layout::new(&self.body, tiling)?;
        Demand::new(&self.body, &layout, &Exchange::new(&self.body, tiling).traffic, self.device)
    }

    fn rate_one(&self, tiling: Tiling, traffic: &Traffic, passes_hint: Option<u64>) -> Option<Rated> {
        let demand = Demand::new(&self.body, &Layout::new(&self.body, &tiling)?, traffic, self.device)?;
        let launch = demand.microseconds();
        let passes = passes_hint.unwrap_or(tiling.passes);
        let last = u64::from(self.body.leaves_more && passes_hint.is_some());
        let untiled = (passes % tiling.passes).max(last);
        let total = (passes / tiling.passes) as f64 * launch + untiled as f64 * self.untiled_microseconds;
        let rated = Rated { tiling, demand, microseconds_a_pass: total / passes as f64 };
        (launch <= LONGEST_LAUNCH_MICROSECONDS.max(16.0 * self.untiled_microseconds)).then_some(rated)
    }

    fn patches(&self) -> Vec<Axes<usize>> {
        let [layers, rows, columns] = self.body.domain;
        let sizes = |extent: usize| {
            let sizes = [1, 2, 3, 4, 6, 8, 12].into_iter().filter(move |size| *size < extent);
            sizes.chain((extent <= 12).then_some(extent))
        };
        let widths: &[usize] = if layers * rows == 1 { &[1, 2, 4, 8, 16] } else { &[1, 2, 4] };
        let widths = || widths.iter().copied().filter(|width| *width < 2 * columns);
        let all = sizes(layers).flat_map(|z| sizes(rows).flat_map(move |y| widths().map(move |x| [z, y, x])));
        all.filter(|cells| cells.iter().product::<usize>() <= MAX_PATCH).collect()
    }

    /// The blocks to try for a patch: those whose tiles are not far from square along the axes they cut.
    fn blocks(&self, cells: Axes<usize>) -> Vec<Axes<usize>> {
        let whole: Axes<usize> = std::array::from_fn(|axis| self.body.domain[axis].div_ceil(cells[axis]));
        let [along_z, along_y, along_x] = [0, 1, 2].map(|axis| {
            let mut counts: Vec<usize> =
                THREADS.iter().copied().filter(|count| *count < whole[axis]).collect();
            counts.push(whole[axis]);
            if axis == 2 && whole[axis] < 32 && !whole[axis].is_power_of_two() {
                counts.push(whole[axis].next_power_of_two());
            }
            counts.retain(|count| Cover::new(&self.body, axis, *count, cells[axis], 2).is_some());
            counts
        });
        let most = DeviceProfile::MAX_THREADS as usize;
        let least = whole.iter().product::<usize>().min(64);
        let is_compact = |threads: &Axes<usize>| {
            let size = |axis: usize| threads[axis] * cells[axis];
            let is_cut = |axis: &usize| threads[*axis] < whole[*axis];
            let shortest = (0..3).filter(is_cut).map(size).min().unwrap_or(usize::MAX);
            (0..3).filter(is_cut).all(|axis| size(axis) <= if axis == 2 { 4 } else { 2 } * shortest)
        };
        let mut blocks = Vec::new();
        for &z in &along_z {
            for &y in along_y.iter().take_while(|y| z * **y <= most) {
                let fitting = along_x.iter().filter(|x| (least..=most).contains(&(z * y * **x)));
                blocks.extend(fitting.map(|&x| [z, y, x]).filter(is_compact));
            }
        }
        blocks
    }
}
