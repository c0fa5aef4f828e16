/* etl-craft
action: SCD1_MERGE
merge_key: order_line_id
watermark: ordered_at
lookback: 3 days
schema_evolution: true
checks:
  positive quantity: {check: quantity > 0, on_fail: reject}
  known customer: {check: customer_key IS NOT NULL, on_fail: warn}
  one version each: {unique: order_line_id}
*/
-- Each sale points at the versions that held when it was made. The lookback finds late sales, and late customers.
SELECT o.*, c.row_id AS customer_key, p.row_id AS product_key, o.quantity * p.price AS amount
FROM {{ ref('staging.order_line') }} AS o
LEFT JOIN {{ ref('dw.customer') }} AS c
  ON c.customer_id = o.customer_id AND c.valid_from <= o.ordered_at AND (c.valid_to IS NULL OR o.ordered_at < c.valid_to)
LEFT JOIN {{ ref('dw.product') }} AS p
  ON p.product_id = o.product_id AND p.valid_from <= o.ordered_at AND (p.valid_to IS NULL OR o.ordered_at < p.valid_to)
