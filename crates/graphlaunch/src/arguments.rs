//! What can be passed to a kernel.

use graphlaunch_ir::{Expr, ScalarType};
use half::{bf16, f16};

use crate::buffer::Part;
use crate::{Buffer, Element, ElementType, Value, Variable, View};

/// One argument of a kernel: made from a buffer, a view, a number, a `bool`, a [`Variable`] or a
/// [`Value`], or by one of the functions here.
#[derive(Clone)]
pub struct Argument(pub(crate) Given);

#[derive(Clone)]
pub(crate) enum Given {
    Memory(Part),
    Address(u64),
    Number(Expr, Typing),
    Bool(bool),
    Bytes(Vec<u8>),
    Fields(Vec<Argument>),
}

/// How much the caller said about a number's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Typing {
    Exact(ScalarType),
    /// A `usize` or an `isize`, whose width depends on the host and so says nothing about the parameter's.
    Integer,
    Any,
}

impl Typing {
    /// Whether the number is a floating-point one, if the caller said.
    pub fn is_float(self) -> Option<bool> {
        match self {
            Self::Exact(ty) => Some(ty.is_float()),
            Self::Integer => Some(false),
            Self::Any => None,
        }
    }
}

impl Argument {
    /// A struct, from its fields in order. They may be buffers, so their effects stay known.
    pub fn fields(fields: impl Arguments) -> Self {
        Self(Given::Fields(fields.into_arguments()))
    }

    /// A `#[repr(C)]` struct, byte for byte.
    pub fn plain<T: bytemuck::NoUninit>(value: &T) -> Self {
        Self(Given::Bytes(bytemuck::bytes_of(value).into()))
    }

    /// A raw device address; 0 is a null pointer. A kernel that dereferences it is ordered against every other
    /// step.
    pub fn address(address: u64) -> Self {
        Self(Given::Address(address))
    }

    /// Passes a value as a number of this type, for a kernel whose signature does not give the type.
    pub fn typed(value: impl Into<Value>, ty: ElementType) -> Self {
        Self(Given::Number(value.into().0, Typing::Exact(ty.scalar())))
    }
}

macro_rules! numbers {
    ($($ty:ty => $typing:expr),*) => {$(
        impl From<$ty> for Argument {
            fn from(number: $ty) -> Self {
                Self(Given::Number(Value::from(number).0, $typing))
            }
        }
    )*};
    ($($ty:ty),*) => {
        numbers!($($ty => Typing::Exact(<$ty>::TYPE.scalar())),*);
    };
}

numbers!(f16, bf16, f32, f64, i8, u8, i16, u16, i32, u32, i64, u64);
numbers!(usize => Typing::Integer, isize => Typing::Integer, Value => Typing::Any, Variable => Typing::Any);

impl From<bool> for Argument {
    fn from(value: bool) -> Self {
        Self(Given::Bool(value))
    }
}

impl<T> From<&Buffer<T>> for Argument {
    fn from(buffer: &Buffer<T>) -> Self {
        Self(Given::Memory(buffer.part.clone()))
    }
}

impl<T> From<&View<T>> for Argument {
    fn from(view: &View<T>) -> Self {
        Self(Given::Memory(view.part.clone()))
    }
}

impl<T> From<View<T>> for Argument {
    fn from(view: View<T>) -> Self {
        Self(Given::Memory(view.part))
    }
}

impl std::fmt::Debug for Argument {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.describe())
    }
}

impl Given {
    /// What this is, for messages.
    pub fn describe(&self) -> String {
        match self {
            Self::Memory(part) => format!("the {} buffer `{}`", part.allocation.ty, part.allocation.name()),
            Self::Address(_) => "an address".into(),
            Self::Number(_, Typing::Exact(ty)) => format!("a number of type {ty}"),
            Self::Number(_, Typing::Integer) => "an integer".into(),
            Self::Number(_, Typing::Any) => "a number".into(),
            Self::Bool(_) => "a bool".into(),
            Self::Bytes(bytes) => format!("a struct of {} bytes", bytes.len()),
            Self::Fields(_) => "a struct".into(),
        }
    }
}

/// All the arguments of a launch: a tuple of up to 24, such as `(&x,)` or `(&x, n)`, or a `Vec`.
pub trait Arguments {
    /// The arguments in order.
    fn into_arguments(self) -> Vec<Argument>;
}

impl Arguments for Vec<Argument> {
    fn into_arguments(self) -> Vec<Argument> {
        self
    }
}

impl Arguments for () {
    fn into_arguments(self) -> Vec<Argument> {
        Vec::new()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Into<Argument>, $($rest: Into<Argument>),*> Arguments for ($first, $($rest,)*) {
            #[allow(non_snake_case)]
            fn into_arguments(self) -> Vec<Argument> {
                let ($first, $($rest,)*) = self;
                vec![$first.into(), $($rest.into()),*]
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);
