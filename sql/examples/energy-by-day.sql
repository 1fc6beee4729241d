-- Energy of each GPU for each day of UTC, from its power. This works for imported logs too.
SELECT date(time, 'unixepoch') AS day, gpu, coalesce(uuid, labels ->> 'source') AS card,
  round(sum(mean * covered_seconds) / 3.6e6, 3) AS kilowatt_hours
FROM hourly
WHERE metric = 'gpu_power_watts'
GROUP BY day, gpu, card
ORDER BY day, gpu, card;
