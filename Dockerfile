# docs/deploying.md says how to run this image and how to add a handler to it.
# The runtime's C library must be no older than the builder's.
ARG BUILDER_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILDER_IMAGE} AS builder
ARG PROFILE=release
ARG FEATURES=amqp,jetstream,postgres,sqs
WORKDIR /build

# The dependencies are built for an empty crate, so this layer outlives changes to src/.
# Cargo refuses a manifest whose benchmarks, examples or tests are missing, so their tables go.
COPY Cargo.toml Cargo.lock ./
RUN awk '/^\[/ { keep = !/^\[\[(bench|example|test)\]\]/ } keep' Cargo.toml > manifest \
    && mv manifest Cargo.toml \
    && mkdir src \
    && echo '//! Empty.' > src/lib.rs \
    && cargo build --locked --profile "$PROFILE" --no-default-features --features "$FEATURES" \
    && rm -r src

# COPY keeps the files' times, so without `touch` cargo would take the empty library for the newer.
COPY examples/typed_handler.rs examples/
COPY sdk/node/feedmill.mjs sdk/node/
COPY sdk/python/feedmill/__init__.py sdk/python/feedmill/
COPY src src
RUN touch src/lib.rs \
    && cargo build --locked --profile "$PROFILE" --no-default-features --features "$FEATURES" \
    && mv target/*/feedmill /usr/local/bin/ \
    && rm -r target

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=feedmill org.opencontainers.image.licenses="MIT OR Apache-2.0"
RUN groupadd --gid 10001 feedmill \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/feedmill feedmill \
    && install -d -o feedmill -g feedmill /var/lib/feedmill \
    && mkdir /etc/feedmill
# The bundle alone, since the ca-certificates package would bring OpenSSL with it.
COPY --from=builder /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=builder /usr/local/bin/feedmill /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/local/share/doc/feedmill/

# Kubernetes can verify runAsNonRoot only for a number.
USER 10001:10001
WORKDIR /var/lib/feedmill
ENV STATE_DIRECTORY=/var/lib/feedmill
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["feedmill", "health", "--if-enabled"]
# No shell and no init come first: as PID 1, feedmill passes signals on and reaps orphans itself.
ENTRYPOINT ["feedmill"]
CMD ["run"]
