#!/bin/sh
set -e
getent group fracgpu >/dev/null || groupadd --system fracgpu
[ -d /run/systemd/system ] && systemctl daemon-reload

# dpkg passes "configure" and the version that it last configured; rpm the number of versions installed.
# A removal leaves a mark, since dpkg remembers the version of a package that was removed but not purged.
if [ "$1" = 1 ] || { [ "$1" = configure ] && [ -z "${2:-}" ]; } || [ -e /var/lib/fracgpu/removed ]; then
	rm -f /var/lib/fracgpu/removed
	if command -v systemctl >/dev/null; then systemctl enable fracgpud.service; fi
	if [ -d /run/systemd/system ]; then systemctl start fracgpud.service; fi
elif [ -d /run/systemd/system ]; then
	systemctl try-restart fracgpud.service
fi
