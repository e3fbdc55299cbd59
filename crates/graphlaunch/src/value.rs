//! Numbers that may depend on a loop's index or on a parameter.

use graphlaunch_ir::{Expr, Number, Operator, Var};
use half::{bf16, f16};

/// A loop's index or a graph's parameter. Arithmetic on it gives a [`Value`].
#[derive(Clone, Copy, Debug)]
pub struct Variable(pub(crate) Var);

/// A number, or arithmetic over [`Variable`]s that is worked out for each pass.
///
/// Integers are exact and divide as in C. Anything with a real number in it is computed in `f64`.
/// The result takes the type of the place where it is used, and is an error if it does not fit.
#[derive(Clone, Debug)]
pub struct Value(pub(crate) Expr);

impl Value {
    /// The lesser of two values.
    #[must_use]
    pub fn min(self, other: impl Into<Self>) -> Self {
        Self(self.0.binary(Operator::Min, other.into().0))
    }

    /// The greater of two values.
    #[must_use]
    pub fn max(self, other: impl Into<Self>) -> Self {
        Self(self.0.binary(Operator::Max, other.into().0))
    }

    /// The square root, a real number.
    #[must_use]
    pub fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }
}

impl From<Variable> for Value {
    fn from(variable: Variable) -> Self {
        Self(Expr::Var(variable.0))
    }
}

macro_rules! numbers {
    ($make:expr; $($ty:ty),*) => {$(
        impl From<$ty> for Value {
            fn from(number: $ty) -> Self {
                Self($make(number))
            }
        }
    )*};
}

fn real(number: impl Into<f64>) -> Expr {
    Expr::Number(Number::Real(number.into()))
}

numbers!(Expr::int; i8, u8, i16, u16, i32, u32, i64, u64, isize, usize);
numbers!(real; f16, bf16, f32, f64);

macro_rules! operators {
    ($($trait:ident $method:ident $operator:ident),*) => {$(
        operators!(@for Value, $trait $method $operator);
        operators!(@for Variable, $trait $method $operator);
    )*};
    (@for $left:ty, $trait:ident $method:ident $operator:ident) => {
        impl<R: Into<Value>> std::ops::$trait<R> for $left {
            type Output = Value;

            fn $method(self, right: R) -> Value {
                Value(Value::from(self).0.binary(Operator::$operator, right.into().0))
            }
        }
    };
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder);
