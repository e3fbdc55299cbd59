//! Proves from their PTX that some launches of a steady loop are independent, so that they can run side by side.
//!
//! A binary does not say which arguments are pointers, and a pointer may lead out of the allocation that it seems to
//! be in. So no edge is dropped on what an argument looks like. That only suggests which words to follow: an interval
//! analysis must then bound every address of the launch, with its very grid and arguments. Three more things must hold:
//!
//! - The PTX is what runs. So each kernel must have a twin, which needs the same proof.
//! - No kernel waits for another or for time to pass, which it would do with atomics, fences, `volatile` or a clock.
//! - Nothing outside the stream can see the order in which its kernels end, and no two addresses mean the same memory.
//!   So the stream is the legacy one, and the program has made no non-blocking one and has shared or mapped no memory.

use std::sync::OnceLock;

use graphlaunch_batcher::chains::{Touch, chains};
use graphlaunch_batcher::{FastMap, Work};
use graphlaunch_ptx::{Instruction, LaunchFacts, Module, ParamWord, Use, effects, reach};

use crate::driver::{Memory, memory_at};
use crate::forms::{Form, GRID_WORDS, grid_of};
use crate::request::Shape;
use crate::tallies;

/// A loop of more different launches than this is not analysed.
const MOST_LAUNCHES: usize = 64;

/// The first call that could let the program see the order of a stream's kernels.
static EXPOSED_BY: OnceLock<&'static str> = OnceLock::new();

pub fn note_order_exposed_by(call: &'static str) {
    let _ = EXPOSED_BY.set(call);
}

pub fn is_order_exposed() -> bool {
    EXPOSED_BY.get().is_some()
}

/// The different launches of a loop.
#[derive(Default)]
pub struct Sample(Vec<(Form, Vec<u64>)>);

/// The chain of each launch that is proved independent of those in other chains.
#[derive(Default)]
pub struct Branches(FastMap<Shape, Vec<(Vec<u64>, usize)>>);

impl Branches {
    pub fn chain_of(&self, shape: &Shape, words: &[u64]) -> Option<usize> {
        self.0.get(shape)?.iter().find(|(own, _)| own == words).map(|(_, chain)| *chain)
    }
}

/// A launch with its kernel's code.
struct Launch<'a> {
    name: String,
    text: &'a str,
    module: &'a Module,
    facts: LaunchFacts,
    /// The value of each word that may be a pointer, and what is done through it.
    pointers: Vec<(u64, Use)>,
    unknown: Option<String>,
}

impl Sample {
    /// Empty if there are too many.
    pub fn of<'a>(works: impl Iterator<Item = Work<'a>>, forms: &[Form]) -> Self {
        let mut different = Vec::new();
        for work in works {
            if !different.contains(&work) {
                different.push(work);
            }
            if different.len() > MOST_LAUNCHES {
                return Self::default();
            }
        }
        Self(different.iter().map(|work| (forms[work.kind.0 as usize].clone(), work.words.into())).collect())
    }

    /// Takes the PTX of the kernels that have twins, by their handles. Their context must be current.
    pub fn prove(self, code: &FastMap<usize, String>, is_legacy_stream: bool) -> Option<Branches> {
        let parse = |text| Module::parse(text).ok();
        let modules: FastMap<usize, Module> =
            code.iter().filter_map(|(handle, text)| Some((*handle, parse(text)?))).collect();
        let launches = self.0.iter().map(|(form, words)| Launch::new(form, words, code, &modules));
        let launches: Vec<Launch<'_>> = launches.collect::<Option<_>>()?;
        // Most loops are one chain at a glance, and need neither the analysis nor a note.
        chains(&Vec::from_iter(launches.iter().map(Launch::first_bytes)))?;
        let keeps_order = |name: &str, why: &str| tallies::note(name, &format!("{KEEPS_ORDER}: {why}"));
        if !is_legacy_stream || is_order_exposed() {
            let call = EXPOSED_BY.get().map_or(String::new(), |call| format!(", after {call}"));
            keeps_order(&launches[0].name, &format!("the host or another stream could see the order{call}"));
            return None;
        }
        let touched =
            |launch: &Launch<'_>| launch.touched().inspect_err(|why| keeps_order(&launch.name, why)).ok();
        let chains = chains(&launches.iter().map(touched).collect::<Option<Vec<_>>>()?)?;
        let mut branches = Branches::default();
        for ((form, words), chain) in self.0.into_iter().zip(chains) {
            let Form::Launch(shape, _) = form else { return None };
            branches.0.entry(shape).or_default().push((words, chain));
        }
        Some(branches)
    }
}

const KEEPS_ORDER: &str = "does not run beside launches that seem independent of it";

impl<'a> Launch<'a> {
    fn new(
        form: &Form,
        words: &[u64],
        code: &'a FastMap<usize, String>,
        modules: &'a FastMap<usize, Module>,
    ) -> Option<Self> {
        let Form::Launch(shape, kernel) = form else { return None };
        let (text, module) = (code.get(&shape.function)?, modules.get(&shape.function)?);
        let bytes: Vec<u8> = words[GRID_WORDS..].iter().flat_map(|word| word.to_le_bytes()).collect();
        let (mut params, mut pointers, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (param, range) in kernel.parameters.iter().enumerate() {
            params.push(bytes.get(range.clone())?.iter().copied().map(Some).collect());
            for word in range.start.div_ceil(8)..range.end / 8 {
                let value = words[GRID_WORDS + word];
                if matches!(memory_at(value), Memory::Device(_)) {
                    pointers.push(ParamWord { param, offset: 8 * word - range.start });
                    values.push(value);
                }
            }
        }
        let name = kernel.name.to_string_lossy().into_owned();
        let found = effects(module, &name, &pointers);
        let facts = LaunchFacts { grid: Some(grid_of(words)), block: shape.block, pointers, params };
        let pointers = values.into_iter().zip(found.pointers).collect();
        Some(Self { name, text, module, facts, pointers, unknown: found.unknown })
    }

    fn first_bytes(&self) -> Vec<Touch> {
        let used = self.pointers.iter().filter(|(_, usage)| usage.reads || usage.writes);
        used.map(|(start, usage)| Touch { bytes: *start..start + 1, writes: usage.writes }).collect()
    }

    /// All that it may touch, or why that is not known.
    fn touched(&self) -> Result<Vec<Touch>, String> {
        if let Some(why) = &self.unknown {
            return Err(format!("its effects are unknown: {why}"));
        }
        let kernel = self.module.function(&self.name).ok_or("its PTX does not define it")?;
        if kernel.instructions().any(|instruction| may_wait(instruction, self.text)) {
            return Err(
                "it uses atomics, fences, `volatile` or a clock, and so may wait for something".into()
            );
        }
        let touches = self.pointers.iter().zip(reach(kernel, &self.facts)).map(|((start, usage), reach)| {
            let reach = reach?;
            let bytes = start.checked_add_signed(reach.start)?..start.checked_add_signed(reach.end)?;
            Some(Touch { bytes, writes: usage.writes })
        });
        touches.collect::<Option<_>>().ok_or_else(|| {
            "its addresses have no known bound, as when a loop changes them or they come from memory".into()
        })
    }
}

fn may_wait(instruction: &Instruction, text: &str) -> bool {
    let written = &text[instruction.span.start..instruction.span.end];
    ["atom", "membar", "fence", "nanosleep"].contains(&instruction.opcode.as_str())
        || ["volatile", "relaxed", "acquire", "release", "cv", "cg"].iter().any(|word| instruction.has(word))
        || ["%clock", "%globaltimer"].iter().any(|register| written.contains(register))
}
