//! The command line. The doc comments here are the help text.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use graphlaunch::{Mode, Optimization, Options};

/// Runs repeated GPU work as tuned CUDA Graphs, or checks it on the CPU
#[derive(Parser)]
#[command(name = "graphlaunch", version, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object on one line, for errors too
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run any CUDA program unchanged, with its launches batched into graphs
    Accelerate(crate::accelerate::AccelerateArguments),
    /// Run a plan or an archive
    Run(RunArguments),
    /// Time a plan or an archive in each mode, or over batch sizes
    Bench(BenchArguments),
    /// Compare the optimised graph with plain launches, bit for bit
    Check(JobArguments),
    /// Draw a plan or an archive, as written or as compiled, without running it
    Show(crate::show::ShowArguments),
    /// Save a plan, with its kernels and data, as one file that runs without NVRTC
    Save(crate::save::SaveArguments),
    /// Say what any CUDA program loses time to, and what a graph would gain
    Explain(crate::explain::ExplainArguments),
    /// Say what this machine has, and how to get what it lacks
    Doctor {
        /// Measure each GPU's launch costs again
        #[arg(long)]
        recalibrate: bool,
    },
}

#[derive(Args, Default)]
pub struct JobArguments {
    /// A plan (a TOML file) or an archive (.glaunch)
    #[arg(value_name = "PLAN|ARCHIVE")]
    pub plan: PathBuf,
    /// auto, cpu (the simulator), cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// plain, graph or auto [default: auto]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// The passes in one graph, in place of the cost model's choice
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub batch: Option<u64>,
    /// Finish compiling before the first step
    #[arg(long)]
    pub wait: bool,
    /// Switch optimisations off: flatten, fuse, tile, branch, overlap
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub disable: Vec<Optimization>,
    /// Replace a plan's constant, or an archive's parameter, by a number or an expression
    #[arg(long, value_name = "K=V", value_parser = assignments())]
    pub set: Vec<Assignment>,
    /// The entry of an archive. `run` makes several in a row, each with the options behind it
    #[arg(long, value_name = "NAME")]
    pub entry: Vec<String>,
    /// Fill a buffer from a .npy, .npz, .safetensors or text file
    #[arg(long, value_name = "NAME=FILE", value_parser = assignments())]
    pub input: Vec<Assignment>,
    /// Write a buffer after the run: .npy, .npz or .safetensors by that ending, else text
    #[arg(long, value_name = "NAME=FILE", value_parser = assignments())]
    pub output: Vec<Assignment>,
    /// The folder in which an archive's save steps may write their files
    #[arg(long, value_name = "FOLDER")]
    pub save_into: Option<PathBuf>,
    /// Seed the order in which the simulator runs independent work [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// What the simulator makes of a read outside a kernel's buffers [default: error]
    #[arg(long, value_name = "ACTION")]
    pub stray_reads: Option<StrayReads>,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub job: JobArguments,
    #[command(flatten)]
    pub steps: crate::calls::StepArguments,
    /// Say what each optimisation did, or why it did nothing
    #[arg(long)]
    pub report: bool,
    /// Skip the plan's own print and save steps
    #[arg(long, hide = true)]
    pub mute: bool,
}

#[derive(Args)]
pub struct BenchArguments {
    #[command(flatten)]
    pub job: JobArguments,
    /// The timed runs of each mode or size [default: 9; 3 on the simulator; by length in a sweep]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    pub runs: Option<u32>,
    /// The modes to compare [default: plain,graph,auto]
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "mode")]
    pub modes: Vec<Mode>,
    /// Leave out the cold costs
    #[arg(long)]
    pub steady_only: bool,
    /// Set measured against predicted time over batch sizes
    #[arg(long, conflicts_with_all = ["modes", "steady_only", "batch"])]
    pub sweep: bool,
    /// Draw the sweep; implies --sweep
    #[arg(long, value_name = "FILE.svg", conflicts_with_all = ["modes", "steady_only", "batch"])]
    pub plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum StrayReads {
    Error,
    Warn,
}

/// `NAME=VALUE`, where the value may be a path in any encoding.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: OsString,
}

pub fn assignments() -> impl TypedValueParser<Value = Assignment> {
    OsStringValueParser::new().try_map(|text| {
        match text.as_bytes().splitn(2, |byte| *byte == b'=').collect::<Vec<_>>()[..] {
            [name @ [_, ..], value @ [_, ..]] => Ok(Assignment {
                name: String::from_utf8_lossy(name).trim().into(),
                value: OsStr::from_bytes(value).into(),
            }),
            _ => Err("expected a name, `=` and a value"),
        }
    })
}

impl JobArguments {
    /// The options to compile with, in `mode`.
    pub fn options(&self, mode: Mode) -> Options {
        let disabled = self.disable.iter().copied();
        let options = disabled.fold(Options::new().mode(mode).wait(self.wait), Options::disable);
        self.batch.into_iter().fold(options, Options::batch)
    }
}
