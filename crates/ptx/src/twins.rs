//! Gives each kernel a "twin": a copy that is safe under programmatic dependent launch (a relaxed edge).
//!
//! Such an edge lets a kernel start before its predecessor's writes are visible. The twin therefore runs
//! `griddepcontrol.wait` before anything else, and has no non-coherent loads of memory that can change, since
//! the assembler may move those above the wait. It never triggers its dependents early, which can be slower than
//! a plain edge.
//! A kernel gets no twin if that could [round differently](crate::contraction).
//!
//! Twins are copies of the kernels' text at the end of the same module, so that both forms share its
//! variables, and everything that the parser does not interpret carries over.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::code::{Call, blame, definitions, lasting_variables};
use crate::contraction::unsettled_sum;
use crate::loads::loads_to_strip;
use crate::{Body, Function, Instruction, Module, Span};

/// The first PTX version and architecture with `griddepcontrol`.
const VERSION: (u32, u32) = (7, 8);
const ARCHITECTURE: u32 = 90;

/// Ends a guarded twin's name, after the suffix that no name in the module holds.
const GUARDED: &str = "guarded";

/// Functions of the driver that are known to load nothing early and to launch nothing.
const HARMLESS_EXTERNS: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];

/// A module with waiting twins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relaxed {
    /// The whole module. If any kernel got a twin, it needs sm_90 or later; if not, it is unchanged.
    pub ptx: String,
    /// Each original kernel, in order, with its twin or the reason why its edges stay plain.
    pub entries: Vec<(String, Result<Twin, String>)>,
}

/// A kernel's waiting form. It takes the same parameters and launch shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Twin {
    /// Its name in [`Relaxed::ptx`].
    pub symbol: String,
    /// The name of a second twin, if one was asked for. It takes the address of a 32-bit guard as a last
    /// parameter, and does nothing while that is zero. Even an unused test would slow the first.
    pub guarded: Option<String>,
    /// How many non-coherent loads were made ordinary, in it and in its callees.
    pub stripped_loads: usize,
}

/// Adds to a module a waiting twin of every kernel that can have one. `module` is `text`, parsed.
pub fn add_waiting_twins(module: &Module, text: &str) -> Relaxed {
    add_twins(module, text, false)
}

/// The same, with a guarded twin beside each waiting one.
pub fn add_guarded_twins(module: &Module, text: &str) -> Relaxed {
    add_twins(module, text, true)
}

fn add_twins(module: &Module, text: &str, guards: bool) -> Relaxed {
    let calls = CallGraph::new(module);
    let header = raised_header(module, text);
    let suffix = unused_suffix(text);

    let mut entries = Vec::new();
    let mut copied = BTreeSet::new();
    for entry in module.entries() {
        let twin = header.as_ref().map_err(String::clone).and_then(|_| {
            let (functions, stripped_loads) = calls.copies_for(module, entry)?;
            copied.extend(functions);
            let symbol = format!("{}{suffix}", entry.name);
            Ok(Twin { guarded: guards.then(|| symbol.clone() + GUARDED), symbol, stripped_loads })
        });
        entries.push((entry.name.clone(), twin));
    }
    let (Ok(header), false) = (header, copied.is_empty()) else {
        return Relaxed { ptx: text.to_owned(), entries };
    };

    let mut ptx = splice(text, 0..text.trim_end_matches('\0').len(), header);
    ptx.push('\n');
    let copier = Copier { text, suffix: &suffix, calls: &calls };
    let functions = || copied.iter().map(|name| calls.functions[name].function);
    // Declared first, so that the copies may call each other in any order.
    ptx.extend(functions().filter(|f| !f.is_entry).map(|f| copier.declaration(f)));
    ptx.extend(functions().map(|f| copier.definition(f, false)));
    ptx.extend(functions().filter(|f| guards && f.is_entry).map(|f| copier.definition(f, true)));
    Relaxed { ptx, entries }
}

/// Text that takes the place of a span.
type Edit = (Span, String);

fn splice(text: &str, whole: Span, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(span, _)| (span.start, span.end));
    let mut result = String::with_capacity(whole.len());
    let mut done = whole.start;
    for (span, replacement) in edits {
        result += &text[done..span.start];
        result += &replacement;
        done = span.end;
    }
    result + &text[done..whole.end]
}

fn unused_suffix(text: &str) -> String {
    const STEM: &str = "_waits";
    let tails = text.match_indices(STEM).map(|(at, _)| &text[at + STEM.len()..]);
    let underscores = tails.map(|tail| tail.len() - tail.trim_start_matches('_').len() + 1).max();
    STEM.to_owned() + &"_".repeat(underscores.unwrap_or(0))
}

/// The edits that allow `griddepcontrol`, or why the module cannot have it.
fn raised_header(module: &Module, text: &str) -> Result<Vec<Edit>, String> {
    let target = module.target.first().map_or("", String::as_str);
    if text.get(module.target_span.clone()) != Some(target) {
        return Err("the PTX text is not the one that was parsed".into());
    }
    let number = target.strip_prefix("sm_").map(|rest| rest.trim_end_matches(char::is_alphabetic));
    let Some(architecture) = number.and_then(|number| number.parse::<u32>().ok()).filter(|&n| n >= 20) else {
        return Err(format!("its target `{target}` cannot be raised to sm_{ARCHITECTURE}"));
    };
    if module.target.iter().any(|option| option == "debug") {
        return Err("it was compiled for debugging (-G), and its debug tables would not cover a copy".into());
    }
    if module.address_size != 64 {
        return Err(format!("it has 32-bit addresses, which sm_{ARCHITECTURE} lacks"));
    }

    let mut edits = Vec::new();
    if module.version < VERSION {
        edits.push((module.version_span.clone(), format!("{}.{}", VERSION.0, VERSION.1)));
    }
    if architecture < ARCHITECTURE {
        edits.push((module.target_span.clone(), format!("sm_{ARCHITECTURE}")));
    }
    let mut instructions = module.functions.iter().flat_map(Function::instructions);
    match instructions.find(|instruction| needs_lockstep_warps(instruction, architecture)) {
        Some(instruction) => {
            let reason = format!(
                "its module was written for warps that run in step, so it cannot be raised from {target} to \
                 sm_{ARCHITECTURE}"
            );
            Err(blame(module, instruction, &reason))
        }
        None => Ok(edits),
    }
}

/// Whether the instruction is illegal, or may mean something else, for a newer version and target.
fn needs_lockstep_warps(instruction: &Instruction, architecture: u32) -> bool {
    match instruction.opcode.as_str() {
        "shfl" | "vote" => !instruction.has("sync"),
        "wmma" => !instruction.has("aligned"),
        // The old way to reduce within a warp. A target before sm_70 keeps it working on new GPUs.
        "ld" | "st" => architecture < 70 && instruction.has("volatile") && !instruction.has("global"),
        _ => false,
    }
}

/// What one function does by itself.
struct Summary<'a> {
    function: &'a Function,
    callees: BTreeSet<&'a str>,
    /// By where they start in the text.
    loads_to_strip: HashSet<usize>,
    /// Why no kernel that reaches it can have a twin.
    obstacle: Option<String>,
}

struct CallGraph<'a> {
    functions: HashMap<&'a str, Summary<'a>>,
    /// The functions that reach a non-coherent load, themselves or through calls.
    need_copies: HashSet<&'a str>,
}

impl<'a> CallGraph<'a> {
    fn new(module: &'a Module) -> Self {
        let defined = definitions(module);
        let functions: HashMap<_, _> =
            defined.iter().map(|(&name, function)| (name, summarise(module, &defined, function))).collect();

        let mut callers: HashMap<_, Vec<_>> = HashMap::new();
        for (&caller, summary) in &functions {
            summary.callees.iter().for_each(|&callee| callers.entry(callee).or_default().push(caller));
        }
        let mut need_copies = HashSet::new();
        let loading = functions.iter().filter(|(_, summary)| !summary.loads_to_strip.is_empty());
        let mut pending: Vec<_> = loading.map(|(&name, _)| name).collect();
        while let Some(name) = pending.pop() {
            if need_copies.insert(name) {
                pending.extend(callers.get(name).into_iter().flatten());
            }
        }
        Self { functions, need_copies }
    }

    /// The functions to copy for a kernel's twin, itself included, and the loads to strip in them.
    fn copies_for(&self, module: &Module, entry: &'a Function) -> Result<(Vec<&'a str>, usize), String> {
        let (mut reached, mut copies, mut loads) = (Vec::new(), Vec::new(), HashSet::new());
        let mut seen = HashSet::from([entry.name.as_str()]);
        let mut pending = vec![entry.name.as_str()];
        while let Some(name) = pending.pop() {
            let summary = &self.functions[name];
            if let Some(obstacle) = &summary.obstacle {
                return Err(obstacle.clone());
            }
            reached.push(summary.function);
            if name == entry.name || self.need_copies.contains(name) {
                if let Some(variable) = summary.function.body.iter().flat_map(lasting_variables).next() {
                    return Err(format!(
                        "`{name}` declares `{}`, which a copy of it would not share",
                        variable.name
                    ));
                }
                copies.push(name);
                loads.extend(&summary.loads_to_strip);
            }
            pending.extend(summary.callees.iter().filter(|&&callee| seen.insert(callee)));
        }
        if let Some(sum) = unsettled_sum(&reached, &loads) {
            let reason = "a twin could round differently without its read-only loads, unless this sum is written \
                          with `fma` or compiled with --fmad=false";
            return Err(blame(module, sum, reason));
        }
        Ok((copies, loads.len()))
    }
}

fn summarise<'a>(module: &Module, defined: &HashMap<&str, &Function>, function: &'a Function) -> Summary<'a> {
    let mut summary = Summary {
        function,
        callees: BTreeSet::new(),
        loads_to_strip: loads_to_strip(function),
        obstacle: None,
    };
    for instruction in function.instructions() {
        let reason = match instruction.opcode.as_str() {
            "tex" | "tld4" | "suld" | "sured" => {
                "it reads a texture or surface, whose cache the wait does not cover".to_owned()
            }
            "griddepcontrol" => "it controls its dependent launches itself".to_owned(),
            "call" => match Call::direct(instruction).map(|call| call.target) {
                None => "it calls through a function pointer".to_owned(),
                Some(callee) if defined.contains_key(callee) => {
                    summary.callees.insert(callee);
                    continue;
                }
                Some(callee) if HARMLESS_EXTERNS.contains(&callee) => continue,
                Some(callee) if callee.contains("LaunchDevice") || callee.contains("GetParameterBuffer") => {
                    "it launches kernels itself".to_owned()
                }
                Some(callee) => format!("it calls `{callee}`, whose code is not in the module"),
            },
            _ => continue,
        };
        summary.obstacle.get_or_insert_with(|| blame(module, instruction, &reason));
    }
    summary
}

/// The position of the first `)` outside comments.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut rest = text;
    loop {
        rest = &rest[rest.find([')', '/'])?..];
        rest = match rest.get(..2) {
            _ if rest.starts_with(')') => return Some(text.len() - rest.len()),
            Some("//") => rest.split_once('\n')?.1,
            Some("/*") => rest.split_once("*/")?.1,
            _ => &rest[1..],
        };
    }
}

struct Copier<'a> {
    text: &'a str,
    suffix: &'a str,
    calls: &'a CallGraph<'a>,
}

impl Copier<'_> {
    fn suffix_at(&self, end_of_name: usize) -> Edit {
        (end_of_name..end_of_name, self.suffix.to_owned())
    }

    fn declaration(&self, function: &Function) -> String {
        let end = function.body.as_ref().map_or(function.span.end, |body| body.span.start);
        splice(self.text, function.span.start..end, vec![self.suffix_at(function.name_span.end)]) + ";\n"
    }

    fn definition(&self, function: &Function, guarded: bool) -> String {
        let (span, suffix) = self.suffix_at(function.name_span.end);
        let mut edits = vec![(span, suffix + if guarded { GUARDED } else { "" })];
        if let Some(body) = function.body.as_ref().filter(|_| function.is_entry) {
            let start = body.span.start + 1;
            edits.push((start..start, "\n\tgriddepcontrol.wait;\n".to_owned()));
            edits.extend(
                guarded
                    .then(|| [(start..start, self.guard_test()), self.guard_parameter(function, body)])
                    .into_iter()
                    .flatten(),
            );
        }
        for instruction in function.instructions() {
            if self.calls.functions[function.name.as_str()].loads_to_strip.contains(&instruction.span.start) {
                let modifiers = instruction.modifiers.iter().filter(|&modifier| modifier != "nc");
                let coherent = modifiers.fold("ld".to_owned(), |text, modifier| text + "." + modifier);
                edits.push((instruction.mnemonic_span.clone(), coherent));
            } else if instruction.opcode == "call" {
                edits.extend(self.redirected(instruction));
            }
        }
        splice(self.text, function.span.clone(), edits) + "\n"
    }

    /// Ends the kernel if its guard is zero.
    fn guard_test(&self) -> String {
        let name = format!("guard{}", self.suffix);
        format!(
            "\t{{
\t.reg .pred %p{name};
\t.reg .b32 %r{name};
\t.reg .b64 %rd{name};
\tld.param.u64 %rd{name}, [{name}];
\tld.global.u32 %r{name}, [%rd{name}];
\tsetp.eq.u32 %p{name}, %r{name}, 0;
\t@%p{name} ret;
\t}}
"
        )
    }

    /// Adds the guard's address as a last parameter.
    fn guard_parameter(&self, entry: &Function, body: &Body) -> Edit {
        let parameter = format!(".param .u64 guard{}", self.suffix);
        let header = entry.name_span.end
            ..entry.directives.first().map_or(body.span.start, |directive| directive.span.start);
        let (at, text) = match (closing_bracket(&self.text[header.clone()]), entry.params.is_empty()) {
            (Some(bracket), true) => (header.start + bracket, parameter),
            (Some(bracket), false) => (header.start + bracket, format!(", {parameter}")),
            (None, _) => (header.start, format!("({parameter})")),
        };
        (at..at, text)
    }

    /// The operands of a call, rewritten to reach the callee's copy if it has one.
    fn redirected(&self, instruction: &Instruction) -> Option<Edit> {
        let call = Call::direct(instruction).filter(|call| self.calls.need_copies.contains(call.target))?;
        // Operands have no spans, so the callee is found as the first word outside brackets and comments.
        let mut rest = &self.text[instruction.mnemonic_span.end..instruction.span.end];
        let mut in_results = false;
        while in_results || !rest.starts_with(call.target) {
            rest = if rest.starts_with("//") {
                rest.split_once('\n')?.1
            } else if let Some(comment) = rest.strip_prefix("/*") {
                comment.split_once("*/")?.1
            } else {
                let next = rest.chars().next()?;
                in_results = next == '(' || in_results && next != ')';
                &rest[next.len_utf8()..]
            };
        }
        Some(self.suffix_at(instruction.span.end - rest.len() + call.target.len()))
    }
}
