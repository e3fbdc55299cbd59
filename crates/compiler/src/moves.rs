//! Decides which copies and fills run as kernels of our own.

use graphlaunch_ir::{
    Access, BufferId, Builtin, Expr, Op, Operator, Program, ScalarType, Schedule, Site, Slice, Step, Storage,
};

use crate::builtins::{Operand, builtin_launch};

/// Up to this size the cost of a copy or fill is its launch, which a kernel behind a relaxed edge reduces.
const SMALL_BYTES: u64 = 1 << 20;
/// The same for a move to or from the host, where a copy engine soon wins.
const SMALL_HOST_BYTES: u64 = 4 << 10;
const THREADS: u64 = 256;
/// Enough blocks to fill any device; the kernels stride over the rest.
const MAX_BLOCKS: u64 = 4096;

pub(crate) fn lower(schedule: &mut Schedule, relaxing: bool) {
    for stage in schedule.stages.values_mut() {
        lower_steps(&schedule.program, &mut stage.steps, relaxing);
    }
}

fn lower_steps(program: &Program, steps: &mut Vec<Step>, relaxing: bool) {
    let pays = |slice: &Slice| {
        let buffer = &program[slice.buffer];
        let limit = if matches!(buffer.storage, Storage::Pinned | Storage::Staging) {
            SMALL_HOST_BYTES
        } else {
            SMALL_BYTES
        };
        relaxing && slice.len.count().is_some_and(|len| len * buffer.ty.size() as u64 <= limit)
    };
    // A copy or fill node cannot be patched to or from zero length.
    let varies = |slice: &Slice| slice.len.constant().is_none();
    steps.retain(
        |step| !matches!(&step.op, Op::Copy { to, .. } | Op::Fill { to, .. } if to.len.count() == Some(0)),
    );
    for step in steps {
        let wants_kernel = match &mut step.op {
            Op::Copy { from, to } => varies(from) || varies(to) || pays(from) && pays(to),
            Op::Fill { value, to } => varies(to) || pays(to) || !is_memset(value, program[to.buffer].ty),
            Op::Conditional(conditional) => {
                conditional.bodies.iter_mut().for_each(|body| lower_steps(program, body, relaxing));
                false
            }
            _ => false,
        };
        if wants_kernel && let Some(kernel) = as_kernel(program, &step.op) {
            step.op = kernel;
        }
    }
}

/// Whether one memset of at most 4-byte words can write `value`.
fn is_memset(value: &Expr, ty: ScalarType) -> bool {
    ty.size() <= 4
        || value
            .constant()
            .and_then(|value| value.to_bits(ty))
            .is_some_and(|bits| bits >> 32 == bits & 0xffff_ffff)
}

/// A copy or a fill as a kernel, unless it touches constant memory, which kernels cannot write.
pub(crate) fn as_kernel(program: &Program, op: &Op) -> Option<Op> {
    let is_constant = |slice: &Slice| program[slice.buffer].storage == Storage::Constant;
    match op {
        Op::Copy { from, to } if !is_constant(from) && !is_constant(to) => Some(mover(
            program,
            Builtin::Copy,
            to,
            Access::WRITE,
            Operand::Memory(from.clone(), Access::READ),
        )),
        Op::Fill { value, to } if !is_constant(to) => Some(mover(
            program,
            Builtin::Fill,
            to,
            Access::WRITE,
            Operand::Number(value.clone(), program[to.buffer].ty),
        )),
        _ => None,
    }
}

/// The step that exchanges the memory of two buffers, unless they are empty.
pub fn exchange(program: &Program, one: BufferId, other: BufferId, site: &Site) -> Option<Step> {
    let (one, other) = (Slice::whole(program, one), Slice::whole(program, other));
    let op = mover(
        program,
        Builtin::Exchange,
        &one,
        Access::READ_WRITE,
        Operand::Memory(other, Access::READ_WRITE),
    );
    (one.len.count() != Some(0)).then(|| Step { op, site: site.clone() })
}

fn mover(program: &Program, builtin: Builtin, first: &Slice, access: Access, second: Operand) -> Op {
    let size = program[first.buffer].ty.size() as u64;
    let is_aligned = |slice: &Slice| {
        let offsets = [slice.start.count(), slice.len.count()];
        program[slice.buffer].address.is_multiple_of(16)
            && offsets.iter().all(|count| count.is_some_and(|count| (count * size).is_multiple_of(16)))
    };
    // Swaps rename only buffers that are aligned alike, so the width holds under any renaming.
    let width = if matches!(&second, Operand::Memory(second, _) if is_aligned(first) && is_aligned(second)) {
        16
    } else {
        size
    };
    let words = first.len.clone().binary(Operator::Divide, Expr::int(width / size));
    let most = words.count().unwrap_or(program[first.buffer].elements() as u64);
    let shape = [
        most.div_ceil(THREADS).clamp(1, MAX_BLOCKS) as u32,
        most.next_multiple_of(32).clamp(32, THREADS) as u32,
    ];
    builtin_launch(
        builtin,
        width as u8,
        shape,
        [Operand::Memory(first.clone(), access), second, Operand::Number(words, ScalarType::U64)],
    )
}
