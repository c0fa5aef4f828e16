-- By the tier that the customer had at the time.
SELECT COALESCE(c.tier, 'unknown') AS tier, SUM(s.amount) AS revenue
FROM {{ ref('dw.sale') }} AS s
LEFT JOIN {{ ref('dw.customer') }} AS c ON c.row_id = s.customer_key
GROUP BY 1
