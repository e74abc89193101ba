# shellcheck shell=sh
# jq: builds, serialises, parses and groups objects.
exec jq -n '[range(80000) | {id: ., team: "t\(. % 997)", tags: [range(4) | tostring]}] | tojson | fromjson | group_by(.team) | map(length) | max'
