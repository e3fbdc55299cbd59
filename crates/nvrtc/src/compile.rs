//! From a request to PTX and signatures: the cache, then each route in turn.

use std::collections::HashMap;
use std::path::Path;

use crate::cache::{self, Cache};
use crate::declarations::{Declaration, Macros, scan};
use crate::diagnostics::{self, Diagnostic};
use crate::host_code::{self, Outcome};
use crate::nvcc::Nvcc;
use crate::nvrtc::Nvrtc;
use crate::sources::Sources;
use crate::toolchain::{Built, Failure, Goal, Toolchain, kernel_label};
use crate::{Compiled, Error, Installation, KernelSignature, Request, locate, names, signature};

/// Compiles a source, or finds it in the disk cache. Any number of threads may call this at once.
pub fn compile(request: &Request) -> Result<Compiled, Error> {
    crate::delaying_forks(|| load_or_compile(request))
}

fn load_or_compile(request: &Request) -> Result<Compiled, Error> {
    let installation = locate::find_for(request.driver_version, Some(request.architecture))?;
    let nvcc = locate::find_nvcc();
    let key_of = |sources: &Sources| cache::key(request, sources, &installation, nvcc.as_deref());
    let sources = Sources::gather(request);
    let entry = Cache::open().zip(key_of(&sources));
    if let Some(compiled) = entry.as_ref().and_then(|(cache, key)| cache.load(key)) {
        return Ok(compiled);
    }

    let compilation = Compilation::new(request, &sources, &installation);
    let (compiled, settled) = compilation.run(nvcc.as_deref())?;
    // A header saved while the compiler ran would leave the new code under the old key.
    if let Some((cache, key)) = entry.filter(|_| settled)
        && key_of(&Sources::gather(request)).as_ref() == Some(&key)
    {
        let _ = cache.store(&key, &compiled);
    }
    Ok(compiled)
}

struct Compilation<'a> {
    request: &'a Request,
    sources: &'a Sources,
    installation: &'a Installation,
    /// Those that have device code in them, from every file.
    declarations: Vec<Declaration>,
}

impl<'a> Compilation<'a> {
    fn new(request: &'a Request, sources: &'a Sources, installation: &'a Installation) -> Self {
        let macros = Macros::of(sources);
        let declarations = sources.files.iter().flat_map(|file| scan(&file.text, &macros));
        Self {
            request,
            sources,
            installation,
            declarations: declarations.filter(|found| found.device).collect(),
        }
    }

    /// The result, and whether it is worth keeping: it is not if nvcc failed for a reason that may be
    /// temporary.
    fn run(&self, nvcc: Option<&Path>) -> Result<(Compiled, bool), Error> {
        let Request { architecture, driver_version, instances, .. } = self.request;
        let label = &self.sources.main().label;
        let nvrtc = Nvrtc::new(self.installation, self.sources.clone(), *architecture)?;
        let older = nvrtc.architecture < *architecture && self.sources.options.architecture.is_none();
        let (major, minor) = self.installation.version;
        let mut notes = Vec::from_iter(older.then(|| {
            format!(
                "NVRTC {major}.{minor} does not know sm_{architecture}, so it compiled for sm_{}",
                nvrtc.architecture
            )
        }));
        match nvrtc.build("", instances, Goal::Module) {
            Ok(built) => return Ok((self.finish(&nvrtc, built, notes), true)),
            Err(Failure::Refused(log)) => self.check_instances(&diagnostics::errors(&log))?,
            Err(Failure::Broken(error)) => return Err(error),
        }

        let (mut nvcc_trouble, mut nvcc_errors) = (None, None);
        if let Some(program) = nvcc.filter(|_| !self.sources.options.assembles) {
            let attempt = Nvcc::new(program, self.sources, *architecture, *driver_version)
                .map_err(Failure::Broken)
                .and_then(|nvcc| Ok((nvcc.build("", instances, Goal::Module)?, nvcc)));
            nvcc_trouble = Some(match attempt {
                Ok((built, nvcc)) => {
                    let note =
                        format!("{label} was compiled with {}, since NVRTC refuses it", program.display());
                    return Ok((self.finish(&nvcc, built, vec![note]), true));
                }
                Err(Failure::Refused(log)) => {
                    let errors = diagnostics::errors(&log);
                    self.check_instances(&errors)?;
                    // These may all be in host code, such as a call that this CUDA no longer has.
                    nvcc_errors = errors.iter().any(|error| self.is_in_users_file(error)).then_some(errors);
                    let cause = log.lines().find(|line| line.contains("error")).or(log.lines().next());
                    format!("{} failed: {}", program.display(), cause.unwrap_or_default().trim())
                }
                Err(Failure::Broken(error)) => error.to_string(),
            });
        }

        match host_code::build_without(&nvrtc, instances)? {
            Outcome::Built { built, nvrtc, copy: _copy, note } => {
                let settled = nvcc_trouble.is_none() || nvcc_errors.is_some();
                notes.extend(nvcc_trouble.into_iter().chain(note));
                Ok((self.finish(&*nvrtc, built, notes), settled))
            }
            Outcome::Refused { errors, had_host_code } => {
                if let Some(errors) = nvcc_errors {
                    return Err(self.refusal(&errors, None));
                }
                self.check_instances(&errors)?;
                Err(self.refusal(&errors, self.advice(&errors, had_host_code, nvcc_trouble)))
            }
        }
    }

    fn finish(&self, toolchain: &dyn Toolchain, built: Built, mut notes: Vec<String>) -> Compiled {
        let mut warnings = diagnostics::warnings(&built.log);
        warnings.retain(|warning| self.is_in_users_file(warning));
        notes.extend(diagnostics::as_notes(&warnings));
        let symbols = names::entries(&built.ptx);
        let instances_of = |symbol: &str| -> Vec<&str> {
            let pairs = self.request.instances.iter().zip(&built.symbols);
            pairs.filter(|(_, became)| *became == symbol).map(|(instance, _)| instance.as_str()).collect()
        };
        let namespaces_of = |symbol: &str| -> Vec<String> {
            self.declarations
                .iter()
                .filter(|found| found.name == symbol)
                .map(|found| found.namespace.clone())
                .collect()
        };
        let addresses: Vec<_> = symbols
            .iter()
            .map(|symbol| signature::addresses(symbol, &instances_of(symbol), &namespaces_of(symbol)))
            .collect();

        let mut kernels = Vec::new();
        for (symbol, params) in symbols.into_iter().zip(signature::probe(toolchain, &addresses)) {
            let mut names = names::spellings(symbol, instances_of(symbol).into_iter());
            if let Some(namespace) = namespaces_of(symbol).first().and_then(|path| path.strip_prefix("::")) {
                names.push(format!("{namespace}::{symbol}"));
            }
            // Libraries bring kernels of their own, which need no mention.
            if params.is_none() && self.declares(&names[0]).next().is_some() {
                notes.push(format!(
                    "the parameter types of {} are unknown, so only their sizes are checked",
                    names[0]
                ));
            }
            kernels.push(KernelSignature { symbol: symbol.into(), names, params });
        }
        Compiled { ptx: self.restore_label(&built.ptx), kernels, notes }
    }

    fn declares(&self, kernel: &str) -> impl Iterator<Item = &Declaration> {
        self.declarations.iter().filter(move |found| found.name == names::base_name(kernel))
    }

    /// Undoes the compilers' habit of putting the working directory before a relative name in `.file`.
    fn restore_label(&self, ptx: &str) -> String {
        let Ok(directory) = std::env::current_dir() else { return ptx.into() };
        let named =
            self.request.text.lines().filter_map(|line| line.strip_prefix("#line ")?.split('"').nth(1));
        let quoted = |name: &str| format!("\"{}\"", escaped(name));
        let labels: HashMap<String, String> = named
            .chain([self.sources.main().label.as_str()])
            .map(|label| (quoted(&directory.join(label).to_string_lossy()), quoted(label)))
            .collect();
        let restore = |line: &str| match line.trim_start().starts_with(".file") {
            true => {
                labels.iter().fold(line.to_owned(), |line, (absolute, label)| line.replace(absolute, label))
            }
            false => line.into(),
        };
        ptx.split_inclusive('\n').map(restore).collect()
    }

    /// Fails if the only errors are in the instances as written. No other route would mend those.
    fn check_instances(&self, errors: &[Diagnostic]) -> Result<(), Error> {
        let instances = &self.request.instances;
        let blamed = |error: &Diagnostic| {
            // NVRTC quotes the expression under a file name of its own.
            let quoted =
                error.text.lines().find_map(|line| line.trim().strip_prefix("#pragma nv_mangled_name "));
            (0..instances.len()).find(|&index| {
                error.file == kernel_label(index) || quoted.map(str::trim) == Some(instances[index].trim())
            })
        };
        let Some(blamed) = errors.iter().map(blamed).collect::<Option<Vec<_>>>() else { return Ok(()) };
        let is_template = |index: usize| self.declares(&instances[index]).any(|found| found.template);
        let named = |index: usize| {
            let about = errors.iter().zip(&blamed).filter(|(_, blamed)| **blamed == index);
            about.map(|(error, _)| error.headline()).any(|headline| headline.contains("function template"))
        };
        if let Some(index) =
            blamed.iter().copied().filter(|&index| !is_template(index) && !named(index)).min()
        {
            return Err(Error::UnknownInstance {
                name: self.request.name.clone(),
                instance: instances[index].clone(),
            });
        }
        let cause = errors[0].headline().split_once("error: ").map_or("", |(_, cause)| cause);
        let log = format!("`{}` is not a valid instance of its template: {cause}", instances[blamed[0]]);
        Err(Error::Compile { name: self.request.name.clone(), log })
    }

    fn is_in_users_file(&self, error: &Diagnostic) -> bool {
        let file = crate::sources::simplified(Path::new(&error.file));
        self.sources.files.iter().any(|own| own.label == error.file || Path::new(&own.label) == file)
    }

    fn advice(
        &self,
        errors: &[Diagnostic],
        had_host_code: bool,
        nvcc_trouble: Option<String>,
    ) -> Option<String> {
        let says = |words| errors.iter().any(|error| error.headline().contains(words));
        let missing_header = says("cannot open source file") || says("could not open source file");
        if missing_header && self.installation.header("cuda_fp16.h").is_none() {
            let path = self.installation.path.display();
            return Some(format!(
                "The NVRTC at {path} came without the CUDA headers: scripts/fetch-nvrtc adds them."
            ));
        }
        // Removing host code never removes a struct's member, so it cannot have caused this error.
        let may_need_nvcc = had_host_code && !says("has no member")
            || missing_header
            || says("JIT mode")
            || says("namespace \"std\"");
        let own = if missing_header { "If the header is your own, add its folder with -I. " } else { "" };
        may_need_nvcc.then(|| {
            nvcc_trouble.unwrap_or_else(|| {
                format!(
                    "{own}If this builds with nvcc, it needs nvcc here too, since NVRTC cannot compile host code: put \
                     nvcc on PATH or set GRAPHLAUNCH_NVCC."
                )
            })
        })
    }

    fn refusal(&self, errors: &[Diagnostic], advice: Option<String>) -> Error {
        let log =
            diagnostics::render(errors) + &advice.map(|advice| format!("\n{advice}")).unwrap_or_default();
        Error::Compile { name: self.request.name.clone(), log }
    }
}

/// `text` as PTX writes a string: in ASCII, with other bytes in octal.
fn escaped(text: &str) -> String {
    text.bytes()
        .map(|byte| if byte.is_ascii() { char::from(byte).into() } else { format!("\\{byte:03o}") })
        .collect()
}
