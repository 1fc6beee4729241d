//! Names the five strategies, and reads and writes them as `genetic:population=20,generations=10`.

use std::fmt;
use std::ops::RangeBounds;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A strategy is a search algorithm. A parameter that is `None` follows from the budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum TuningStrategy {
    /// The search tries every row in order.
    Exhaustive,
    /// The search draws at most `samples` rows, without replacement.
    Random { samples: Option<usize> },
    /// The search breeds at most `generations` generations of `population` rows. The first
    /// generation is random.
    Genetic {
        population: Option<usize>,
        generations: Option<usize>,
    },
    /// The search tries `initial_samples` scattered rows, and then those that a Gaussian process
    /// expects most of.
    Bayesian { initial_samples: Option<usize> },
    /// The search accepts worse rows while it is hot, and cools by `cooling_rate` each step.
    SimulatedAnnealing { temperature: f64, cooling_rate: f64 },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StrategyError {
    #[error("there is no strategy {0:?}; use exhaustive, random, genetic, bayesian or annealing")]
    UnknownStrategy(String),
    #[error("{given:?} is not a parameter of this strategy; it takes {known}")]
    UnknownParameter { given: String, known: String },
    #[error("{0} is given twice; keep one")]
    Repeated(&'static str),
    #[error("{name} must be {expected}, not {given:?}")]
    Senseless {
        name: &'static str,
        expected: &'static str,
        given: String,
    },
}

impl Default for TuningStrategy {
    fn default() -> Self {
        Self::Bayesian {
            initial_samples: None,
        }
    }
}

/// `Pairs` holds the `name=value` pairs that no parameter has claimed yet.
struct Pairs<'a> {
    left: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Pairs<'a> {
    fn new(text: &'a str) -> Self {
        let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self {
            left: pairs
                .map(|(name, value)| (name.trim(), value.trim()))
                .collect(),
            known: Vec::new(),
        }
    }

    fn take<T: FromStr + PartialOrd>(
        &mut self,
        name: &'static str,
        range: impl RangeBounds<T>,
        expected: &'static str,
    ) -> Result<Option<T>, StrategyError> {
        self.known.push(name);
        let taken: Vec<_> = self.left.extract_if(.., |pair| pair.0 == name).collect();
        match taken[..] {
            [] => Ok(None),
            [(_, given)] => match given.parse() {
                Ok(value) if range.contains(&value) => Ok(Some(value)),
                _ => Err(StrategyError::Senseless {
                    name,
                    expected,
                    given: given.into(),
                }),
            },
            _ => Err(StrategyError::Repeated(name)),
        }
    }

    fn count(&mut self, name: &'static str) -> Result<Option<usize>, StrategyError> {
        self.take(name, 1.., "a whole number from 1")
    }
}

impl FromStr for TuningStrategy {
    type Err = StrategyError;

    fn from_str(text: &str) -> Result<Self, StrategyError> {
        let (name, parameters) = text.split_once(':').unwrap_or((text, ""));
        let mut pairs = Pairs::new(parameters);
        let strategy = match &*name.trim().to_lowercase() {
            "exhaustive" => Self::Exhaustive,
            "random" => Self::Random {
                samples: pairs.count("samples")?,
            },
            "genetic" => Self::Genetic {
                population: pairs.take("population", 2.., "a whole number from 2")?,
                generations: pairs.count("generations")?,
            },
            "bayesian" => Self::Bayesian {
                initial_samples: pairs.count("initial_samples")?,
            },
            "annealing" => Self::SimulatedAnnealing {
                temperature: pairs
                    .take(
                        "temperature",
                        f64::MIN_POSITIVE..f64::INFINITY,
                        "a number above 0",
                    )?
                    .unwrap_or(1.0),
                cooling_rate: pairs
                    .take(
                        "cooling_rate",
                        f64::MIN_POSITIVE..1.0,
                        "above 0 and below 1",
                    )?
                    .unwrap_or(0.95),
            },
            _ => return Err(StrategyError::UnknownStrategy(name.into())),
        };
        match pairs.left.first() {
            None => Ok(strategy),
            Some(&(given, _)) => Err(StrategyError::UnknownParameter {
                given: given.into(),
                known: match &pairs.known[..] {
                    [] => "none".into(),
                    known => known.join(" and "),
                },
            }),
        }
    }
}

impl fmt::Display for TuningStrategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fn pair(name: &str, value: Option<impl fmt::Display>) -> Option<String> {
            value.map(|value| format!("{name}={value}"))
        }
        let (name, pairs) = match *self {
            Self::Exhaustive => ("exhaustive", [None, None]),
            Self::Random { samples } => ("random", [pair("samples", samples), None]),
            Self::Genetic {
                population,
                generations,
            } => (
                "genetic",
                [
                    pair("population", population),
                    pair("generations", generations),
                ],
            ),
            Self::Bayesian { initial_samples } => {
                ("bayesian", [pair("initial_samples", initial_samples), None])
            }
            Self::SimulatedAnnealing {
                temperature,
                cooling_rate,
            } => (
                "annealing",
                [
                    pair("temperature", Some(temperature)),
                    pair("cooling_rate", Some(cooling_rate)),
                ],
            ),
        };
        let pairs: Vec<String> = pairs.into_iter().flatten().collect();
        let colon = if pairs.is_empty() { "" } else { ":" };
        write!(f, "{name}{colon}{}", pairs.join(","))
    }
}

impl From<TuningStrategy> for String {
    fn from(strategy: TuningStrategy) -> Self {
        strategy.to_string()
    }
}

impl TryFrom<String> for TuningStrategy {
    type Error = StrategyError;

    fn try_from(text: String) -> Result<Self, StrategyError> {
        text.parse()
    }
}
