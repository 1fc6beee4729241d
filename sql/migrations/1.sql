-- Format 1 of the history. docs/history.md describes the packed blocks.
-- A released migration never changes: a new format is a new file.
--
-- Times are Unix milliseconds. Hour H is the span (H * 3600000, (H + 1) * 3600000].

PRAGMA application_id = 0x47505556; -- "GPUV"

CREATE TABLE gpus (
  id INTEGER PRIMARY KEY,
  uuid TEXT UNIQUE,
  -- A card in an imported log without UUIDs is known by the log's name and its index.
  source TEXT,
  -- The first row of that log, by which it is recognised under another name.
  first_row TEXT,
  -- The index that it last had: the `gpu` label.
  gpu_index INTEGER NOT NULL CHECK (gpu_index >= 0),
  name TEXT,
  driver_version TEXT,
  pci_bus_id TEXT,
  UNIQUE (source, gpu_index),
  CHECK ((uuid IS NULL) != (source IS NULL))
) STRICT;

CREATE TABLE series (
  id INTEGER PRIMARY KEY,
  metric TEXT NOT NULL,
  -- gpus.id, or 0 for a series of the host.
  gpu_id INTEGER NOT NULL,
  -- The metric's own labels, as a JSON object with sorted keys.
  labels TEXT NOT NULL,
  is_counter INTEGER NOT NULL CHECK (is_counter IN (0, 1)),
  -- The sample that the daemon sealed last, from which the next one is weighed.
  last_ms INTEGER,
  last_value REAL,
  interval_ms INTEGER,
  UNIQUE (metric, gpu_id, labels)
) STRICT;

-- Samples not yet sealed: a block for each commit, GPU and source. It has no index, so that a
-- commit writes few pages.
CREATE TABLE head (
  id INTEGER PRIMARY KEY,
  gpu_id INTEGER NOT NULL,
  -- Tells apart the sources that report on one GPU.
  source INTEGER NOT NULL,
  first_ms INTEGER NOT NULL,
  last_ms INTEGER NOT NULL CHECK (last_ms >= first_ms),
  block BLOB NOT NULL
) STRICT;

-- Sealed samples of one GPU within one hour. Ids are never reused, as summaries outlive chunks.
CREATE TABLE chunks (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  gpu_id INTEGER NOT NULL,
  hour INTEGER NOT NULL,
  last_ms INTEGER NOT NULL,
  is_imported INTEGER NOT NULL CHECK (is_imported IN (0, 1)),
  -- uptime.total_ms at the last sample; NULL until the import that writes it is complete.
  uptime_ms INTEGER
) STRICT;
CREATE INDEX chunks_by_age ON chunks (uptime_ms);
CREATE INDEX imported_chunks ON chunks (gpu_id, hour) WHERE is_imported;

CREATE TABLE chunk_blocks (
  id INTEGER PRIMARY KEY REFERENCES chunks ON DELETE CASCADE,
  -- The sums of each minute, for the columns that are slow to unpack.
  minutes BLOB NOT NULL,
  block BLOB NOT NULL
) STRICT;

-- One series in one chunk.
CREATE TABLE summaries (
  series_id INTEGER NOT NULL,
  hour INTEGER NOT NULL,
  chunk_id INTEGER NOT NULL,
  -- The first and the last sample, counted from the start of the hour.
  first_offset_ms INTEGER NOT NULL CHECK (first_offset_ms > 0),
  last_offset_ms INTEGER NOT NULL CHECK (last_offset_ms BETWEEN first_offset_ms AND 3600000),
  count INTEGER NOT NULL CHECK (count > 0),
  -- The sum of the samples' weights.
  covered_ms INTEGER NOT NULL CHECK (covered_ms >= 0),
  -- A gauge's values times their weights; a counter's increase.
  total REAL NOT NULL,
  min REAL NOT NULL,
  max REAL NOT NULL,
  -- The median time between samples, the first sample's weight, and a counter's value before it.
  interval_ms INTEGER NOT NULL CHECK (interval_ms > 0),
  lead_ms INTEGER NOT NULL CHECK (lead_ms >= 0),
  lead_value REAL,
  -- Where the column lies in the block, and the CRC-32 of the block's times and the column.
  position INTEGER NOT NULL,
  length INTEGER NOT NULL,
  checksum INTEGER NOT NULL,
  -- Where its sums lie in chunk_blocks.minutes. Without any, both are 0.
  minutes_position INTEGER NOT NULL,
  minutes_length INTEGER NOT NULL,
  PRIMARY KEY (series_id, hour, chunk_id)
) STRICT, WITHOUT ROWID;

-- How long daemons have run on this history. No step of the wall clock moves it.
CREATE TABLE uptime (total_ms INTEGER NOT NULL) STRICT;
INSERT INTO uptime VALUES (0);

CREATE TABLE event_log (
  id INTEGER PRIMARY KEY,
  time_ms INTEGER NOT NULL,
  uuid TEXT,
  kind TEXT NOT NULL,
  code INTEGER,
  message TEXT NOT NULL
) STRICT;

CREATE TABLE benchmark_log (
  id INTEGER PRIMARY KEY,
  uuid TEXT NOT NULL,
  model TEXT NOT NULL,
  driver_version TEXT NOT NULL,
  benchmark TEXT NOT NULL,
  kernel_version TEXT NOT NULL,
  started_ms INTEGER NOT NULL,
  finished_ms INTEGER NOT NULL,
  -- Gives the unit of value and peak.
  metric TEXT NOT NULL,
  -- NULL when the output was wrong.
  value REAL,
  peak REAL,
  config TEXT NOT NULL,
  tuning_gain REAL,
  -- JSON: clocks, power limit, PCIe link and throttle reasons.
  conditions TEXT NOT NULL,
  verdict TEXT NOT NULL,
  reason TEXT NOT NULL
) STRICT;
CREATE INDEX benchmarks_by_gpu ON benchmark_log (uuid, finished_ms);

-- The last push of each rank of each application run.
CREATE TABLE run_log (
  app TEXT NOT NULL,
  run TEXT NOT NULL,
  rank INTEGER NOT NULL,
  sequence INTEGER NOT NULL,
  uuid TEXT,
  first_seen_ms INTEGER NOT NULL,
  last_seen_ms INTEGER NOT NULL,
  ended INTEGER NOT NULL CHECK (ended IN (0, 1)),
  -- JSON, in the push format.
  statistics TEXT NOT NULL,
  UNIQUE (app, run, rank)
) STRICT;
CREATE INDEX runs_by_time ON run_log (last_seen_ms);

-- A workload on a GPU. Its names stand apart, since a row with them would need an overflow page.
CREATE TABLE placements (
  id INTEGER PRIMARY KEY,
  uuid TEXT NOT NULL,
  kind TEXT NOT NULL,
  name TEXT NOT NULL,
  -- Empty except for pods.
  namespace TEXT NOT NULL,
  container TEXT NOT NULL,
  UNIQUE (uuid, kind, name, namespace, container)
) STRICT;

-- What each workload took of each GPU in five minutes. Each commit adds to the row, so a restart
-- or a step of the clock overwrites nothing. NULL is what could not be read.
CREATE TABLE workload_log (
  -- The span (slot * 300000, (slot + 1) * 300000], which holds last_ms.
  slot INTEGER NOT NULL,
  placement_id INTEGER NOT NULL,
  first_ms INTEGER NOT NULL,
  last_ms INTEGER NOT NULL CHECK (last_ms >= first_ms),
  held_seconds REAL NOT NULL,
  -- Its part of the GPU's time, and of that the idle and the throttled part.
  gpu_seconds REAL NOT NULL,
  idle_seconds REAL,
  throttled_seconds REAL,
  -- Utilization is the first over the second.
  busy_seconds REAL,
  measured_seconds REAL NOT NULL,
  energy_joules REAL,
  peak_memory_bytes REAL,
  PRIMARY KEY (slot, placement_id)
) STRICT, WITHOUT ROWID;

-- The views are the interface for queries. Their times are Unix seconds.

CREATE VIEW hourly AS
SELECT metric, gpu_index AS gpu, uuid,
  CASE WHEN source IS NULL THEN labels ELSE json_set(labels, '$.source', source) END AS labels,
  hour * 3600 AS time,
  sum(count) AS count,
  sum(covered_ms) / 1e3 AS covered_seconds,
  CASE WHEN NOT is_counter THEN sum(total) / sum(covered_ms) END AS mean,
  min(min) AS min,
  max(max) AS max,
  CASE WHEN is_counter THEN sum(total) END AS increase
FROM series
CROSS JOIN summaries ON series_id = series.id
LEFT JOIN gpus ON gpus.id = gpu_id
GROUP BY metric, gpu_id, series.labels, hour;

CREATE VIEW events AS
SELECT time_ms / 1e3 AS time, gpu_index AS gpu, uuid, kind, code, message
FROM event_log LEFT JOIN gpus USING (uuid);

CREATE VIEW benchmarks AS
SELECT started_ms / 1e3 AS started, finished_ms / 1e3 AS time, gpu_index AS gpu, uuid, model,
  benchmark_log.driver_version, benchmark, kernel_version, metric, value, peak, config,
  tuning_gain, conditions, verdict, reason
FROM benchmark_log LEFT JOIN gpus USING (uuid);

CREATE VIEW runs AS
SELECT app, run, rank, gpu_index AS gpu, uuid, first_seen_ms / 1e3 AS first_seen,
  last_seen_ms / 1e3 AS last_seen, ended, statistics
FROM run_log LEFT JOIN gpus USING (uuid);

CREATE VIEW workloads AS
SELECT kind, placements.name AS workload, namespace, container, gpu_index AS gpu, uuid,
  first_ms / 1e3 AS first_seen, last_ms / 1e3 AS last_seen, held_seconds, gpu_seconds,
  idle_seconds, throttled_seconds, busy_seconds, measured_seconds, energy_joules, peak_memory_bytes
FROM workload_log JOIN placements ON placements.id = placement_id LEFT JOIN gpus USING (uuid);
