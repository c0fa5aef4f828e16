/* etl-craft
action: CREATE_VIEW
*/
SELECT product_id, category, price, listed_on FROM {{ ref('raw.price_list') }}
