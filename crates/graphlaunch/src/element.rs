//! The types that buffers hold.

use graphlaunch_ir::ScalarType;
use half::{bf16, f16};

/// An element type that is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ElementType {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
}

/// A type that a buffer can hold.
pub trait Element: sealed::Sealed + bytemuck::Pod + Send + Sync {
    /// The type as a value.
    const TYPE: ElementType;
}

/// Stands for the element type of a buffer whose type is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Untyped {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $name:ident),*) => {
        $(
            impl sealed::Sealed for $rust {}
            impl Element for $rust {
                const TYPE: ElementType = ElementType::$name;
            }
        )*

        impl ElementType {
            pub(crate) fn scalar(self) -> ScalarType {
                match self {
                    $(Self::$name => ScalarType::$name,)*
                }
            }

            pub(crate) fn of(scalar: ScalarType) -> Self {
                match scalar {
                    $(ScalarType::$name => Self::$name,)*
                }
            }
        }
    };
}

elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);

impl ElementType {
    /// The size in bytes.
    pub fn size(self) -> usize {
        self.scalar().size()
    }
}

impl std::fmt::Display for ElementType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.scalar().fmt(f)
    }
}

impl std::str::FromStr for ElementType {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        ScalarType::parse(name).map(Self::of).map_err(crate::Error::input)
    }
}
