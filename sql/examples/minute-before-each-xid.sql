-- Each XID, with the GPU's peak temperature in the minute before it.
-- It reads raw samples, so it needs `gpuvitals sql`.
SELECT datetime(time, 'unixepoch') AS time_utc, gpu, code AS xid,
  (SELECT max(value) FROM samples
   WHERE metric = 'gpu_temperature_celsius' AND uuid = events.uuid
     AND time > events.time - 60 AND time <= events.time) AS peak_celsius
FROM events
WHERE kind = 'xid'
ORDER BY time;
