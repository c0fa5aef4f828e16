/* etl-craft
action: APPEND_TABLE
*/
-- One more customer signs up each day, and a few of the others change their tier.
SELECT
  n AS customer_id,
  CASE (n + day) % 3 WHEN 0 THEN 'gold' WHEN 1 THEN 'silver' ELSE 'bronze' END AS tier,
  TIMESTAMPTZ '{{ ds }} 12:00:00+00' AS changed_at
FROM (SELECT DATE '{{ ds }}' - DATE '2025-01-01' AS day) AS today, generate_series(1, 20 + day) AS numbers (n)
WHERE day = 0 OR n = 20 + day OR (n + day) % 7 = 0
