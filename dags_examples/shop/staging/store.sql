/* etl-craft
action: CREATE_VIEW
*/
SELECT store_id, city, UPPER(region) AS region FROM {{ ref('raw.store') }}
