/* etl-craft
action: APPEND_TABLE
schema_evolution: true
*/
-- Forty a day. The last is two days late, one has a bad quantity, and one is by a customer who is not known yet.
SELECT
  100 * day + n AS order_line_id,
  CASE n WHEN 1 THEN 21 + day ELSE 1 + (7 * n + day) % 20 END AS customer_id,
  1 + (n + 2 * day) % 6 AS product_id,
  1 + n % 3 AS store_id,
  CASE n WHEN 13 THEN -1 ELSE 1 + (n * day) % 4 END AS quantity,
  {% if ds >= "2025-01-04" %}
  CASE n % 5 WHEN 0 THEN 'app' ELSE 'till' END AS channel,
  {% endif %}
  TIMESTAMPTZ '{{ ds }} 00:00:00+00' + (30 * n - CASE n WHEN 40 THEN 2880 ELSE 0 END) * INTERVAL '1 minute' AS ordered_at
FROM (SELECT DATE '{{ ds }}' - DATE '2025-01-01' AS day) AS today, generate_series(1, 40) AS numbers (n)
