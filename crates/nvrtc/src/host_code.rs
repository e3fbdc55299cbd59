//! The route for a whole program where there is no nvcc, or nvcc refuses it: NVRTC again, on a copy without its host code.
//!
//! The compiler's errors decide what is removed. A declaration is blanked only if NVRTC refused it and nothing marks
//! it as device code, and every line keeps its number. Device code cannot call a host function or read a host
//! variable, so removing those changes nothing. If device code needs anything else that was removed, it no longer
//! compiles, unless another declaration silently takes its place. [`Removal::could_be_replaced`] rules that out.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::declarations::{Declaration, Kind, Macros, scan};
use crate::diagnostics::{self, Diagnostic};
use crate::lexer::{blank, lex, overwrite};
use crate::nvrtc::Nvrtc;
use crate::scratch::Scratch;
use crate::sources::{Sources, simplified};
use crate::text::labelled;
use crate::toolchain::{Built, Failure, Goal, Toolchain};

/// NVRTC stops at 100 errors, so a long program takes several rounds.
const MAX_ROUNDS: usize = 200;

/// What nvcc includes in every source unasked.
const IMPLICIT_HEADERS: &str = "--pre-include=cuda_runtime.h";

/// The overloads of `<cmath>` that nvcc has and NVRTC lacks, as for `pow(10, -7)`.
const MATH_PROMOTIONS: &str = "--pre-include=graphlaunch_promotions.h";

/// How the headers of well-known host libraries begin. Any other missing header is an error, since it might define a
/// macro that device code tests.
const HOST_LIBRARIES: &str = "\
    GL/ GLES2/ GLES3/ GLFW/ GLUT/ EGL/ OpenGL/ glad/ SDL/ SDL2/ SDL3/ SDL.h SFML/ X11/ vulkan/ \
    opencv/ opencv2/ png.h jpeglib.h tiffio.h FreeImage.h zlib.h hdf5.h netcdf.h fftw3.h cblas.h lapacke.h \
    sys/ arpa/ netinet/ netdb.h dirent.h dlfcn.h libgen.h sched.h semaphore.h termios.h ncurses.h \
    cublas.h cublasLt.h cudnn.h cusolverDn.h cusolverSp.h nccl.h nvml.h";

/// Lets the unmarked `constexpr` and member functions stay, since types and constants depend on them.
const DEFAULT_DEVICE: &str = "-default-device";

pub(crate) enum Outcome<'a> {
    Built {
        built: Built,
        /// Set up for the copy, which lasts as long as `copy`.
        nvrtc: Box<Nvrtc<'a>>,
        copy: Scratch,
        note: Option<String>,
    },
    /// The errors that remain when everything removable has been removed.
    Refused { errors: Vec<Diagnostic>, had_host_code: bool },
}

pub(crate) fn build_without<'a>(original: &Nvrtc<'a>, kernels: &[String]) -> Result<Outcome<'a>, Error> {
    let unwritable = |error| Error::no_scratch(&error);
    let copy = Scratch::new().map_err(unwritable)?;
    let mut nvrtc = original.clone();
    let mut editor = Editor {
        macros: Macros::of(&original.sources),
        sources: original.sources.clone(),
        gone: vec![],
        headers: vec![],
    };
    let mut errors = Vec::new();
    for _ in 0..MAX_ROUNDS {
        nvrtc.sources = copy.fill(|folder| write_copy(&editor.sources, folder)).map_err(unwritable)?;
        errors = match nvrtc.build("", kernels, Goal::Module) {
            Ok(built) => {
                if let Some(removal) = editor.gone.iter().find(|gone| gone.could_be_replaced(&editor.sources))
                {
                    return Ok(Outcome::Refused { errors: vec![removal.cause.clone()], had_host_code: true });
                }
                return Ok(Outcome::Built { built, nvrtc: Box::new(nvrtc), copy, note: editor.note() });
            }
            Err(Failure::Refused(log)) => diagnostics::errors(&log),
            Err(Failure::Broken(error)) => return Err(error),
        };
        let says = |words| errors.iter().any(|error| error.headline().contains(words));
        let lacks = |option| !nvrtc.extra.contains(&option);
        if lacks(IMPLICIT_HEADERS) && says("is undefined") {
            nvrtc.extra.push(IMPLICIT_HEADERS);
        } else if lacks(MATH_PROMOTIONS) && says("more than one instance of overloaded function") {
            nvrtc.extra.push(MATH_PROMOTIONS);
        } else if editor.remove_host_header(&errors) || editor.remove(&errors, Reach::FunctionsAndVariables) {
        } else if lacks(DEFAULT_DEVICE) && says(DEFAULT_DEVICE) {
            nvrtc.extra.push(DEFAULT_DEVICE);
        } else if !editor.remove(&errors, Reach::Members) && !editor.remove(&errors, Reach::Everything) {
            break;
        }
    }
    Ok(Outcome::Refused { errors: editor.with_causes(errors), had_host_code: !editor.gone.is_empty() })
}

/// Writes the included files under `root`, each at its own path, and gives sources that refer to them.
fn write_copy(sources: &Sources, root: &Path) -> std::io::Result<Sources> {
    let moved = |path: &Path| -> PathBuf { root.join(simplified(path).iter().skip(1).collect::<PathBuf>()) };
    let mut copy = sources.clone();
    for (index, file) in copy.files.iter_mut().enumerate() {
        file.path = moved(&file.path);
        fs::create_dir_all(file.path.parent().unwrap_or(root))?;
        if index > 0 {
            fs::write(&file.path, labelled(&file.label, &file.text))?;
        }
    }
    let options = &mut copy.options;
    options.pre_includes.iter_mut().filter(|file| file.is_absolute()).for_each(|file| *file = moved(file));
    // The originals come last, for files that the search could not foresee.
    let unforeseen =
        sources.options.include_dirs.iter().map(PathBuf::as_path).chain(sources.main().path.parent());
    let unforeseen = unforeseen.filter(|_| !sources.complete).map(Path::to_owned);
    options.include_dirs =
        sources.options.include_dirs.iter().map(|dir| moved(dir)).chain(unforeseen).collect();
    Ok(copy)
}

/// What may be removed in a round, the most harmless first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    FunctionsAndVariables,
    /// The bodies of member functions. Their declarations stay, and with them the layout of the class.
    Members,
    Everything,
}

struct Editor {
    macros: Macros,
    sources: Sources,
    gone: Vec<Removal>,
    /// The headers whose `#include` was blanked.
    headers: Vec<String>,
}

struct Removal {
    declaration: Declaration,
    cause: Diagnostic,
}

impl Removal {
    /// Whether remaining code may now mean something else by this name: another overload of a `constexpr` function,
    /// a template for its specialisation, or a name in an outer namespace.
    fn could_be_replaced(&self, remaining: &Sources) -> bool {
        let Declaration { kind, name, namespace, template, constexpr, .. } = &self.declaration;
        let host_variable = self.cause.headline().contains("host variable");
        let replaceable = match kind {
            Kind::Function => *constexpr,
            Kind::Class | Kind::Other => *template || !namespace.is_empty() && !host_variable,
        };
        replaceable
            && remaining.files.iter().any(|file| lex(&file.text).code.iter().any(|token| token.text == name))
    }
}

impl Editor {
    /// Blanks the `#include` of a host library's header that was not found. Returns whether there was one.
    fn remove_host_header(&mut self, errors: &[Diagnostic]) -> bool {
        let Some((error, header)) = errors.iter().find_map(|error| {
            let header = error.headline().split_once("open source file \"")?.1.split('"').next()?;
            HOST_LIBRARIES.split(' ').any(|start| header.starts_with(start)).then_some((error, header))
        }) else {
            return false;
        };
        let Some(file) = self.sources.files.iter_mut().find(|file| file.label == error.file) else {
            return false;
        };
        let Some(line) = span_of_line(&file.text, error.line) else { return false };
        // The error is at the directive's end, which a comment may push to a later line. That comment stays.
        let starts = lex(&file.text).directives.into_iter().filter_map(|tokens| Some(tokens.first()?.start));
        let Some(start) = starts.take_while(|&start| start < line.end).last() else { return false };
        let Some(name) = file.text[start..line.end].find(header) else { return false };
        overwrite(&mut file.text, start..start + name + header.len() + 1);
        self.headers.push(format!("<{header}>"));
        true
    }

    /// Blanks what `errors` point into, as far as `reach` allows. Returns whether anything was removed.
    fn remove(&mut self, errors: &[Diagnostic], reach: Reach) -> bool {
        let mut changed = false;
        for file in &mut self.sources.files {
            let mut errors: Vec<_> = errors.iter().filter(|error| error.file == file.label).collect();
            // That is the source's own check on its configuration, which holds for device code too.
            errors.retain(|error| !error.headline().contains("static assertion failed"));
            let declarations = if errors.is_empty() { Vec::new() } else { scan(&file.text, &self.macros) };
            let mut done = Vec::new();
            for error in errors {
                let Some(mut target) = holder(&declarations, &file.text, error) else { continue };
                while let Some(member) =
                    holder(&target.members, &file.text, error).filter(|_| reach == Reach::Members)
                {
                    target = member;
                }
                if target.device || done.contains(&target.span) {
                    continue;
                }
                match (reach, target.kind, target.body) {
                    (Reach::Members, Kind::Function, Some(body)) if !target.constexpr => {
                        blank(&mut file.text, body..target.span.end);
                        file.text.replace_range(body..body + 1, ";");
                    }
                    (Reach::Members, ..) | (Reach::FunctionsAndVariables, Kind::Class, _) => continue,
                    (Reach::FunctionsAndVariables, ..) if target.constexpr => continue,
                    _ => {
                        blank(&mut file.text, target.span.clone());
                        self.gone.push(Removal { declaration: target.clone(), cause: error.clone() });
                    }
                }
                done.push(target.span.clone());
                changed = true;
            }
        }
        changed
    }

    /// Puts the reason why a declaration was removed before the errors that its removal caused.
    fn with_causes(&self, mut errors: Vec<Diagnostic>) -> Vec<Diagnostic> {
        for Removal { declaration, cause } in self.gone.iter().rev() {
            let missed = format!("\"{}\"", declaration.name);
            let Some(index) = errors.iter().position(|error| error.headline().contains(&missed)) else {
                continue;
            };
            if cause.headline().contains("JIT mode") {
                errors[index].text += &format!(
                    "{}({}): note: {missed} is host code; mark it __device__ or __constant__ to use it here\n",
                    cause.file, cause.line
                );
            } else {
                errors.insert(0, cause.clone());
            }
        }
        errors
    }

    fn note(&self) -> Option<String> {
        let mut names: Vec<_> = self.gone.iter().map(|gone| gone.declaration.name.as_str()).collect();
        names.extend(self.headers.iter().map(String::as_str));
        names.retain(|name| !name.is_empty());
        names.sort_by_key(|&name| (name != "main", name));
        names.dedup();
        let more = if names.len() > 5 { format!(" and {} more", names.len() - 5) } else { String::new() };
        names.truncate(5);
        let label = &self.sources.main().label;
        (!names.is_empty())
            .then(|| format!("{label} was compiled without its host code: {}{more}", names.join(", ")))
    }
}

/// The bytes of the line with this number, from 1.
fn span_of_line(text: &str, number: usize) -> Option<Range<usize>> {
    let mut lines = text.split_inclusive('\n');
    let start: usize = lines.by_ref().take(number.checked_sub(1)?).map(str::len).sum();
    Some(start..start + lines.next()?.len())
}

/// The declaration that `error` points into.
fn holder<'a>(declarations: &'a [Declaration], text: &str, error: &Diagnostic) -> Option<&'a Declaration> {
    let Range { start, end } = span_of_line(text, error.line)?;
    let on_line: Vec<_> = declarations.iter().filter(|d| d.span.start < end && start < d.span.end).collect();
    match on_line[..] {
        [only] => Some(only),
        _ => {
            let caret = start + error.column()?;
            on_line.into_iter().find(|declaration| declaration.span.contains(&caret))
        }
    }
}
