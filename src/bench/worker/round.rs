//! Reports one round of the deep check to the parent.

use super::guard::Guard;
use crate::bench::Benchmark;
use crate::bench::cuda::{Properties, RunError};
use crate::bench::protocol::{Measurement, Message, Round};
use crate::model::{Conditions, Timestamp};

/// Makes the message for one round. Wrong output is a result, and any other error is passed on.
pub fn round(
    guard: &Guard,
    properties: &Properties,
    benchmark: Benchmark,
    started: Timestamp,
    conditions: &Conditions,
    outcome: Result<f64, RunError>,
) -> Result<Message, RunError> {
    let is_unproven =
        matches!(outcome, Err(RunError::Garbled(_))) && !properties.is_proven(benchmark.module());
    let value = match outcome {
        Err(RunError::Wrong(how) | RunError::Garbled(how)) => Err(how),
        other => Ok(other?),
    };
    Ok(Message::Checked(Box::new(Round {
        gpu: guard.uuid().clone(),
        measurement: Measurement {
            conditions: conditions.clone(),
            ..Measurement::new(benchmark, started, value)
        },
        is_unproven,
    })))
}
