/* etl-craft
action: CREATE_VIEW
*/
SELECT *, CAST(ordered_at AT TIME ZONE 'UTC' AS DATE) AS ordered_on FROM {{ ref('raw.order_line') }}
