//! Functions, their statements, and line information.

use std::sync::Arc;

use super::lexer::{Kind, Token};
use super::operand::{operand, split};
use super::{Parser, Result};
use crate::{Body, Function, Guard, Instruction, Label, SourceLocation, SourcePoint, Space, Statement};

const MAX_SCOPE_DEPTH: u32 = 100;
const MAX_INLINE_DEPTH: usize = 32;

impl<'a> Parser<'a> {
    /// A function, from `.entry` or `.func` on. `first` is its linkage directive, if it has one.
    pub(super) fn function(&mut self, first: Token<'a>, is_extern: bool) -> Result<Function> {
        let is_entry = self.advance().text == ".entry";
        if self.eat(".attribute") {
            self.skip_group()?;
        }
        let returns = self.parameters()?;
        let name = self.take(Kind::Name, "the function's name")?;
        let params = self.parameters()?;
        let mut directives = Vec::new();
        while self.peek().kind == Kind::Dotted && !self.at_module_item() {
            let start = self.position;
            let is_pragma = self.advance().text == ".pragma";
            while matches!(self.peek().kind, Kind::Number | Kind::Quoted) || self.peek().text == "," {
                self.advance();
            }
            if is_pragma {
                self.eat(";");
            }
            directives.push(self.directive_since(start));
        }
        self.source = None;
        self.callers.clear();
        let body = if self.peek().text == "{" {
            Some(self.body(0)?)
        } else if self.eat(";") || self.at_module_item() {
            None
        } else {
            return Err(self.expected("the function's body or `;`"));
        };
        Ok(Function {
            name: name.text.to_owned(),
            name_span: name.span(),
            is_entry,
            is_extern,
            params,
            returns,
            directives,
            body,
            span: first.start..self.previous_end(),
            line: first.line,
        })
    }

    /// Old compilers end a declaration with nothing but the start of the next item.
    fn at_module_item(&self) -> bool {
        self.peek().dotted().is_some_and(|word| {
            matches!(word, "visible" | "extern" | "weak" | "entry" | "func")
                || Space::from_name(word).is_some()
        })
    }

    fn body(&mut self, depth: u32) -> Result<Body> {
        if depth > MAX_SCOPE_DEPTH {
            return Err(self.error(format!("scopes nest more than {MAX_SCOPE_DEPTH} deep")));
        }
        let start = self.advance().start;
        let mut statements = Vec::new();
        while !self.eat("}") {
            if self.peek().text == "{" {
                statements.push(Statement::Scope(self.body(depth + 1)?));
            } else {
                self.statement(&mut statements)?;
            }
        }
        Ok(Body { statements, span: start..self.previous_end() })
    }

    fn statement(&mut self, statements: &mut Vec<Statement>) -> Result<()> {
        let is_extern = self.eat(".extern");
        let token = self.peek();
        match token.dotted() {
            Some("loc") => self.location()?,
            Some("file") => self.file()?,
            Some(word) if Space::from_name(word).is_some() => {
                let variables = self.variables(is_extern)?;
                statements.extend(variables.into_iter().map(Statement::Variable));
            }
            Some(_) => statements.push(Statement::Directive(self.directive()?)),
            None if token.kind == Kind::End => return Err(self.expected("`}`")),
            None if self.eat(";") => {}
            None if token.kind == Kind::Name && self.tokens[self.position + 1].text == ":" => {
                self.position += 2;
                statements.push(Statement::Label(Label {
                    name: token.text.to_owned(),
                    span: token.start..self.previous_end(),
                }));
            }
            None => statements.push(Statement::Instruction(self.instruction()?)),
        }
        Ok(())
    }

    fn instruction(&mut self) -> Result<Instruction> {
        let first = self.peek();
        let mut guard = None;
        if self.eat("@") {
            let negated = self.eat("!");
            let predicate = self.take(Kind::Name, "a predicate")?.text.to_owned();
            guard = Some(Guard { predicate, negated });
        }
        let opcode = self.take(Kind::Name, "an instruction")?;
        let mut modifiers = Vec::new();
        while let Some(modifier) = self.peek().dotted() {
            modifiers.push(modifier.to_owned());
            self.advance();
        }
        let mnemonic_span = opcode.start..self.previous_end();
        let range = self.balanced_until(&[";"])?;
        self.advance();
        Ok(Instruction {
            guard,
            opcode: opcode.text.to_owned(),
            modifiers,
            operands: split(&self.tokens[range], ",").map(|t| operand(t, 0)).collect(),
            span: first.start..self.previous_end(),
            mnemonic_span,
            line: first.line,
            source: self.source.clone(),
        })
    }

    fn source_point(&mut self) -> Result<SourcePoint> {
        let (file, line) = (self.unsigned()?, self.unsigned()?);
        let has_column = self.peek().kind == Kind::Number;
        let column = if has_column { self.unsigned()? } else { 0 };
        Ok(SourcePoint { file, line, column })
    }

    /// `.loc` names only the nearest call; that call's own `.loc` came earlier and has the rest.
    fn location(&mut self) -> Result<()> {
        self.advance();
        let point = self.source_point()?;
        let mut chain = Vec::new();
        while self.eat(",") {
            if self.take(Kind::Name, "an attribute of `.loc`")?.text == "inlined_at" {
                let call = self.source_point()?;
                let outer = self.callers.get(&call).map_or(&[][..], |chain| chain);
                chain = vec![call];
                chain.extend(&outer[outer.len().saturating_sub(MAX_INLINE_DEPTH)..]);
            } else {
                self.advance();
                if self.eat("+") {
                    self.advance();
                }
            }
        }
        let inlined_at: Arc<[SourcePoint]> = chain.into();
        self.callers.insert(point, inlined_at.clone());
        self.source = Some(SourceLocation { point, inlined_at });
        Ok(())
    }
}
