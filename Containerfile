FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package leveret

FROM docker.io/library/debian:bookworm-slim
RUN useradd --system --uid 10001 --user-group leveret \
    && install -d -m 0700 -o leveret -g leveret /var/lib/leveret
COPY --from=build /src/target/release/leveret /usr/local/bin/leveret
USER 10001
WORKDIR /var/lib/leveret
VOLUME /var/lib/leveret
ENV LEVERET_LISTEN=0.0.0.0:5672 LEVERET_HTTP_LISTEN=0.0.0.0:15672 LEVERET_DATA_DIR=/var/lib/leveret
EXPOSE 5672 15672
# It logs in as the default user, unless LEVERET_API_USER and LEVERET_API_PASSWORD name another.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD \
    LEVERET_API_USER="${LEVERET_API_USER:-${LEVERET_DEFAULT_USER:-${RABBITMQ_DEFAULT_USER:-guest}}}" \
    LEVERET_API_PASSWORD="${LEVERET_API_PASSWORD:-${LEVERET_DEFAULT_PASSWORD:-${RABBITMQ_DEFAULT_PASS:-guest}}}" \
    leveret status
ENTRYPOINT ["leveret"]
