//! Sweeps that share a launch, and the kernel that runs them.

use graphlaunch_ir::{Expr, ScalarType};
use graphlaunch_model::DeviceProfile;

use super::cells::Cells;
use super::sweep::{
    BLOCK, INSTRUCTIONS_A_BYTE, ONE_BLOCK_WORK, RUN, Sweep, fit_a_kernel, one_block_work, partial_totals,
};
use crate::machine::{self, LAUNCH_MICROSECONDS};
use crate::operation::{Input, Operation};
use crate::writer::{Bound, Writer, c_type, computed_as, emit, rounded};
use crate::{Array, Kernel, Launch, Reduction};

const MAX_SIDE_BY_SIDE: usize = 8;

/// The sweeps of one launch.
pub(super) struct Group {
    sweeps: Vec<Sweep>,
    /// Whether a single block runs them one after another. If not, they are independent and divide the blocks
    /// among them.
    in_turn: bool,
}

fn needs_one_block(sweep: &Sweep) -> bool {
    sweep.reduces() && partial_totals(sweep.cells()).is_none()
}

fn suits_one_block(sweep: &Sweep, arrays: &[Array]) -> bool {
    needs_one_block(sweep)
        || !sweep.reduces() && one_block_work(sweep.operations.iter(), arrays) <= ONE_BLOCK_WORK / 2.0
}

impl Group {
    pub fn all(sweeps: Vec<Sweep>, arrays: &[Array]) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        for sweep in sweeps {
            match groups.last_mut().and_then(|group| Some((group.joined_in_turn(&sweep, arrays)?, group))) {
                Some((in_turn, group)) => {
                    group.in_turn = in_turn;
                    group.sweeps.push(sweep);
                }
                None => groups.push(Self { in_turn: needs_one_block(&sweep), sweeps: vec![sweep] }),
            }
        }
        groups
    }

    /// What `in_turn` would be with `next` added, if it can be.
    fn joined_in_turn(&self, next: &Sweep, arrays: &[Array]) -> Option<bool> {
        let all = || self.sweeps.iter().chain([next]);
        if !fit_a_kernel(all().flat_map(|sweep| &sweep.operations)) {
            return None;
        }
        // Every sweep gets as many blocks as the largest needs, so their sizes should be alike.
        let is_beside = |sweep: &Sweep| {
            let (fewer, more) = (sweep.cells().min(next.cells()), sweep.cells().max(next.cells()));
            !next.operations.iter().any(|operation| sweep.conflicts_with(operation))
                && more <= (2 * fewer).max(32 * BLOCK)
                && more < 1 << 32
        };
        let can_share = !self.in_turn && self.sweeps.len() < MAX_SIDE_BY_SIDE && !all().any(Sweep::reduces);
        if can_share && self.sweeps.iter().all(is_beside) {
            return Some(false);
        }
        all().all(|sweep| suits_one_block(sweep, arrays)).then_some(true)
    }

    pub fn microseconds(&self, arrays: &[Array], device: &DeviceProfile) -> f64 {
        let (mut bytes, mut instructions) = (0.0, 0.0);
        for sweep in &self.sweeps {
            let moved = sweep.loads().into_iter().chain(sweep.stores.iter().copied());
            bytes += moved.map(|id| (arrays[id.0].cells() * arrays[id.0].ty.size()) as f64).sum::<f64>();
            // Neighbours come through the first-level cache, which can be the slower part.
            let read = sweep.operations.iter().flat_map(|operation| &operation.inputs);
            let near = read.filter_map(|input| if let Input::Near(id, _) = input { Some(id) } else { None });
            let near_bytes: usize = near.map(|id| arrays[id.0].ty.size()).sum();
            instructions +=
                sweep.instructions().max(INSTRUCTIONS_A_BYTE * near_bytes as f64) * sweep.cells() as f64;
        }
        let (multiprocessors, turns) =
            if self.in_turn { (1, self.sweeps.len()) } else { (device.multiprocessors, 1) };
        LAUNCH_MICROSECONDS + machine::sweep_microseconds(bytes, instructions, multiprocessors, turns)
    }

    /// The kernel, and its launch but for the kernel's index.
    pub fn write(&self, arrays: &[Array], device: &DeviceProfile) -> (Kernel, Launch) {
        let mut writer = Writer::new(arrays);
        let most_threads = DeviceProfile::MAX_THREADS as usize;
        // With few cells, one for each thread keeps more of the device busy.
        let plenty = if self.in_turn { most_threads } else { device.multiprocessors as usize * most_threads };
        let run = |sweep: &Sweep| {
            // Runs of more than 16 bytes would have each load touch twice the cache lines that it needs.
            let is_wide = || sweep.loads().iter().chain(&sweep.stores).any(|id| arrays[id.0].ty.size() == 8);
            match sweep.cells() > plenty {
                _ if sweep.reduces() => RUN,
                true if is_wide() => RUN / 2,
                true => RUN,
                false => 1,
            }
        };
        let threads = self.sweeps.iter().map(|sweep| sweep.cells().div_ceil(run(sweep))).max().unwrap_or(1);
        let count = self.sweeps.len();

        let (blocks, block) = if self.in_turn {
            for (at, sweep) in self.sweeps.iter().enumerate() {
                writer.line(if at == 0 { "{" } else { "__syncthreads(); {" });
                write_sweep(&mut writer, sweep, run(sweep), "0", Some("blockDim.x"));
                writer.line("}");
            }
            (1, threads.next_multiple_of(32).min(most_threads))
        } else if let Some(blocks) =
            partial_totals(self.sweeps[0].cells()).filter(|_| self.sweeps[0].reduces())
        {
            write_sweep(
                &mut writer,
                &self.sweeps[0],
                RUN,
                "blockIdx.x",
                Some(&format!("gridDim.x * {BLOCK}")),
            );
            (blocks, BLOCK)
        } else {
            // Interleaving their blocks keeps the sweeps near each other in memory, where they often share
            // inputs.
            for (at, sweep) in self.sweeps.iter().enumerate() {
                emit!(writer, "if (blockIdx.x % {count} == {at}) {{");
                write_sweep(&mut writer, sweep, run(sweep), &format!("blockIdx.x / {count}"), None);
                writer.line("}");
            }
            (threads.div_ceil(BLOCK) * count, BLOCK)
        };
        let kind = match &self.sweeps[..] {
            [sweep] if sweep.operations.len() == 1 && sweep.reduces() => "reduce",
            [sweep] if sweep.operations.len() == 1 && sweep.shape().is_some() => "stencil",
            [sweep] if sweep.operations.len() == 1 => "map",
            _ => "fused",
        };
        let (kernel, arguments) = writer.finish(kind, if self.in_turn { most_threads } else { BLOCK }, None);
        let (grid, block) = ([blocks as u32, 1, 1], [block as u32, 1, 1]);
        (kernel, Launch { kernel: 0, grid, block, shared: 0, arguments })
    }
}

/// Each thread of `block` takes `run` neighbouring cells, and with a `stride` in threads, more such runs.
fn write_sweep(writer: &mut Writer, sweep: &Sweep, run: usize, block: &str, stride: Option<&str>) {
    let touched = sweep.operations.iter().flat_map(Operation::reads).map(|id| writer.arrays[id.0].cells());
    let is_huge = touched.chain([sweep.cells()]).any(|cells| cells >= 1 << 30);
    let (index, signed) = if is_huge { (ScalarType::U64, "long long") } else { (ScalarType::U32, "int") };
    let count = writer.number(Expr::int(sweep.cells()), index);
    let index = c_type(index);
    let bind = |operation| writer.bind(operation, |writer, value, ty| writer.number(value.clone(), ty));
    let bound: Vec<Bound> = sweep.operations.iter().map(bind).collect();
    let totals: Vec<Total> = bound.iter().filter_map(|bound| Total::start(writer, bound.operation)).collect();

    let first = format!("{index} first = (({index})({block}) * {BLOCK} + threadIdx.x) * {run}");
    if let Some(stride) = stride {
        writer.line("#pragma unroll 1");
        emit!(writer, "for ({first}; first < {count}; first += {stride} * {run}) {{");
    } else {
        emit!(writer, "const {first};");
        emit!(writer, "if (first < {count}) {{");
    }
    let write_cells = |writer: &mut Writer, first: &str, width: usize| {
        let terms = Cells::write(writer, sweep, &bound, first, width, signed);
        for (total, terms) in totals.iter().zip(terms) {
            for term in terms {
                emit!(writer, "{0} = {1}::of({0}, {term});", total.name, total.how);
            }
        }
    };
    let write_one_by_one = |writer: &mut Writer, unroll: usize| {
        emit!(writer, "#pragma unroll {unroll}");
        emit!(writer, "for (int k = 0; k < {run}; k++) if (first + k < {count}) {{");
        write_cells(writer, "(first + k)", 1);
        writer.line("}");
    };
    if sweep.shape().and_then(<[usize]>::last).is_some_and(|row| !row.is_multiple_of(run)) {
        // A run may straddle rows. Neighbouring threads then take neighbouring cells, if the order is free.
        if totals.is_empty() && stride.is_none() {
            writer.line("}");
            writer.line("#pragma unroll");
            emit!(writer, "for (int k = 0; k < {run}; k++) {{");
            emit!(writer, "const {index} cell = first - threadIdx.x * {} + k * {BLOCK};", run - 1);
            emit!(writer, "if (cell >= {count}) break;");
            write_cells(writer, "cell", 1);
        } else {
            write_one_by_one(writer, run);
        }
    } else if sweep.cells().is_multiple_of(run) {
        write_cells(writer, "first", run);
    } else {
        emit!(writer, "if (first + {run} <= {count}) {{");
        write_cells(writer, "first", run);
        writer.line("} else {");
        write_one_by_one(writer, 1);
        writer.line("}");
    }
    writer.line("}");
    Total::finish(writer, &totals, block);
}

/// A reduction's running total in each thread.
struct Total<'a> {
    operation: &'a Operation,
    name: String,
    ty: &'static str,
    how: &'static str,
    identity: String,
}

impl<'a> Total<'a> {
    fn start(writer: &mut Writer, operation: &'a Operation) -> Option<Self> {
        let reduction = operation.reduction?;
        let scalar = computed_as(writer.arrays[operation.to.0].ty);
        let greatest = u64::MAX >> (64 - 8 * scalar.size() + usize::from(scalar.is_signed_integer()));
        let (how, identity) = match (reduction, scalar.is_float()) {
            (Reduction::Sum, _) => ("gl_sum", "0".into()),
            (Reduction::Min, true) => ("gl_min", "__int_as_float(0x7f800000)".into()),
            (Reduction::Max, true) => ("gl_max", "-__int_as_float(0x7f800000)".into()),
            (Reduction::Min, false) => ("gl_min", format!("{greatest}ull")),
            (Reduction::Max, false) => ("gl_max", format!("~{greatest}ull")),
        };
        let (name, ty) = (writer.fresh_name(), c_type(scalar));
        let identity = format!("({ty})({identity})");
        emit!(writer, "{ty} {name} = {identity};");
        Some(Self { operation, name, ty, how, identity })
    }

    /// Combines the threads' totals, first within each warp, and stores the block's.
    fn finish(writer: &mut Writer, totals: &[Self], block: &str) {
        if totals.is_empty() {
            return;
        }
        for Self { name, ty, how, .. } in totals {
            emit!(writer, "__shared__ {ty} {name}_warps[32];");
            emit!(writer, "{name} = gl_warp_total<{how}>({name});");
            emit!(writer, "if (threadIdx.x % 32 == 0) {name}_warps[threadIdx.x / 32] = {name};");
        }
        writer.line("__syncthreads();");
        writer.line("if (threadIdx.x < 32) {");
        for Self { operation, name, how, identity, .. } in totals {
            emit!(writer, "{name} = threadIdx.x < blockDim.x / 32 ? {name}_warps[threadIdx.x] : {identity};");
            emit!(writer, "{name} = gl_warp_total<{how}>({name});");
            let (to, value) = (writer.target(operation.to), rounded(name, writer.arrays[operation.to.0].ty));
            emit!(writer, "if (threadIdx.x == 0) {to}[{block}] = {value};");
        }
        writer.line("}");
    }
}
