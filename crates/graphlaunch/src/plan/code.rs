//! A plan's sources, as one place to look for kernels and variables.

use std::collections::HashMap;
use std::path::Path;

use graphlaunch_ir::ScalarType;
use graphlaunch_nvrtc::source_name;

use super::Plan;
use crate::{Buffer, Device, Error, ErrorKind, Kernel, Module, Result, Source, Untyped};
use graphlaunch_names::suggest;
use graphlaunch_plan::expression::Name;

pub(super) struct Code {
    modules: Vec<Module>,
    kernels: HashMap<String, Kernel>,
    variables: HashMap<(String, ScalarType), Buffer<Untyped>>,
}

impl Code {
    pub fn load(plan: &Plan, device: &Device) -> Result<Self> {
        let options = anchored(&plan.written.options, &plan.directory);
        let load = |name: &Name| {
            let source = read(&plan.directory.join(&name.text));
            let source = source.map_err(|error| plan.locate(name.span, error))?;
            let source = options.iter().fold(source, Source::option);
            instantiate(device, &source, plan.written.instances.iter().collect())
                .map_err(|error| error.at(&plan.written.document.site(name.span)))
        };
        let modules = plan.written.sources.iter().map(load).collect::<Result<_>>()?;
        Ok(Self { modules, kernels: HashMap::new(), variables: HashMap::new() })
    }

    /// The fallbacks taken while loading.
    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.modules.iter().flat_map(|module| &module.code.notes)
    }

    pub fn kernel(&mut self, name: &str) -> Result<Kernel> {
        if let Some(kernel) = self.kernels.get(name) {
            return Ok(kernel.clone());
        }
        let kernel = self.only(name, |module| module.find_kernel(name))?.ok_or_else(|| {
            let hint = match self.modules.len() {
                0 => "the plan has no `sources`".into(),
                _ => suggest(name, self.modules.iter().flat_map(Module::kernel_names)),
            };
            Error::input(format!("there is no kernel `{name}`; {hint}"))
        })?;
        Ok(self.kernels.entry(name.into()).or_insert(kernel).clone())
    }

    /// The variable called `name`, as elements of `ty`.
    pub fn variable(&mut self, name: &str, ty: ScalarType) -> Result<Option<Buffer<Untyped>>> {
        let key = (name.to_owned(), ty);
        if let Some(variable) = self.variables.get(&key) {
            return Ok(Some(variable.clone()));
        }
        let found = self.only(name, |module| module.find_variable(name, ty))?;
        Ok(found.map(|variable| self.variables.entry(key).or_insert(variable).clone()))
    }

    /// The type that PTX gives a variable. It has none for most arrays, and calls integers unsigned.
    pub fn variable_type(&self, name: &str) -> Option<ScalarType> {
        let mut variables =
            self.modules.iter().flat_map(|module| &module.code.ptx).flat_map(|ptx| &ptx.variables);
        let variable =
            variables.find(|variable| variable.name == name || source_name(&variable.name) == name)?;
        ScalarType::from_name(&variable.ty.replace('s', "i"))
    }

    pub fn variable_names(&self) -> Vec<String> {
        self.modules.iter().flat_map(Module::variable_names).collect()
    }

    /// What `find` gives in the one source that has `name`.
    fn only<T>(&self, name: &str, find: impl Fn(&Module) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut found: Option<(&str, T)> = None;
        for module in &self.modules {
            let source = module.code.source.name.as_str();
            if let Some(item) = find(module)?
                && let Some((other, _)) = found.replace((source, item))
            {
                return Err(Error::input(format!("`{name}` is in both {other} and {source}; rename one")));
            }
        }
        Ok(found.map(|(_, item)| item))
    }
}

fn read(path: &Path) -> Result<Source> {
    // A device or a pipe might never end.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::input(format!("cannot read {}: it is not a file", path.display())));
    }
    Source::file(path)
}

/// Loads `source` with those of `instances` whose templates it has. The others belong to other sources.
fn instantiate(device: &Device, source: &Source, mut instances: Vec<&String>) -> Result<Module> {
    loop {
        let error =
            match Module::load(device, instances.iter().copied().fold(source.clone(), Source::instantiate)) {
                Err(error) if error.kind() == ErrorKind::Input => error,
                result => return result,
            };
        let message = error.to_string();
        let foreign = instances.iter().position(|instance| message.contains(&format!("`{instance}`")));
        instances.remove(foreign.ok_or(error)?);
    }
}

/// `options` with their include folders relative to the plan, like all its paths. After those come the same folders
/// relative to each source, as the library takes them.
fn anchored(options: &[String], directory: &Path) -> Vec<String> {
    let directory = std::path::absolute(directory.join(".")).unwrap_or_else(|_| directory.into());
    let (mut words, mut anchored) = (options.iter().map(|word| word.trim()), Vec::new());
    let mut beside_source = Vec::new();
    while let Some(word) = words.next() {
        let folder =
            match ["-I", "--include-path", "-isystem"].iter().find_map(|flag| word.strip_prefix(flag)) {
                Some("") => words.next(),
                joined => joined.map(|folder| folder.trim_start_matches(['=', ' '])),
            };
        anchored.push(folder.map_or(word.into(), |folder| format!("-I{}", directory.join(folder).display())));
        beside_source.extend(
            folder.filter(|folder| Path::new(folder).is_relative()).map(|folder| format!("-I{folder}")),
        );
    }
    anchored.extend(beside_source);
    anchored
}
