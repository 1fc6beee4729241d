//! Defines the flags that choose GPUs and a period of the history.

use crate::history::QueryText;

#[derive(clap::Args, Clone, Debug)]
pub struct Filter {
    /// GPUs by index or UUID, such as 0,2-3 [default: all]
    #[arg(
        long,
        alias = "gpus",
        env = "GPUVITALS_GPU",
        value_name = "LIST",
        allow_hyphen_values = true
    )]
    gpu: Option<String>,
    /// The time up to now or to --end, such as 1h [default: all that is stored]
    #[arg(long, env = "GPUVITALS_LAST", value_name = "DURATION")]
    last: Option<String>,
    /// After this time: RFC 3339, a local date or time, or Unix seconds
    #[arg(long, env = "GPUVITALS_START", value_name = "TIME")]
    start: Option<String>,
    /// Up to and including this time
    #[arg(long, env = "GPUVITALS_END", value_name = "TIME")]
    end: Option<String>,
}

impl Filter {
    pub fn query(self, metric: String) -> QueryText {
        QueryText {
            metric,
            gpu: self.gpu,
            last: self.last,
            start: self.start,
            end: self.end,
            ..QueryText::default()
        }
    }
}
