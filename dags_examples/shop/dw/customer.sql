/* etl-craft
action: SCD2_MERGE
merge_key: customer_id
sequence_column: changed_at
watermark: create_date
first_valid_from: 1900-01-01
*/
SELECT * FROM {{ ref('staging.customer') }}
