/* etl-craft
action: CREATE_VIEW
*/
SELECT rejected_for, COUNT(*) AS sales FROM {{ ref('dw.sale_rejected') }} GROUP BY rejected_for
