//! What the arithmetic instructions compute.
//!
//! Every instruction has an [`Operation`] for one lane, which defines it. The common ones also have a loop over
//! the whole warp in [`vector`], which a test compares with the operation.

mod bits;
mod compare;
mod convert;
mod integer;
mod real;
pub mod vector;

use crate::modifiers::Modifiers;
use crate::program::Compute;
use crate::registers::{Register, Source, lanes};
use crate::types::Type;

/// The most operands that an operation reads.
const MAX_INPUTS: usize = 4;

type Inputs = [u64; MAX_INPUTS];

/// An instruction's meaning for one lane.
pub struct Operation {
    /// The types of the operands after the destination. They arrive extended to 64 bits.
    pub inputs: Vec<Type>,
    /// The type of the results.
    pub output: Type,
    /// Whether the carry flag is one more input.
    pub reads_carry: bool,
    /// Whether the carry flag takes the second result.
    pub writes_carry: bool,
    evaluate: Box<dyn Fn(Inputs) -> [u64; 2] + Send + Sync>,
}

impl Operation {
    pub fn new(
        output: Type,
        inputs: &[Type],
        evaluate: impl Fn(Inputs) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self::with_two_results(output, inputs, move |inputs| [evaluate(inputs), 0])
    }

    fn with_two_results(
        output: Type,
        inputs: &[Type],
        evaluate: impl Fn(Inputs) -> [u64; 2] + Send + Sync + 'static,
    ) -> Self {
        Self {
            inputs: inputs.into(),
            output,
            reads_carry: false,
            writes_carry: false,
            evaluate: Box::new(evaluate),
        }
    }

    /// The operation of an instruction, if it is one that only computes.
    pub fn of(opcode: &str, modifiers: &mut Modifiers) -> Option<Self> {
        let ty = modifiers.take_type()?;
        match opcode {
            "mov" => Some(Self::new(ty, &[ty], |[a, ..]| a)),
            "cvt" => convert::operation(ty, modifiers),
            "set" | "setp" | "selp" | "slct" | "testp" => compare::operation(opcode, ty, modifiers),
            _ if ty.format().is_some() => real::operation(opcode, ty, modifiers),
            _ => bits::operation(opcode, ty, modifiers).or_else(|| integer::operation(opcode, ty, modifiers)),
        }
    }

    /// Binds the operation to registers, to be evaluated lane by lane.
    pub fn bind(self, results: Vec<Register>, sources: Vec<Source>) -> Compute {
        let types = self.inputs.into_iter().chain([Type::U32]);
        let sources: Vec<(Source, Type)> = sources.into_iter().zip(types).collect();
        let (evaluate, output) = (self.evaluate, self.output);
        Box::new(move |registers, mask| {
            for lane in lanes(mask) {
                let mut inputs = [0; MAX_INPUTS];
                for (input, &(source, ty)) in inputs.iter_mut().zip(&sources) {
                    *input = ty.extend(registers.get(source, lane));
                }
                for (&register, value) in results.iter().zip(evaluate(inputs)) {
                    registers.set(register, lane, output.extend(value));
                }
            }
        })
    }
}
