# shellcheck shell=sh
# Perl: fills, reads and drops a large hash of arrays.
exec perl -e 'for (1..2) { my (%h, $n); $h{"key$_"} = [$_, "v$_"] for 1..400000; $n += $h{$_}[0] for keys %h; print "$n\n" }'
