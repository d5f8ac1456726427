# `docker compose up` trains on the demo data and serves it at http://127.0.0.1:8000.
# Your own data: see docs/docker.md.
name: feat2vec

x-feat2vec: &feat2vec
  build:
    context: .
    args:
      EXTRAS: ${EXTRAS:-}
  # Otherwise an image that was built with other EXTRAS is used again.
  pull_policy: build
  init: true

x-storage: &storage
  FEAT2VEC_DATABASE_URL: postgresql://feat2vec@postgres/feat2vec
  PGPASSFILE: /secrets/pgpass
  # A volume stands in for the bucket until you name one, with EXTRAS=s3.
  FEAT2VEC_BUCKET_URL: ${FEAT2VEC_BUCKET_URL:-file:///bucket}
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

services:
  # Makes a random database password and write key on the first start.
  secrets:
    <<: *feat2vec
    volumes: [secrets:/secrets]
    command:
      - sh
      - -ec
      - |
        cd /secrets
        for name in password key; do
          test -s $$name || python -c "import secrets; print(secrets.token_hex(16))" > $$name
        done
        echo "*:*:*:*:$$(cat password)" > pgpass
        chmod 600 pgpass key

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: feat2vec
      POSTGRES_PASSWORD_FILE: /secrets/password
    volumes: [database:/var/lib/postgresql/data, "secrets:/secrets:ro"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, feat2vec]
      interval: 2s
      retries: 30
    depends_on:
      secrets: { condition: service_completed_successfully }

  trainer:
    <<: *feat2vec
    environment:
      <<: *storage
      CONFIG: ${CONFIG:-}
    volumes: [state:/state, bucket:/bucket, "secrets:/secrets:ro", "${DATA:-demo}:/data:ro"]
    command:
      - sh
      - -ec
      - |
        if test -n "$$CONFIG"; then exec feat2vec train "/data/$$CONFIG"; fi
        exec feat2vec train "$$(python -m feat2vec.demo /state/demo)"
    depends_on:
      postgres: { condition: service_healthy }

  service: &service
    <<: *feat2vec
    restart: unless-stopped
    stop_grace_period: 25s
    environment:
      <<: *storage
      FEAT2VEC_WORKERS: ${FEAT2VEC_WORKERS:-1}
      FEAT2VEC_READ_KEYS: ${FEAT2VEC_READ_KEYS:-}
      FEAT2VEC_WRITE_KEYS: ${FEAT2VEC_WRITE_KEYS:-}
    volumes: [state:/state, "bucket:/bucket:ro", "secrets:/secrets:ro"]
    ports: ["127.0.0.1:8000:8000"]
    command:
      - sh
      - -ec
      - |
        if test -z "$$FEAT2VEC_WRITE_KEYS"; then
          export FEAT2VEC_WRITE_KEYS="$$(cat /secrets/key)"
          echo "For the key, run: docker compose exec service cat /secrets/key" >&2
        fi
        exec feat2vec serve
    depends_on:
      postgres: { condition: service_healthy }

  # `docker compose --profile replicas up` adds these, at http://127.0.0.1:8080.
  replica:
    <<: *service
    profiles: [replicas]
    deploy: { replicas: "${REPLICAS:-2}" }
    volumes: [/state, "bucket:/bucket:ro", "secrets:/secrets:ro"]
    ports: []

  balancer:
    image: nginx:1.28
    profiles: [replicas]
    restart: unless-stopped
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["127.0.0.1:8080:8000"]
    depends_on: [replica]

volumes:
  bucket:
  database:
  demo:
  secrets:
  state:
