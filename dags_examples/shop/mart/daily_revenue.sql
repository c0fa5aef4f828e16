/* etl-craft
action: OVERWRITE_TABLE
*/
SELECT ordered_on, region, COUNT(*) AS sales, SUM(amount) AS revenue
FROM {{ ref('dw.sale') }} JOIN {{ ref('dw.store') }} USING (store_id)
GROUP BY ordered_on, region
