# The runtime base needs only glibc. The NVIDIA Container Toolkit mounts the driver's libraries.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=gcr.io/distroless/base-nossl-debian12

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=dist
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --profile "$PROFILE" --root /out --no-track \
 && cp "$(cc -print-file-name=libgcc_s.so.1)" /out \
 && install -d -m 775 /out/state/gpuvitals

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=gpuvitals org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /out/bin/gpuvitals /usr/local/bin/gpuvitals
COPY --from=build /out/libgcc_s.so.1 /usr/lib/libgcc_s.so.1
COPY --from=build /src/LICENSE /usr/share/doc/gpuvitals/LICENSE
# Group 0 lets user 0 write there without a capability.
COPY --from=build --chown=65532:0 /out/state/ /var/lib/
# Benchmarks are off, since a container sees no reservations until /run/gpuvitals is mounted.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    GPUVITALS_DATA_DIR=/var/lib/gpuvitals \
    GPUVITALS_BENCH_EVERY=off
USER 65532:65532
VOLUME /var/lib/gpuvitals
EXPOSE 9480
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s CMD ["/usr/local/bin/gpuvitals", "health"]
ENTRYPOINT ["/usr/local/bin/gpuvitals"]
