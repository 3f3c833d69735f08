#!/bin/sh
# Types the commands of a page's console blocks into one shell, and fails if they print anything else than the page shows.
# usage: check-transcript.sh PAGE, on a host with an A100-80GB and an L4. The guest of run.sh has no Go, so both it and the Go tests use this.
set -eu
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# steady masks what differs from run to run: ids, UUIDs, times, pids, names, and the padding that follows from them.
steady() {
	sed -E -e 's/(MIG|GPU)-[0-9a-f-]{36}/UUID/g' -e 's/\b[2-9bcdfghjkmnpqrstvwxz]{6}\b/ID/g' \
		-e 's/[A-Z][a-z]{2} +[0-9]+ [0-9:]+( [A-Z+0-9-]+\))?/TIME/g' -e 's/ in ([0-9]+[dhms])+/ in TIME/g' \
		-e 's/pid [0-9]+/PID/g' -e 's/, on [^ ]+$/, on HOST/' -e "s/\\b(root|$(id -un))\\b/USER/g" -e 's/lease=[0-9]+-/lease=UID-/' -e 's/ +/ /g'
}

sed -n '/^```console$/,/^```$/{/^```/!p}' "$1" >"$work/shown"
grep -q '^\$ ' "$work/shown"
sed -n 's/^\$ //p' "$work/shown" | while IFS= read -r typed; do
	printf 'cat <<"TYPED"\n$ %s\nTYPED\n%s\n' "$typed" "$typed"
done >"$work/script"
(cd "$work" && sh script) >"$work/printed" 2>&1 </dev/null || true
steady <"$work/shown" >"$work/wanted"
# On a busy machine, a release can get ahead of the poll that shows the last command gone, and then names it as stopping.
steady <"$work/printed" | sed '/^TIME stopping ID USER released by /d' | diff -u "$work/wanted" -
