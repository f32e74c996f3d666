# docker compose -f packaging/compose.yaml up --detach --wait
# docs/containers.md says how to read the first password, and how to add TLS and metrics.
name: leveret

services:
  leveret:
    image: leveret
    # No registry has the image, so it is built unless it has been loaded.
    pull_policy: never
    build:
      context: ..
      dockerfile: Containerfile
    ports:
      # On loopback, because Docker's published ports pass the host's firewall.
      - "${PUBLISH_ON:-127.0.0.1}:5672:5672"
      - "${PUBLISH_ON:-127.0.0.1}:15672:15672"
    volumes:
      - data:/var/lib/leveret
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
