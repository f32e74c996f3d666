# packaging/release replaces this stage by a directory that holds the same /out.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Without --target, the flag would reach the procedural macros too, which cannot be static.
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS='-C target-feature=+crt-static' \
        cargo build --release --locked --package leveret --target "$target" \
    && install -D -s "target/$target/release/leveret" /out/root/usr/local/bin/leveret \
    && install -d /out/root/etc/ssl/certs /out/root/var/lib \
    && install -d -m 1777 /out/root/tmp \
    && install -d -m 0700 /out/state/leveret \
    && cat /usr/share/ca-certificates/mozilla/*.crt >/out/root/etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /out/root/ /
# A new volume takes its owner and mode from this directory.
COPY --from=build --chown=10001:10001 /out/state/ /var/lib/
USER 10001:10001
WORKDIR /var/lib/leveret
VOLUME /var/lib/leveret
ENV PATH=/usr/local/bin
# Naming the listeners here would keep the plain ones open beside TLS.
ENV LEVERET_ALL_INTERFACES=true LEVERET_DATA_DIR=/var/lib/leveret
# No guest, whom a sidecar's clients could be. Without a password, one is generated into this file.
ENV LEVERET_DEFAULT_PASSWORD_FILE=/var/lib/leveret/admin-password
EXPOSE 5672 15672
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["leveret", "status", "--ready"]
ENTRYPOINT ["leveret"]
