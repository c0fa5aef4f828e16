SELECT p.category, p.price, SUM(s.quantity) AS units
FROM {{ ref('dw.sale') }} AS s
JOIN {{ ref('dw.product') }} AS p ON p.row_id = s.product_key
GROUP BY p.category, p.price
