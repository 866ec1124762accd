// redaction.so: masks guarded text in what a cell returns. features/masking declares its interface.

#include <agentbox/error.hpp>

#include "features/leaks/search.hpp"

namespace agentbox::egress {
namespace {

class SearchMaskerFactory : public MaskerFactory {
public:
    explicit SearchMaskerFactory(Patterns patterns) : patterns_{std::move(patterns)} {}

    [[nodiscard]] std::unique_ptr<Masker> make(const std::vector<std::string>& values,
                                               bool with_patterns) const override {
        GuardedData guarded{with_patterns ? &patterns_ : nullptr};
        for (const auto& value : values) guarded.values.push_back({"", value});
        return std::make_unique<SearchMasker>(std::move(guarded));
    }

private:
    Patterns patterns_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] MaskerFactory* agentbox_make_maskers(
    const std::vector<std::string>& detect, const std::vector<std::string>& patterns,
    std::string& error) try {
    return new SearchMaskerFactory{Patterns{detect, patterns}};
} catch (const PolicyError& thrown) {
    error = thrown.what();
    return nullptr;
}

}  // namespace agentbox::egress
