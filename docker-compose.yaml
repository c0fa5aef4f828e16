# Airflow with this provider, the example DAGs and a PostgreSQL warehouse, for trying things on one machine.
#   docker compose up                    then open http://127.0.0.1:8080
#   docker compose --profile trino up    adds the connection "trino"; --profile mysql adds "mysql"
# There is no sign-in and the passwords are public, so every port is bound to 127.0.0.1.
name: airflow-etl-craft

x-airflow: &airflow
  build:
    context: .
    dockerfile_inline: |
      FROM apache/airflow:3.4.1-python3.14
      COPY --chown=airflow setup.cfg pyproject.toml README.md LICENSE /tmp/provider/
      COPY --chown=airflow airflow_etl_craft /tmp/provider/airflow_etl_craft
      RUN pip install --no-cache-dir "apache-airflow==3.4.1" "/tmp/provider[duckdb,postgres,mysql,trino]"
  environment:
    AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
    AIRFLOW__API__SECRET_KEY: not-a-secret
    AIRFLOW__API_AUTH__JWT_SECRET: not-a-secret-but-long-enough-for-the-sha512-signature-of-every-token
    AIRFLOW__CORE__DAGS_FOLDER: /opt/airflow/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS: "True"
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://etl:etl@metadata:5432/airflow
    AIRFLOW_CONN_WAREHOUSE: postgres://etl:etl@warehouse:5432/warehouse
    AIRFLOW_CONN_DUCKDB_FILE: '{"conn_type": "duckdb", "host": "/opt/airflow/logs/airports.duckdb"}'
    AIRFLOW_CONN_TRINO: trino://etl@trino:8080/dw?catalog=lake
    AIRFLOW_CONN_MYSQL: mysql://root:etl@mysql:3306/dw
  volumes:
    - ./dags_examples:/opt/airflow/dags:ro
    - logs:/opt/airflow/logs
  depends_on:
    migrate: { condition: service_completed_successfully }
    warehouse: { condition: service_healthy }

x-postgres: &postgres
  image: postgres:15
  healthcheck:
    test: [CMD, pg_isready, --host, 127.0.0.1]
    interval: 2s
    retries: 30

services:
  metadata:
    <<: *postgres
    environment: { POSTGRES_USER: etl, POSTGRES_PASSWORD: etl, POSTGRES_DB: airflow }

  warehouse:
    <<: *postgres
    environment: { POSTGRES_USER: etl, POSTGRES_PASSWORD: etl, POSTGRES_DB: warehouse }
    ports: ["127.0.0.1:5433:5432"]

  migrate:
    <<: *airflow
    command: [airflow, db, migrate]
    depends_on:
      metadata: { condition: service_healthy }

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:8080:8080"]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  trino:
    profiles: [trino]
    image: trinodb/trino:440
    configs:
      - { source: lake, target: /etc/trino/catalog/lake.properties }
    ports: ["127.0.0.1:8081:8080"]

  mysql:
    profiles: [mysql]
    image: mysql:8.4
    environment: { MYSQL_ROOT_PASSWORD: etl, MYSQL_DATABASE: dw }
    ports: ["127.0.0.1:3307:3306"]

configs:
  lake:
    content: |
      connector.name=iceberg
      iceberg.catalog.type=TESTING_FILE_METASTORE
      hive.metastore.catalog.dir=file:///tmp/lake

volumes:
  logs:
