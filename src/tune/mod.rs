//! Finds the cheapest row of a search space in few evaluations. It knows no GPU and does no I/O.
//!
//! ```
//! use gpuvitals::tune::{Budget, Search, Space, TuningStrategy};
//!
//! let parameters: [(&str, &[i64]); 2] = [("block", &[128, 256, 512]), ("unroll", &[1, 2, 4])];
//! let space = Space::product(&parameters, |values| values[0] * values[1] <= 1024)?;
//! let search = Search {
//!     strategy: TuningStrategy::default(),
//!     budget: Budget { evaluations: 20, time: None },
//!     seed: 1,
//!     start: None,
//!     noisy: false,
//! };
//! let outcome = search.run(&space, |row| {
//!     Some(1.0 / space.number(row, "block")? as f64 + 1.0 / space.number(row, "unroll")? as f64)
//! });
//! assert_eq!(outcome.best.map(|best| best.row), space.find("block=256,unroll=4"));
//! # Ok::<(), gpuvitals::tune::SpaceError>(())
//! ```

mod annealing;
mod bayesian;
mod gaussian_process;
mod genetic;
#[doc(hidden)]
pub mod recording;
mod search;
mod space;
mod strategy;
mod trials;

pub use search::{Best, Budget, Outcome, Search};
pub use space::{Space, SpaceError, Value};
pub use strategy::{StrategyError, TuningStrategy};
