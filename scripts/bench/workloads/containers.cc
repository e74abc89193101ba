// A small search index over a sliding window of documents, built from the standard containers.
//
//   containers [SEED]
//
// Checks that the index is empty once every document has left, and prints a checksum.
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

constexpr size_t DOCUMENTS = 60000;
constexpr size_t WINDOW = 20000;
constexpr size_t VOCABULARY = 200000;
constexpr size_t MAX_WORDS = 24;
constexpr size_t MAX_STEM = 28;  // About half the words are too long for a string's inline buffer.

struct Document {
    std::string title;
    std::vector<std::string> words;
};
using DocumentPtr = std::shared_ptr<const Document>;

class Index {
public:
    void add(const DocumentPtr &document) {
        for (const auto &word : document->words) postings_[word].push_back(document);
        by_title_.emplace(document->title, document);
        by_age_.push_back(document);
    }

    void drop_oldest() {
        DocumentPtr document = by_age_.front();
        by_age_.pop_front();
        by_title_.erase(document->title);
        for (const auto &word : document->words) {
            auto entry = postings_.find(word);
            assert(entry != postings_.end() && entry->second.front() == document);
            entry->second.pop_front();
            if (entry->second.empty()) postings_.erase(entry);
        }
        assert(document.use_count() == 1);
    }

    // The titles of the documents that hold `word`, joined by commas.
    std::string search(const std::string &word) const {
        std::string titles;
        if (auto entry = postings_.find(word); entry != postings_.end())
            for (const auto &document : entry->second) titles += document->title + ",";
        return titles;
    }

    size_t size() const { return by_age_.size(); }
    bool empty() const { return postings_.empty() && by_title_.empty() && by_age_.empty(); }

private:
    std::unordered_map<std::string, std::list<DocumentPtr>> postings_;
    std::map<std::string, DocumentPtr> by_title_;
    std::list<DocumentPtr> by_age_;
};

std::string random_word(std::mt19937_64 &random) {
    size_t id = random() % VOCABULARY;
    return std::string(id % MAX_STEM, 'w') + std::to_string(id);
}

DocumentPtr random_document(std::mt19937_64 &random, size_t id) {
    auto document = std::make_shared<Document>();
    document->title = random_word(random) + "/" + std::to_string(id);
    for (size_t words = 1 + random() % MAX_WORDS; words; words--) document->words.push_back(random_word(random));
    return document;
}

}  // namespace

int main(int argc, char **argv) {
    std::mt19937_64 random(argc > 1 ? std::strtoull(argv[1], nullptr, 0) : 1);
    Index index;
    size_t checksum = 0;
    for (size_t id = 0; id < DOCUMENTS; id++) {
        index.add(random_document(random, id));
        if (index.size() > WINDOW) index.drop_oldest();
        checksum += std::hash<std::string>{}(index.search(random_word(random)));
    }
    while (index.size()) index.drop_oldest();
    assert(index.empty());
    std::printf("%zu\n", checksum);
}
