# From the repository's root: docker build -f deploy/Dockerfile -t mstore .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 GOWORK=off go build -trimpath -o /out/mstore ./cmd/mstore
RUN mkdir /out/data /out/tmp

FROM scratch
# A bucket or an upstream is reached over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/mstore /mstore
COPY --from=build --chown=65532:65532 /out/data /data
COPY --from=build --chown=65532:65532 /out/tmp /tmp
USER 65532:65532
ENV HOME=/data MSTORE_DIR=/data/store
VOLUME /data
EXPOSE 7733
ENTRYPOINT ["/mstore"]
CMD ["serve", "--listen", ":7733", "--tokens", "/data/tokens.json"]
