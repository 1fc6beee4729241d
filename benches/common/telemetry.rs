//! Realistic telemetry of any length, made of the rows of real nvidia-smi logs.

use std::io::{self, Write};
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub const GPUS: usize = 8;

/// nvidia-smi's column, our metric, and the fraction that turns the one's unit into the other's.
pub const SERIES: [(&str, &str, f64, f64); 10] = [
    ("power.draw", "gpu_power_watts", 1.0, 1.0),
    ("utilization.gpu", "gpu_utilization_ratio", 1.0, 100.0),
    (
        "utilization.memory",
        "gpu_memory_utilization_ratio",
        1.0,
        100.0,
    ),
    ("memory.used", "gpu_memory_used_bytes", 1_048_576.0, 1.0),
    ("memory.free", "gpu_memory_free_bytes", 1_048_576.0, 1.0),
    ("temperature.gpu", "gpu_temperature_celsius", 1.0, 1.0),
    ("power.limit", "gpu_power_limit_watts", 1.0, 1.0),
    (
        "temperature.memory",
        "gpu_memory_temperature_celsius",
        1.0,
        1.0,
    ),
    ("clocks.sm", "gpu_sm_clock_hertz", 1e6, 1.0),
    ("clocks.gr", "gpu_graphics_clock_hertz", 1e6, 1.0),
];

/// Some columns of a log; the first is its power.
struct Log {
    rows: Vec<Vec<f64>>,
    by_power: Vec<usize>,
}

impl Log {
    fn read(file: &Path, columns: &[usize]) -> Self {
        let text = std::fs::read_to_string(file).expect("CORPUS_DIR holds the public corpus");
        let row = |line: &str| {
            let cells: Vec<&str> = line.split(',').collect();
            let number = |&n: &usize| cells[n].split_whitespace().next()?.parse().ok();
            columns.iter().map(number).collect::<Option<Vec<f64>>>()
        };
        let rows: Vec<Vec<f64>> = text.lines().filter_map(row).collect();
        let mut by_power: Vec<usize> = (0..rows.len()).collect();
        by_power.sort_by(|&a, &b| rows[a][0].total_cmp(&rows[b][0]));
        Self { rows, by_power }
    }

    /// The next row, after a jump, one time in eight, to another row of like power. Playing a
    /// short log in a loop would give long repeats, which real telemetry does not have.
    fn step(&self, mut row: usize, random: &mut StdRng) -> usize {
        if random.random_ratio(1, 8) {
            let rank = self
                .by_power
                .partition_point(|&n| self.rows[n][0] < self.rows[row][0]);
            let near = rank.saturating_sub(20)..self.rows.len().min(rank + 21);
            row = self.by_power[random.random_range(near)];
        }
        (row + 1) % self.rows.len()
    }
}

pub struct Telemetry {
    logs: [Log; 2],
    rows: Vec<[usize; 2]>,
    random: StdRng,
    /// Adds noise to power and utilization, so that stretches of them never repeat.
    pub is_noisy: bool,
}

impl Telemetry {
    pub fn new(corpus: &Path, gpus: usize) -> Self {
        let folder = corpus.join("nvidia-smi-logs");
        Self {
            logs: [
                Log::read(&folder.join("noheader_5s.csv"), &[6, 1, 2, 3, 4, 5]),
                Log::read(&folder.join("gb10_10s.csv"), &[1, 2, 3]),
            ],
            rows: (0..gpus).map(|gpu| [gpu * 131 % 1000; 2]).collect(),
            random: StdRng::seed_from_u64(1),
            is_noisy: false,
        }
    }

    /// A GPU's next values of `SERIES`, in nvidia-smi's units.
    pub fn next(&mut self, gpu: usize) -> [f64; 10] {
        let [a, b] = [0, 1].map(|n| {
            self.rows[gpu][n] = self.logs[n].step(self.rows[gpu][n], &mut self.random);
            &self.logs[n].rows[self.rows[gpu][n]]
        });
        let (mut power, mut load) = (a[0], a[1]);
        if self.is_noisy {
            power = (power * 100.0 + f64::from(self.random.random_range(0..400))).round() / 100.0;
            load = (load + f64::from(self.random.random_range(-3..=3))).clamp(0.0, 100.0);
        }
        [power, load, a[2], a[3], a[4], a[5], 350.0, b[1], b[2], b[2]]
    }

    /// Writes `seconds` after `start`: as nvidia-smi does, or else with Unix times and base units.
    pub fn write(
        mut self,
        out: impl Write,
        start: i64,
        seconds: i64,
        as_log: bool,
    ) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        if as_log {
            writeln!(
                out,
                "timestamp, index, {}",
                SERIES.map(|series| series.0).join(", ")
            )?;
        }
        for second in start + 1..=start + seconds {
            let time = jiff::Timestamp::from_second(second).map_err(io::Error::other)?;
            let (time, comma) = match as_log {
                true => (time.strftime("%Y/%m/%d %H:%M:%S.000").to_string(), ", "),
                false => (second.to_string(), ","),
            };
            for gpu in 0..GPUS {
                write!(out, "{time}{comma}{gpu}")?;
                for (value, (_, _, times, over)) in self.next(gpu).into_iter().zip(SERIES) {
                    let value = if as_log { value } else { value * times / over };
                    out.write_all(comma.as_bytes())?;
                    match value as i64 {
                        whole if whole as f64 == value => serde_json::to_writer(&mut out, &whole)?,
                        _ => serde_json::to_writer(&mut out, &value)?,
                    }
                }
                writeln!(out)?;
            }
        }
        out.flush()
    }
}
