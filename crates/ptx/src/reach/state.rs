//! What is known of a thread's registers at one point of a kernel.

use super::span::{Integer, Span};

/// The most limits that are remembered. A test is nearly always used at once.
const MAX_LIMITS: usize = 64;

/// What a register may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// Nothing has written it.
    Unset,
    /// A number that was not made from an address.
    Number(Span),
    /// One of the launch's pointers, plus bytes.
    Pointer(usize, Span),
    /// An address in a variable of any space.
    Variable,
    Unknown,
}

impl Value {
    pub const ANY_NUMBER: Self = Self::Number(Span::ANY);

    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unset, value) | (value, Self::Unset) => value,
            (Self::Number(one), Self::Number(other)) => Self::Number(one.hull(other)),
            (Self::Pointer(pointer, one), Self::Pointer(same, other)) if pointer == same => {
                Self::Pointer(pointer, one.hull(other))
            }
            (Self::Variable, Self::Variable) => Self::Variable,
            _ => Self::Unknown,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Number(one), Self::Number(other)) => Self::Number(one.plus(other)),
            (Self::Pointer(pointer, one), Self::Number(other))
            | (Self::Number(one), Self::Pointer(pointer, other)) => Self::Pointer(pointer, one.plus(other)),
            (Self::Variable, Self::Number(_)) | (Self::Number(_), Self::Variable) => Self::Variable,
            _ => Self::Unknown,
        }
    }

    fn widened(self) -> Self {
        match self {
            Self::Number(_) => Self::ANY_NUMBER,
            Self::Pointer(pointer, _) => Self::Pointer(pointer, Span::ANY),
            other => other,
        }
    }
}

/// If `predicate` is `outcome`, then `register`, read as `ty`, is in `span`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    pub predicate: usize,
    pub outcome: bool,
    pub register: usize,
    pub ty: Integer,
    pub span: Span,
}

#[derive(Clone)]
pub struct State {
    pub registers: Vec<Value>,
    pub limits: Vec<Limit>,
}

impl State {
    pub fn write(&mut self, register: usize, value: Value) {
        self.registers[register] = value;
        self.limits.retain(|limit| limit.predicate != register && limit.register != register);
    }

    pub fn remember(&mut self, limits: Vec<Limit>) {
        self.limits.extend(limits);
        self.limits.drain(..self.limits.len().saturating_sub(MAX_LIMITS));
    }

    /// The state of the threads in which `predicate` is `outcome`, unless there can be none.
    pub fn given(mut self, predicate: usize, outcome: bool) -> Option<Self> {
        for limit in
            self.limits.iter().filter(|limit| (limit.predicate, limit.outcome) == (predicate, outcome))
        {
            if let Value::Number(span) = &mut self.registers[limit.register] {
                *span = span.read_as(limit.ty).intersection(limit.span)?;
            }
        }
        Some(self)
    }

    /// Adds the threads of another path, and says whether that changed anything. At the head of a loop, a
    /// register that changes may hold any number, so that the analysis ends.
    pub fn merge(&mut self, other: &Self, is_loop: bool) -> bool {
        let limits = self.limits.len();
        self.limits.retain(|limit| other.limits.contains(limit));
        let mut changed = limits != self.limits.len();
        for (own, other) in self.registers.iter_mut().zip(&other.registers) {
            let merged = own.or(*other);
            if merged != *own {
                *own = if is_loop { merged.widened() } else { merged };
                changed = true;
            }
        }
        changed
    }
}
