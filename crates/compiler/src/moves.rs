//! Decides which copies and fills run as kernels of our own.

use graphlaunch_ir::{
    Access, BufferId, Builtin, Callee, Expr, Launch, Op, Operator, Pointer, Program, Scalar, ScalarType,
    Schedule, Site, Slice, Step, Storage,
};

/// Up to this size a move's cost is its launch, which a kernel behind a relaxed edge cuts.
const SMALL_BYTES: u64 = 1 << 20;
const THREADS: u64 = 256;
/// Enough blocks to fill any device; the kernels stride over the rest.
const MAX_BLOCKS: u64 = 4096;

pub(crate) fn lower(schedule: &mut Schedule, relaxing: bool) {
    let program = &schedule.program;
    let pays = |slice: &Slice| {
        let buffer = &program[slice.buffer];
        let small = slice.len.count().is_some_and(|len| len * buffer.ty.size() as u64 <= SMALL_BYTES);
        relaxing && small && !matches!(buffer.storage, Storage::Pinned | Storage::Constant)
    };
    // A copy or fill node cannot be patched to or from zero length.
    let varies = |slice: &Slice| slice.len.constant().is_none();
    for stage in &mut schedule.stages {
        stage.steps.retain(|step| !matches!(&step.op, Op::Copy { to, .. } | Op::Fill { to, .. } if to.len.count() == Some(0)));
        for step in &mut stage.steps {
            let constant = |slice: &Slice| program[slice.buffer].storage == Storage::Constant;
            match &step.op {
                Op::Copy { from, to } if constant(from) || constant(to) => {}
                Op::Copy { from, to } if varies(from) || varies(to) || pays(from) && pays(to) => {
                    step.op =
                        mover(program, Builtin::Copy, &[(to, Access::WRITE), (from, Access::READ)], None);
                }
                Op::Fill { value, to }
                    if !constant(to)
                        && (varies(to) || pays(to) || !is_memset(value, program[to.buffer].ty)) =>
                {
                    step.op = mover(program, Builtin::Fill, &[(to, Access::WRITE)], Some(value));
                }
                _ => {}
            }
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

/// The step that exchanges the memory of two buffers, unless they are empty.
pub fn exchange(program: &Program, one: BufferId, other: BufferId, site: &Site) -> Option<Step> {
    let (one, other) = (Slice::whole(program, one), Slice::whole(program, other));
    let op =
        mover(program, Builtin::Exchange, &[(&one, Access::READ_WRITE), (&other, Access::READ_WRITE)], None);
    (one.len.count() != Some(0)).then(|| Step { op, site: site.clone() })
}

fn mover(program: &Program, builtin: Builtin, operands: &[(&Slice, Access)], value: Option<&Expr>) -> Op {
    let first = operands[0].0;
    let ty = program[first.buffer].ty;
    let size = ty.size() as u64;
    let is_aligned = |(slice, _): &(&Slice, Access)| {
        let offsets = [slice.start.count(), slice.len.count()];
        program[slice.buffer].address.is_multiple_of(16)
            && offsets.iter().all(|count| count.is_some_and(|count| (count * size).is_multiple_of(16)))
    };
    // Swaps rename only buffers that are aligned alike, so the width holds under any renaming.
    let width = if value.is_none() && operands.iter().all(is_aligned) { 16 } else { size };
    let words = first.len.clone().binary(Operator::Divide, Expr::int(width / size));
    let most_words = words.count().unwrap_or(program[first.buffer].elements() as u64);

    let mut bytes = vec![0; 24];
    let mut scalars = Vec::new();
    for (offset, ty, value) in [(8, ty, value), (16, ScalarType::U64, Some(&words))] {
        match value.map(|value| (value, value.constant().and_then(|number| number.to_bits(ty)))) {
            Some((_, Some(bits))) => bytes[offset..offset + 8].copy_from_slice(&bits.to_le_bytes()),
            Some((value, None)) => scalars.push(Scalar { offset, ty, value: value.clone() }),
            None => {}
        }
    }
    let pointers = operands.iter().enumerate().map(|(position, (slice, access))| Pointer {
        offset: 8 * position,
        slice: (*slice).clone(),
        access: *access,
    });
    Op::Launch(Box::new(Launch {
        callee: Callee::Builtin(builtin, width as u8),
        grid: [most_words.div_ceil(THREADS).clamp(1, MAX_BLOCKS) as u32, 1, 1],
        block: [most_words.next_multiple_of(32).clamp(32, THREADS) as u32, 1, 1],
        shared: 0,
        bytes,
        pointers: pointers.collect(),
        scalars,
        variables: Vec::new(),
        prints: false,
        unknown: None,
    }))
}
