//! The constants, which may refer to each other in any order.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use graphlaunch_ir::{Expr, Number, Operator, Parameter, Var};

use crate::document::Document;
use crate::expression::{Expression, Name, built_in, is_identifier};
use crate::node::Node;
use crate::{Error, Result};
use graphlaunch_names::suggest;

#[derive(Clone)]
pub struct Constants(BTreeMap<String, Constant>);

#[derive(Clone)]
struct Constant {
    written: Expression,
    /// What it was set to since, as text too.
    replacement: Option<(Expression, String)>,
    is_parameter: bool,
}

/// The most operands in a constant that depends on a parameter, with the constants in it written out.
const MAX_OPERANDS: usize = 100;

/// The value of each constant.
#[derive(Default)]
pub struct Values {
    /// With the parameters as they start.
    numbers: HashMap<String, Number>,
    /// The parameters, and the constants that depend on them, each with its number of operands.
    varying: HashMap<String, (Expr, usize)>,
    pub parameters: Vec<Parameter>,
}

impl Values {
    pub fn get(&self, name: &str) -> Option<Expr> {
        self.varying.get(name).map(|(expr, _)| expr.clone()).or_else(|| self.first(name))
    }

    fn first(&self, name: &str) -> Option<Expr> {
        self.numbers.get(name).copied().or_else(|| built_in(name)).map(Expr::Number)
    }

    /// The value of an expression with the parameters as they start.
    pub fn try_number(&self, expression: &Expression) -> Result<Number, String> {
        let expr = expression.resolve(&|name| self.first(name))?;
        expr.eval(&|_| None).map_err(|cause| cause.to_string())
    }

    fn insert(
        &mut self,
        name: &str,
        expression: &Expression,
        value: Number,
        is_parameter: bool,
    ) -> Result<(), String> {
        let names = expression.names();
        if is_parameter {
            let var = Var::fresh();
            self.parameters.push(Parameter { var, name: name.into(), value });
            self.varying.insert(name.into(), (Expr::Var(var), 1));
        } else if names.iter().any(|name| self.varying.contains_key(*name)) {
            let inner = names.iter().filter_map(|name| self.varying.get(*name));
            let operands = expression.size() + inner.map(|(_, operands)| operands - 1).sum::<usize>();
            if operands > MAX_OPERANDS {
                return Err(format!(
                    "it depends on a parameter, and so may have only {MAX_OPERANDS} operands in all"
                ));
            }
            let expr = expression.resolve(&|name| self.get(name))?;
            // A constant that was set keeps its kind.
            let expr = match (value, self.try_number(expression)?) {
                (Number::Real(_), Number::Int(_)) => {
                    expr.binary(Operator::Multiply, Expr::Number(Number::Real(1.0)))
                }
                (Number::Int(_), Number::Real(_)) => {
                    return Err("it is an integer, but its new value depends on a real parameter".into());
                }
                _ => expr,
            };
            self.varying.insert(name.into(), (expr, operands));
        }
        self.numbers.insert(name.into(), value);
        Ok(())
    }

    /// The value of an expression that uses only constants.
    pub fn number(&self, document: &Document, expression: &Expression) -> Result<Number> {
        if let Some(name) = expression.names().into_iter().find(|name| self.varying.contains_key(*name)) {
            let cause = format!("this must be fixed, but `{name}` is kept as a parameter, or depends on one");
            return Err(document.error(expression.span, cause));
        }
        self.try_number(expression).map_err(|cause| document.error(expression.span, cause))
    }

    /// The same, for a size of at least `least`.
    pub fn size(&self, document: &Document, expression: &Expression, least: usize) -> Result<usize> {
        let number = self.number(document, expression)?;
        let size = number.as_whole().and_then(|whole| usize::try_from(whole).ok());
        size.filter(|size| *size >= least).ok_or_else(|| {
            let cause = format!("this comes to {number}, but must be a whole number from {least} to 2^64");
            document.error(expression.span, cause)
        })
    }
}

/// Refuses a name that expressions could not use.
pub(crate) fn check_identifier(document: &Document, name: &Name) -> Result<()> {
    if is_identifier(&name.text) {
        return Ok(());
    }
    let cause = format!("`{}` cannot be a name; use letters, digits and `_`, with no digit first", name.text);
    Err(document.error(name.span, cause))
}

impl Constants {
    pub(crate) fn read(document: &Document, entries: Vec<(Name, Node<'_>)>) -> Result<Self> {
        let read = |(name, node): (Name, Node<'_>)| {
            check_identifier(document, &name)?;
            Ok((name.text, Constant { written: node.expression()?, replacement: None, is_parameter: false }))
        };
        let constants = Self(entries.into_iter().map(read).collect::<Result<_>>()?);
        for Constant { written, .. } in constants.0.values() {
            constants.check_names(written).map_err(|cause| document.error(written.span, cause))?;
        }
        Ok(constants)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn declares(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Whether `name` is a constant, declared or built in.
    pub fn knows(&self, name: &str) -> bool {
        self.declares(name) || built_in(name).is_some()
    }

    fn check_names(&self, expression: &Expression) -> Result<(), String> {
        match expression.names().into_iter().find(|name| !self.knows(name)) {
            Some(name) => Err(format!("there is no constant `{name}`; {}", suggest(name, self.names()))),
            None => Ok(()),
        }
    }

    /// Reads an expression that may use only constants.
    pub(crate) fn expression(&self, node: Node<'_>) -> Result<Expression> {
        let expression = node.expression()?;
        self.check_names(&expression).map_err(|cause| node.error(cause))?;
        Ok(expression)
    }

    fn find(&self, document: &Document, name: &str) -> Result<&Constant> {
        self.0.get(name).ok_or_else(|| {
            Error(format!("{} has no constant `{name}`; {}", document.name(), suggest(name, self.names())))
        })
    }

    pub fn keep_as_parameter(&mut self, document: &Document, name: &str) -> Result<()> {
        self.find(document, name)?;
        self.0.entry(name.into()).and_modify(|constant| constant.is_parameter = true);
        Ok(())
    }

    pub fn set(&mut self, document: &Document, name: &str, value: &str) -> Result<()> {
        let Constant { written, .. } = self.find(document, name)?;
        let expression = Expression::parse(value, written.span)
            .and_then(|expression| self.check_names(&expression).map(|()| expression))
            .map_err(|cause| Error(format!("cannot set `{name}` to `{value}`: {cause}")))?;
        self.0
            .entry(name.into())
            .and_modify(|constant| constant.replacement = Some((expression, value.into())));
        Ok(())
    }

    pub fn evaluate(&self, document: &Document) -> Result<Values> {
        let as_written = self.evaluate_with(document, |_| None, None);
        if self.0.values().all(|constant| constant.replacement.is_none()) {
            return as_written;
        }
        self.evaluate_with(document, |constant| constant.replacement.as_ref(), as_written.as_ref().ok())
    }

    /// A depth-first walk with its own stack, since a chain of constants may be long.
    fn evaluate_with(
        &self,
        document: &Document,
        replacement: fn(&Constant) -> Option<&(Expression, String)>,
        as_written: Option<&Values>,
    ) -> Result<Values> {
        let expression =
            |name: &str| replacement(&self.0[name]).map_or(&self.0[name].written, |(new, _)| new);
        let refuse = |name: &str, cause: String| match replacement(&self.0[name]) {
            Some((_, text)) => Error(format!("cannot set `{name}` to `{text}`: {cause}")),
            None => document.error(expression(name).span, cause),
        };
        let (mut values, mut entered) = (Values::default(), BTreeSet::new());
        let (mut path, mut pending) = (Vec::new(), vec![self.names().collect::<Vec<_>>().into_iter()]);
        while let Some(needs) = pending.last_mut() {
            if let Some(name) = needs.find(|name| self.declares(name) && !values.numbers.contains_key(*name))
            {
                if !entered.insert(name) {
                    let cycle = describe_cycle(&path, name);
                    return Err(refuse(name, format!("the constant `{name}` depends on itself: {cycle}")));
                }
                path.push(name);
                pending.push(expression(name).names().into_iter());
                continue;
            }
            pending.pop();
            let Some(name) = path.pop() else { break };
            let value = values.try_number(expression(name)).map_err(|cause| refuse(name, cause))?;
            // Otherwise setting `dx` to 2 would turn `1 / dx` into a division of integers.
            let value = match as_written
                .filter(|_| replacement(&self.0[name]).is_some())
                .map(|old| old.numbers[name])
            {
                Some(Number::Real(_)) => Number::Real(value.as_real()),
                Some(Number::Int(_)) => value.as_whole().map_or(value, Number::Int),
                None => value,
            };
            values
                .insert(name, expression(name), value, self.0[name].is_parameter)
                .map_err(|cause| refuse(name, cause))?;
        }
        Ok(values)
    }
}

/// `a -> b -> a`, for a `path` that has come back to `name`.
pub(crate) fn describe_cycle(path: &[&str], name: &str) -> String {
    const MOST_SHOWN: usize = 20;
    let mut cycle: Vec<&str> = path.iter().copied().skip_while(|step| *step != name).collect();
    if cycle.len() > MOST_SHOWN {
        cycle.splice(MOST_SHOWN.., ["..."]);
    }
    format!("{} -> {name}", cycle.join(" -> "))
}
