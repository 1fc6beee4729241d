-- The hour in which each GPU was hottest on average.
SELECT gpu, coalesce(uuid, labels ->> 'source') AS card,
  datetime(time, 'unixepoch') AS hour_utc, round(max(mean), 1) AS mean_celsius, max AS peak_celsius
FROM hourly
WHERE metric = 'gpu_temperature_celsius'
GROUP BY gpu, card
ORDER BY mean_celsius DESC;
