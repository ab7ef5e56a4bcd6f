FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make build VERSION=$VERSION

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/walpost /usr/local/bin/walpost
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# Probes and scrapes come from outside the container.
ENV WALPOST_LISTEN=0.0.0.0:9877
EXPOSE 9877
ENTRYPOINT ["/usr/local/bin/walpost"]
CMD ["run"]
