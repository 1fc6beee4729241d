-- For how long each GPU ran no kernel, of the time that was recorded.
SELECT gpu, coalesce(uuid, labels ->> 'source') AS card,
  round(sum((1 - mean) * covered_seconds) / 3600, 2) AS idle_hours,
  round(sum(covered_seconds) / 3600, 2) AS recorded_hours
FROM hourly
WHERE metric = 'gpu_utilization_ratio'
GROUP BY gpu, card
ORDER BY idle_hours DESC;
