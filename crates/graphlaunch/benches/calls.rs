//! Times short calls of a plan back to back, as the hand-written peers time theirs. `graphlaunch bench`
//! restores all buffers between runs, which leaves the host's caches cold; that shows at this scale.
//!
//! `calls PLAN [cold] [MODE] [no-OPTIMISATION] [CONSTANT=VALUE]` needs a GPU. With `cold`, each call
//! compiles the graph too. It prints one line of JSON.

use std::time::Instant;

use graphlaunch::{Device, Error, Options, Plan, Result};

const CALLS: usize = 301;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let mut plan = Plan::open(arguments.next().ok_or_else(|| Error::other("name a plan"))?)?;
    let (mut options, mut is_cold) = (Options::new(), false);
    for argument in arguments {
        match (argument.split_once('='), argument.strip_prefix("no-")) {
            (Some((constant, value)), _) => plan.set(constant, value)?,
            (_, Some(optimization)) => options = options.disable(optimization.parse()?),
            _ if argument == "cold" => is_cold = true,
            _ => options = options.mode(argument.parse()?),
        }
    }
    // SAFETY: whoever runs the benchmark vouches for the plan.
    let plan = unsafe { plan.load(&Device::cuda(0)?) }?;
    plan.mute(true);
    let (mut steady, mut times, mut launches) =
        (plan.graph().compile_with(&options.clone().wait(true))?, Vec::new(), 0);
    for _ in 0..CALLS {
        let start = Instant::now();
        let mut fresh = is_cold.then(|| plan.graph().compile_with(&options)).transpose()?;
        launches = fresh.as_mut().unwrap_or(&mut steady).run()?.launches();
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    times.sort_by(f64::total_cmp);
    println!(r#"{{"call_us": {:.2}, "launches": {launches}}}"#, times[CALLS / 2]);
    Ok(())
}
