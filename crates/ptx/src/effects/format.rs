//! Which arguments a `printf` format takes.

use crate::{InitialValue, Variable};

/// One argument, in the block of memory that `vprintf` is given.
#[derive(Debug, PartialEq)]
pub struct Argument {
    pub offset: i64,
    pub size: u64,
    pub is_string: bool,
}

/// The text of a string literal. `None` for other variables, whose contents can change.
pub fn literal(variable: &Variable) -> Option<Vec<u8>> {
    let is_literal = ["$str", "_$_str"].iter().any(|prefix| variable.name.starts_with(prefix));
    if !is_literal || variable.ty != "b8" {
        return None;
    }
    let mut text = Vec::new();
    for initializer in &variable.initializers {
        match initializer.value {
            InitialValue::Integer(byte) if byte != 0 && initializer.index == text.len() as u64 => {
                text.push(byte as u8);
            }
            InitialValue::Integer(_) => break,
            _ => return None,
        }
    }
    Some(text)
}

/// `None` if the format has a conversion that is not known to only read its argument.
pub fn arguments(format: &[u8]) -> Option<Vec<Argument>> {
    let mut arguments = Vec::new();
    let mut end = 0_u64;
    let mut take = |size: u64, is_string| {
        let offset = end.next_multiple_of(size);
        arguments.push(Argument { offset: offset as i64, size, is_string });
        end = offset + size;
    };
    let mut bytes = format.iter();
    while bytes.any(|&byte| byte == b'%') {
        let mut integer_size = 4;
        let (size, is_string) = loop {
            match bytes.next()? {
                b'0'..=b'9' | b'-' | b'+' | b' ' | b'#' | b'.' | b'h' => {}
                b'*' => take(4, false),
                b'l' | b'z' | b'j' | b't' => integer_size = 8,
                b'%' => break (0, false),
                b'c' => break (4, false),
                b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => break (integer_size, false),
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'p' => break (8, false),
                b's' => break (8, true),
                _ => return None,
            }
        };
        if size > 0 {
            take(size, is_string);
        }
    }
    Some(arguments)
}
