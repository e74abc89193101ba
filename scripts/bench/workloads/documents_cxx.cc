// The job of documents_c.c, with the standard library's types.
//
//   documents_cxx POOL STEPS
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr int DEPTH = 3, MAX_CHILDREN = 8, MIN_TEXT = 4, TEXT_DOUBLINGS = 6;

struct alignas(64) Lane {
    float numbers[16];
};

struct Value {
    std::string text;
    std::vector<Lane> lanes;
    std::list<Value> children;

    size_t count() const {
        size_t count = 1;
        for (const auto &child : children) count += child.count();
        return count;
    }
};

Value build(std::minstd_rand &random, int depth) {
    size_t min_length = MIN_TEXT << random() % TEXT_DOUBLINGS;
    Value value{std::string(min_length + random() % min_length, 'a'), {}, {}};
    for (int remaining = depth ? random() % MAX_CHILDREN : 0; remaining; remaining--) {
        value.children.push_back(build(random, depth - 1));
        value.lanes.emplace_back();
    }
    return value;
}

}  // namespace

int main(int argc, char **argv) {
    assert(argc == 3);
    std::vector<Value> pool(atol(argv[1]));
    std::minstd_rand random;
    size_t value_count = 0;
    for (long remaining = atol(argv[2]); remaining; remaining--) {
        Value value = build(random, DEPTH);
        value_count += value.count();
        pool[random() % pool.size()] = Value(value);
        pool[random() % pool.size()] = std::move(value);
    }
    printf("%zu\n", value_count);
}
