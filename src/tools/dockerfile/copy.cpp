#include "tools/dockerfile/copy.hpp"

#include <algorithm>
#include <ctime>

#include "base/crypto/crypto.hpp"
#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/images/unpack_cell.hpp"

namespace agentbox::dockerfile {
namespace {

using trees::Entry;

class Copy {
public:
    Copy(const BuildContext& build, const Stage& stage, const Instruction& instruction,
         const Expander& expander, ContextSource& context, CopySource& source)
        : build_{build},
          context_{context},
          source_{source},
          image_{stage.files()},
          extracts_{instruction.keyword == "ADD"} {
        for (const auto& [name, value] : instruction.flags) {
            if (name == "chown") set_owner(expander.word(value));
            if (name == "chmod") set_mode(expander.word(value));
        }
        read_arguments(instruction, expander);
    }

    /// All that decides the result, but for the files themselves.
    [[nodiscard]] std::string settings() const {
        return sys::format("{} {} {} {}:{} {} {}", extracts_, destination_, is_into_folder_,
                           owner_ ? owner_->id : ~0U, owner_ ? owner_->group : ~0U, mode_.value_or(0xFFFF),
                           sys::joined(patterns_, "\n"));
    }

    /// Archives are extracted only if `is_final`, since that takes a cell.
    void pack(trees::Sink& sink, bool is_final) {
        std::vector<std::string> paths;
        for (const auto& pattern : patterns_) {
            const auto matches = source_.matches_of(pattern);
            if (matches.empty() && pattern.find_first_of("*?[") == std::string::npos)
                throw PolicyError{sys::format(
                    "{} does not exist{}", sys::quoted(pattern),
                    &source_ == &context_ ? " in the context, or .dockerignore leaves it out" : " there")};
            paths.insert(paths.end(), matches.begin(), matches.end());
        }
        const bool goes_inside = is_into_folder_ || paths.size() + documents_.size() > 1;
        for (const auto& path : paths) {
            const bool is_folder = source_.kind_of(path) == CopySource::Kind::folder;
            if (!is_folder && extracts_ && is_final && try_extract(path, sink)) continue;
            const auto place =
                is_folder || !goes_inside ? destination_ : sys::join(destination_, sys::name_of(path));
            make_folders(is_folder ? place : sys::parent_of(place), sink);
            EditingSink placed{sink, placing_at(place)};
            source_.pack(path, placed);
        }
        for (const auto& [name, content] : documents_) {
            const auto place = goes_inside ? sys::join(destination_, name) : destination_;
            make_folders(sys::parent_of(place), sink);
            EditingSink placed{sink, placing_at(place)};
            placed.add({.path = "", .mode = 0644, .modified = now_, .size = content.size()});
            if (!content.empty()) placed.begin_extent({0, content.size()});
            placed.add_bytes(content);
        }
    }

private:
    /// As in Docker, a user with no group gives the group its own number.
    void set_owner(const std::string& owner) {
        owner_ = sys::at_place("--chown", [&] { return image_.find_account(owner); });
        if (owner.find(':') == std::string::npos) owner_->group = owner_->id;
    }

    void set_mode(const std::string& mode) {
        if (mode.empty() || mode.size() > 5 || mode.find_first_not_of("01234567") != std::string::npos ||
            std::stoi(mode, nullptr, 8) > 07777)
            throw PolicyError{sys::format("--chmod={} is not supported; give a number such as 755",
                                          sys::escape_controls(mode))};
        mode_ = std::stoi(mode, nullptr, 8);
    }

    void read_arguments(const Instruction& instruction, const Expander& expander) {
        auto words = instruction.list ? *instruction.list : raw_words(instruction.text, expander.escape);
        if (words.size() < 2) throw PolicyError{instruction.keyword + " needs a source and a destination"};
        const auto destination = expander.word(words.back());
        words.pop_back();
        for (const auto& word : words) {
            if (word.starts_with("<<") && !instruction.heredocs.empty()) continue;
            const auto& pattern = patterns_.emplace_back(expander.word(word));
            if (extracts_ && (pattern.find("://") != std::string::npos || pattern.starts_with("git@")))
                throw PolicyError{
                    "ADD of a URL is not supported; fetch it with RUN, which the policy's network rules "
                    "cover"};
        }
        for (const auto& heredoc : instruction.heredocs)
            documents_.emplace_back(sys::name_of(heredoc.name), heredoc.expands
                                                                    ? expander.document(heredoc.content())
                                                                    : heredoc.content());

        const std::string whole =
            (std::filesystem::path{"/"} / image_.working_folder / destination).lexically_normal();
        destination_ = "/" + sys::joined(sys::split(whole, "/"), "/");
        const auto existing = image_.image.resolve(destination_);
        is_into_folder_ = whole.ends_with('/') || (existing && S_ISDIR(existing->status.st_mode));
    }

    [[nodiscard]] std::function<bool(Entry&)> placing_at(const std::string& place) const {
        return [this, top = place.substr(1)](Entry& entry) {
            entry.path = entry.path.empty() ? top : sys::join(top, entry.path);
            if (entry.kind == Entry::Kind::hard_link) entry.target = sys::join(top, entry.target);
            if (owner_) std::tie(entry.user, entry.group) = std::pair{owner_->id, owner_->group};
            entry.mode = mode_.value_or(entry.mode);
            return !layout::is_replaced_in_image("/" + entry.path);
        };
    }

    /// The folders that the image lacks get the owner too.
    void make_folders(const std::string& folder, trees::Sink& sink) const {
        if (image_.image.resolve(folder)) return;
        make_folders(sys::parent_of(folder), sink);
        sink.add({folder.substr(1), Entry::Kind::folder, 0755, owner_ ? owner_->id : 0,
                  owner_ ? owner_->group : 0, now_});
    }

    bool try_extract(const std::string& path, trees::Sink& sink) const {
        const auto place = placing_at(destination_);
        bool has_begun = false;
        EditingSink placed{sink, [&](Entry& entry) {
                               if (!std::exchange(has_begun, true)) make_folders(destination_, sink);
                               return !entry.path.empty() && place(entry);
                           }};
        trees::Decoder decoder{placed};
        return images::UnpackCell{build_.policy,
                                  {.source = context_.path_on_host(path).value_or("")},
                                  {"print-tree"},
                                  [&decoder](std::string_view bytes) { decoder.accept(bytes); }}
            .finish()
            .ok();
    }

    const BuildContext& build_;
    ContextSource& context_;
    CopySource& source_;
    levels::Runtimes image_;
    bool extracts_;
    std::int64_t now_ = std::int64_t{std::time(nullptr)} * std::nano::den;
    std::optional<protocol::Account> owner_;
    std::optional<std::uint16_t> mode_;
    std::vector<std::string> patterns_;
    std::vector<std::pair<std::string, std::string>> documents_;
    std::string destination_;
    bool is_into_folder_ = false;
};

/// As in Docker, the times of files do not count.
std::string digest_of_files(Copy& copy) {
    crypto::Sha256 hash;
    trees::Encoder encoder{[&hash](std::string_view bytes) { hash.add(bytes); }};
    EditingSink timeless{encoder, [](Entry& entry) {
                             entry.modified = 0;
                             return true;
                         }};
    copy.pack(timeless, false);
    encoder.finish();
    return hash.finish();
}

}  // namespace

void copy_files(const BuildContext& build, Stage& stage, const Instruction& instruction,
                const Expander& expander, ContextSource& context, ImageSource* from) {
    if (from != nullptr && !instruction.heredocs.empty())
        throw PolicyError{"a heredoc cannot come --from elsewhere"};
    Copy copy{build,    stage,   instruction,
              expander, context, from != nullptr ? static_cast<CopySource&>(*from) : context};
    const auto files = from != nullptr ? from->digest() : digest_of_files(copy);
    stage.add_layer(
        {instruction.summary(), sys::format("COPY {} {}", files, copy.settings())}, [&](StepCell& cell) {
            cell.impl().write_tree(protocol::Action::unpack_tree, "/", [&](const trees::Output& output) {
                trees::Encoder encoder{output};
                copy.pack(encoder, true);
                encoder.finish();
            });
            // Otherwise the cache would keep other files under this key.
            if (from == nullptr && digest_of_files(copy) != files)
                throw PolicyError{"the files changed while they were being copied"};
        });
}

}  // namespace agentbox::dockerfile
