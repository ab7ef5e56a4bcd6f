#!/bin/sh
# dpkg says "remove" and rpm says 0; anything else is an upgrade.
set -e
case "$1" in remove | 0)
	if [ -d /run/systemd/system ]; then
		systemctl disable --now walpost.service
	fi
	echo "walpost: its slot keeps WAL until a relay runs again or the slot is dropped." >&2
	;;
esac
