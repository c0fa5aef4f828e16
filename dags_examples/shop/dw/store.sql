/* etl-craft
action: SCD1_MERGE
merge_key: store_id
*/
SELECT * FROM {{ ref('staging.store') }}
