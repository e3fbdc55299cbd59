//! `graphlaunch show`.

use clap::{Arg, Args};
use graphlaunch::{ErrorKind, Format};

use crate::arguments::JobArguments;
use crate::failure::{Failure, Result};
use crate::{Status, console, job};

// It takes all of `run`'s options, so that one word turns a run into its drawing.
#[derive(Args)]
#[command(mut_args = hide_if_only_for_runs)]
pub struct ShowArguments {
    #[command(flatten)]
    job: JobArguments,
    /// Draw what the compiler made; --mode, --batch, --wait and --disable imply it
    #[arg(long)]
    optimized: bool,
    /// text, dot, svg, json, cuda (the generated code) or ptx (the code as loaded) [default: text]
    #[arg(long)]
    format: Option<Format>,
}

fn hide_if_only_for_runs(argument: Arg) -> Arg {
    let is_for_runs = matches!(argument.get_id().as_str(), "input" | "output" | "seed" | "stray_reads");
    argument.hide(is_for_runs)
}

pub fn show(arguments: &ShowArguments) -> Result<Status> {
    let (job, format) = (&arguments.job, arguments.format.unwrap_or_default());
    if !job.output.is_empty() {
        return Err(Failure::input(
            "`show` runs nothing, so it takes no --output; to keep a drawing, use `> FILE`",
        ));
    }
    if console::wants_json() && arguments.format.is_some_and(|format| format != Format::Json) {
        return Err(Failure::input("--json means --format json; give only one of them"));
    }
    let mut plan = job::open_plan(job)?;
    plan.skip_contents();
    // SAFETY: whoever names a plan vouches for it, as for any program.
    let plan = unsafe { plan.load(&job::open_device(job)?)? };

    let compiles = job.wait || job.batch.is_some() || job.mode.is_some() || !job.disable.is_empty();
    let drawing = if arguments.optimized || compiles || matches!(format, Format::Cuda | Format::Ptx) {
        // Without waiting, formulas would not be fused yet, and batches would have no size.
        plan.graph().compile_with(&job.options(job.mode.unwrap_or_default()).wait(true))?.draw()?
    } else {
        plan.notes().iter().for_each(console::note);
        plan.graph().draw()?
    };
    let object: Option<serde_json::Value> = console::wants_json()
        .then(|| serde_json::from_str(&drawing.render(Format::Json)))
        .transpose()
        .map_err(|error| {
            Failure::new(ErrorKind::Other, format!("cannot write the drawing as JSON: {error}"))
        })?;
    console::result(&object, || drawing.render(format))?;
    Ok(Status::Done)
}
