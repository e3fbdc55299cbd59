//! `graphlaunch show`.

use clap::{Arg, Args};
use graphlaunch::fronts_only::{ArchiveExt, OptionsExt};
use graphlaunch::{Archive, ErrorKind, Format};

use crate::arguments::JobArguments;
use crate::failure::{Failure, Result};
use crate::subject::Subject;
use crate::{Status, console, job};

const IS_FOR_ANOTHER_DEVICE: [ErrorKind; 3] =
    [ErrorKind::Unavailable, ErrorKind::Code, ErrorKind::OutOfMemory];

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
    let is_for_runs = matches!(argument.get_id().as_str(), "output" | "save_into" | "seed" | "stray_reads");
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
    let mut subject = Subject::open(job, true)?;
    subject.skip_contents();
    let archive = if let Subject::Archive(archive) = &subject { Some(archive) } else { None };
    archive.map(Archive::check).transpose()?;
    let format = if console::wants_json() { Format::Json } else { format };
    let compiles = job.wait || job.batch.is_some() || job.mode.is_some() || !job.disable.is_empty();
    let compiles = arguments.optimized || compiles || matches!(format, Format::Cuda | Format::Ptx);
    let summary_will_do = archive.is_some() && !compiles && matches!(format, Format::Text | Format::Json);

    let has_several = |archive: &Archive| archive.manifest().variants().count() > 1;
    if summary_will_do && job.entry.is_empty() && archive.is_some_and(has_several) {
        console::note(
            "to draw one graph's steps, choose it with --entry, and with --input if that has several shapes",
        );
        return print(archive, None, format).map(|()| Status::Done);
    }
    let drawing = match subject.load(&job::open_device(job)?) {
        // An archive's contents can be listed on any machine, even if its code is for another GPU.
        Err(failure) if summary_will_do && IS_FOR_ANOTHER_DEVICE.contains(&failure.kind) => {
            console::note(format_args!("the steps are not drawn: {}", failure.message));
            None
        }
        loaded if compiles => {
            // Without waiting, formulas would not be fused yet, and batches would have no size.
            let options = job.options(job.mode.unwrap_or_default()).wait(true);
            let options = if archive.is_some() { options.untimed() } else { options };
            // A batch of the user's choosing may take gigabytes to build, and is drawn as one pass anyway.
            let options = if job.batch.is_some() { options.unbuilt() } else { options };
            Some(loaded?.graph().compile_with(&options)?.draw()?.render(format))
        }
        loaded => Some(loaded?.graph().draw()?.render(format)),
    };
    print(archive, drawing, format).map(|()| Status::Done)
}

fn print(archive: Option<&Archive>, drawing: Option<String>, format: Format) -> Result<()> {
    if format != Format::Json {
        let summary = archive.filter(|_| format == Format::Text).map(ToString::to_string);
        return console::result(&(), || summary.into_iter().chain(drawing).collect::<Vec<_>>().join("\n"));
    }
    let mut object: serde_json::Value =
        serde_json::from_str(drawing.as_deref().unwrap_or("{}")).map_err(|error| {
            Failure::new(ErrorKind::Other, format!("cannot write the drawing as JSON: {error}"))
        })?;
    if let Some(archive) = archive {
        object["archive"] = archive.to_json();
    }
    console::result(&object, || format!("{object}\n"))
}
