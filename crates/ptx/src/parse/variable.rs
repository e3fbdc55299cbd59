//! Declarations of variables, registers and parameters.

use super::lexer::{Kind, Token};
use super::operand::{enclosed, initial_value, split};
use super::{Parser, Result};
use crate::{Initializer, Space, Variable, type_size};

const MAX_DIMENSIONS: usize = 16;

impl Parser<'_> {
    /// A whole declaration, from its state space to its semicolon.
    pub(super) fn variables(&mut self, is_extern: bool) -> Result<Vec<Variable>> {
        let template = Variable { is_extern, ..self.variable_type()? };
        let mut variables = vec![self.declarator(template.clone())?];
        while self.eat(",") {
            variables.push(self.declarator(template.clone())?);
        }
        self.expect(";")?;
        Ok(variables)
    }

    /// A bracketed list of parameters, if one comes next.
    pub(super) fn parameters(&mut self) -> Result<Vec<Variable>> {
        let mut parameters = Vec::new();
        if self.eat("(") {
            while !self.eat(")") {
                if !parameters.is_empty() {
                    self.expect(",")?;
                }
                let template = self.variable_type()?;
                parameters.push(self.declarator(template)?);
            }
        }
        Ok(parameters)
    }

    fn variable_type(&mut self) -> Result<Variable> {
        let first = self.peek();
        let Some(space) = first.dotted().and_then(Space::from_name) else {
            return Err(self.expected("a state space such as `.param`"));
        };
        self.advance();
        let (mut ty, mut vector, mut align, mut is_pointer) = (None, 1, None, false);
        while let Some(word) = self.peek().dotted() {
            self.advance();
            match word {
                // After `.ptr`, the alignment is that of the memory pointed to.
                "align" if is_pointer => _ = self.unsigned::<u32>()?,
                "align" => align = Some(self.unsigned::<u32>()?),
                "ptr" => is_pointer = true,
                "v2" => vector = 2,
                "v4" => vector = 4,
                "v8" => vector = 8,
                "attribute" => self.skip_group()?,
                _ if Space::from_name(word).is_some() => {}
                _ if ty.is_none() || type_size(word).is_some() => ty = Some(word),
                _ => {}
            }
        }
        let ty = ty.ok_or_else(|| self.expected("a type"))?;
        if ty.len() > 64 {
            return Err(self.error("the type's name is too long"));
        }
        if align.is_some_and(|align| !align.is_power_of_two()) {
            return Err(self.error("an alignment must be a power of two"));
        }
        let size = type_size(ty).unwrap_or(0) * u64::from(vector);
        Ok(Variable {
            space,
            name: String::new(),
            ty: ty.to_owned(),
            vector,
            align: align.map_or(size.max(1), u64::from),
            size,
            is_array: false,
            count: None,
            is_extern: false,
            is_pointer,
            initializers: Vec::new(),
            line: first.line,
        })
    }

    fn declarator(&mut self, mut variable: Variable) -> Result<Variable> {
        variable.name = self.take(Kind::Name, "a name")?.text.to_owned();
        if self.eat("<") {
            variable.count = Some(self.unsigned()?);
            self.expect(">")?;
        }
        let mut extents: Vec<u64> = Vec::new();
        while self.eat("[") {
            extents.push(if self.peek().text == "]" { 0 } else { self.unsigned()? });
            self.expect("]")?;
            variable.is_array = true;
        }
        if variable.vector > 1 {
            extents.push(variable.vector.into());
        }
        let product = |extents: &[u64]| extents.iter().try_fold(1u64, |n, &e| n.checked_mul(e));
        let name = &variable.name;
        let too_large = self.error(format!("`{name}` is too large"));
        if extents.len() > MAX_DIMENSIONS {
            return Err(too_large);
        }
        let mut elements = product(&extents).ok_or(too_large.clone())?;
        if self.eat("=") {
            let range = self.balanced_until(&[",", ";"])?;
            flatten(&self.tokens[range], &extents, 0, &mut variable.initializers);
            let last = variable.initializers.iter().map(|i| i.index).max();
            let given = last.map_or(0, |index| index.saturating_add(1));
            if extents.first() == Some(&0) {
                elements = given;
            } else if given > elements {
                return Err(self.error(format!("`{name}` has more initial values than elements")));
            }
        }
        let size = elements.checked_mul(type_size(&variable.ty).unwrap_or(0));
        variable.size = size.filter(|&size| size < 1 << 48).ok_or(too_large)?;
        Ok(variable)
    }
}

/// Lists the values in nested braces. An inner list may be short, so each value has its index.
fn flatten(tokens: &[Token], extents: &[u64], first: u64, out: &mut Vec<Initializer>) {
    match (enclosed(tokens, "{", "}"), extents) {
        (Some(items), [_, inner @ ..]) => {
            let stride = inner.iter().fold(1u64, |n, &e| n.saturating_mul(e));
            let mut index = first;
            for item in split(items, ",") {
                flatten(item, inner, index, out);
                index = index.saturating_add(if item[0].text == "{" { stride } else { 1 });
            }
        }
        _ => out.push(Initializer { index: first, value: initial_value(tokens) }),
    }
}
