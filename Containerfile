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
# No guest, whom a sidecar's clients could be. Without a password, one is generated into this file.
ENV LEVERET_DEFAULT_PASSWORD_FILE=/var/lib/leveret/admin-password
EXPOSE 5672 15672
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["leveret", "status", "--ready"]
ENTRYPOINT ["leveret"]
