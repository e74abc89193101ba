// Counts pattern matches with the standard containers; its headers also give the compiler work.
#include <iostream>
#include <map>
#include <regex>
#include <string>

int main() {
    std::string text;
    for (long i = 0; i < 50000; i++) text += std::to_string(i * i % 9973) + ' ';
    std::map<std::string, int> counts;
    std::regex word("[0-9]*7");
    for (std::sregex_iterator match(text.begin(), text.end(), word), end; match != end; ++match)
        counts[match->str()]++;
    for (const auto &[key, count] : counts) std::cout << key << ' ' << count << '\n';
}
