# Read by dist.sh, from the folder in which it has staged one architecture's files.
name: walpost
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: database
maintainer: The walpost authors
description: Relays a Postgres outbox table to Kafka, in commit order
recommends: [ca-certificates]
contents:
  - {src: walpost, dst: /usr/bin/walpost, file_info: {mode: 0755}}
  - {src: deploy/package/walpost.service, dst: /usr/lib/systemd/system/walpost.service, file_info: {mode: 0644}}
  - {src: deploy/package/walpost.yaml, dst: /etc/walpost/walpost.yaml, type: config|noreplace, file_info: {mode: 0644}}
  - {src: deploy/package/walpost.env, dst: /etc/walpost/walpost.env, type: config|noreplace, file_info: {mode: 0600}}
  - {src: completions/walpost.bash, dst: /usr/share/bash-completion/completions/walpost}
  - {src: completions/walpost.fish, dst: /usr/share/fish/vendor_completions.d/walpost.fish}
  - {src: completions/walpost.zsh, dst: /usr/share/zsh/vendor-completions/_walpost, packager: deb}
  - {src: completions/walpost.zsh, dst: /usr/share/zsh/site-functions/_walpost, packager: rpm}
  - {src: deploy/prometheus/alerts.yml, dst: /usr/share/walpost/alerts.yml}
  - {src: deploy/grafana/walpost.json, dst: /usr/share/walpost/dashboard.json}
  - {src: docs/*.md, dst: /usr/share/doc/walpost/}
scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
