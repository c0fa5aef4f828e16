/* etl-craft
action: SCD2_MERGE
merge_key: product_id
effective_at: "{{ ds }}"
delete_missing: true
first_valid_from: 1900-01-01
*/
SELECT product_id, category, price FROM {{ ref('staging.product') }} WHERE listed_on = '{{ ds }}'
