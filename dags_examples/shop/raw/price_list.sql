/* etl-craft
action: APPEND_TABLE
*/
-- The whole list arrives each day. Prices rise now and then.
SELECT
  n AS product_id,
  CASE n % 2 WHEN 0 THEN 'coffee' ELSE 'tea' END AS category,
  CAST(3 + n + 0.25 * FLOOR((n + day) / 4.0) AS DECIMAL(10, 2)) AS price,
  DATE '{{ ds }}' AS listed_on
FROM (SELECT DATE '{{ ds }}' - DATE '2025-01-01' AS day) AS today, generate_series(1, 6) AS numbers (n)
