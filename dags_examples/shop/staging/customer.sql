/* etl-craft
action: CREATE_VIEW
*/
SELECT *, tier = 'gold' AS has_lounge_access FROM {{ ref('raw.customer_change') }}
