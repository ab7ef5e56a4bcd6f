#!/bin/sh
# Restarts a running relay after an upgrade. A first install starts nothing, because
# a first start creates a slot.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart walpost.service
fi
