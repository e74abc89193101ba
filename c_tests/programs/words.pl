# Grows, sorts and deletes strings in a hash.
use strict;
use warnings;

srand 1;
my %words;
for my $step (1 .. 400_000) {
    $words{int rand 50_000} .= chr(97 + $step % 26) x rand 60;
    delete $words{int rand 50_000} if $step % 5 == 0;
}
my $text = join ' ', map { "$_=$words{$_}" } sort keys %words;
$text =~ s/(a+)(b+)/$2$1/g;
print scalar(keys %words), ' ', length($text), ' ', unpack('%32C*', $text), "\n";
