//! The gain that `explain --try` measured, beside what the prediction means for a whole run.

use serde::Serialize;

use crate::predict::Prediction;
use crate::units::{hundredths, seconds};

/// How far the loop's untraced time is trusted.
const LOOP_DOUBT: f64 = 0.25;
/// By this share the rest of a run differs from one to the next. Most of that rest is the start of CUDA.
const REST_DOUBT: f64 = 0.15;

/// The times of whole runs of the program.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tried {
    /// How often it ran in each way. The shortest time counts.
    pub runs: usize,
    pub plain_seconds: f64,
    pub accelerated_seconds: f64,
    pub skip_waits: bool,
    pub speedup: f64,
    pub predicted_low: Option<f64>,
    pub predicted_high: Option<f64>,
    /// The share of a plain run that the predicted loop takes.
    #[serde(skip)]
    pub loop_share: f64,
}

impl Tried {
    /// The times are microseconds.
    pub fn new(runs: usize, [plain, accelerated]: [f64; 2], prediction: Option<&Prediction>) -> Self {
        let looping = prediction.map_or(0.0, |found| found.plain * found.passes as f64);
        // The loop's speed-up for a whole run, if the loop is longer and the rest shorter by these shares.
        let whole = |speedup: f64, longer: f64, shorter: f64| {
            let looping = (looping * (1.0 + longer)).min(plain);
            hundredths(plain / ((plain - looping) * (1.0 - shorter) + looping / speedup))
        };
        let gain = prediction.map(|found| found.accelerated.gain);
        Self {
            runs,
            plain_seconds: seconds(plain),
            accelerated_seconds: seconds(accelerated),
            skip_waits: prediction.is_some_and(|found| found.accelerated.skip_waits),
            speedup: hundredths(plain / accelerated),
            predicted_low: gain.map(|gain| whole(gain.speedup_low, -LOOP_DOUBT, -REST_DOUBT)),
            predicted_high: gain.map(|gain| whole(gain.speedup_high, LOOP_DOUBT, REST_DOUBT)),
            loop_share: looping / plain,
        }
    }
}
