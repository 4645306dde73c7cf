# From the repository's root: docker build -f deploy/Dockerfile -t calm-service:2.0.0 .
FROM rust:1-slim-bookworm AS rust

FROM python:3.11-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
COPY . /source
RUN python -m venv /opt/calm && /opt/calm/bin/pip install --no-cache-dir "/source[postgres,otel]"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/calm /opt/calm
RUN useradd --uid 10001 calm && install -d -o calm /state
USER 10001
# The worker refuses this address until it is given TLS and authentication, or --insecure.
ENV PATH=/opt/calm/bin:$PATH \
    CALM_PATHS=/models \
    CALM_LISTEN=0.0.0.0:50051 \
    CALM_METRICS_LISTEN=0.0.0.0:9090 \
    CALM_STATE=/state/calm-state.sqlite
# Give it a name, as in -v calm-state:/state: docker run --rm removes a volume that has none.
VOLUME /state
EXPOSE 50051 9090
ENTRYPOINT ["calm", "serve"]
