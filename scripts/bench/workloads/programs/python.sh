# shellcheck shell=sh
# Python without its own pool: builds records and passes them through JSON.
PYTHONMALLOC=malloc exec /usr/bin/python3 -c '
import json
rows = [{"id": i, "name": "user%d" % i, "tags": [str(i * k / 7) for k in range(5)], "pos": {"x": i * .5, "y": -i}}
        for i in range(120000)]
for _ in range(2):
    text = json.dumps(rows)
    rows = json.loads(text)
print(len(text))'
