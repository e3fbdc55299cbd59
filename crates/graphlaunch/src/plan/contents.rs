//! Makes a plan's buffers and gives them their first contents.

use graphlaunch_ir::{Number, ScalarType};

use super::Plan;
use crate::buffer::Room;
use crate::loaded::Named;
use crate::{Buffer, Device, Error, Result, Untyped};
use graphlaunch_plan::buffers::{Settled, Start};

pub(super) fn check_room(plan: &Plan, buffers: &[Settled<'_>], device: &Device) -> Result<()> {
    let mut room = Room::of(device);
    buffers.iter().try_for_each(|Settled { spec, bytes, .. }| {
        room.take(&spec.name.text, spec.storage, *bytes).map_err(|error| plan.locate(spec.name.span, error))
    })
}

pub(super) fn create(
    plan: &Plan,
    settled: &Settled<'_>,
    device: &Device,
    notes: &mut Vec<String>,
) -> Result<Named> {
    let Settled { spec, layout, start, .. } = settled;
    let locate = |error| plan.locate(spec.name.span, error);
    let buffer =
        device.allocate(&spec.name.text, layout.ty, layout.shape.clone(), spec.storage).map_err(locate)?;
    let named = Named::new(spec.name.text.clone(), buffer.clone(), layout.clone());
    match start {
        Start::Zeros => {}
        Start::Fill(value) => generate(&buffer, |_| *value).map_err(locate)?,
        Start::Random(bounds) => {
            let seed = seed(&spec.name.text);
            generate(&buffer, |position| between(*bounds, layout.ty, random(seed, position)))
                .map_err(locate)?;
        }
        Start::File(name) => {
            let read = named.read(&plan.directory.join(&name.text));
            notes.extend(read.map_err(|error| plan.locate(name.span, error))?);
        }
        Start::Input(path) => notes.extend(named.fill_from(path)?),
    }
    Ok(named)
}

/// Sets each element from its position, a piece at a time so that the host needs little memory.
fn generate(buffer: &Buffer<Untyped>, element: impl Fn(u64) -> Number) -> Result<()> {
    const PIECE: usize = 1 << 20;
    let (allocation, mut bytes) = (&buffer.part.allocation, Vec::new());
    for start in (0..buffer.len()).step_by(PIECE) {
        bytes.clear();
        for position in start..buffer.len().min(start + PIECE) {
            let bits = graphlaunch_compiler::number_bits(element(position as u64), allocation.ty);
            bytes.extend_from_slice(&bits.map_err(Error::input)?.to_le_bytes()[..allocation.ty.size()]);
        }
        allocation.write(start, &bytes)?;
    }
    Ok(())
}

// Users' results depend on the three functions below, which docs/plans.md specifies. They must never change.

/// The 64-bit FNV-1a hash.
fn seed(name: &str) -> u64 {
    name.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Output `position`, from 0, of SplitMix64.
fn random(seed: u64, position: u64) -> u64 {
    let state = seed.wrapping_add((position + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

fn between(bounds: [Number; 2], ty: ScalarType, random: u64) -> Number {
    if !ty.is_float()
        && let [Some(least), Some(most)] = bounds.map(Number::as_whole)
    {
        return Number::Int(least + ((u128::from(random) * (most - least + 1) as u128) >> 64) as i128);
    }
    let ([least, most], fraction) =
        (bounds.map(Number::as_real), (random >> 11) as f64 / (1u64 << 53) as f64);
    Number::Real((least + (most - least) * fraction).min(most))
}
