#include "host/local/output_redactor.hpp"

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/protocol/channel.hpp"
#include "base/sys/text.hpp"

namespace agentbox::host {
namespace {

constexpr auto pause = std::chrono::milliseconds{20};
constexpr auto gap_within_a_write = std::chrono::milliseconds{5};
constexpr auto longest_hold = std::chrono::milliseconds{200};
constexpr const char* guarded_reason = "it holds a secret, or matches a data-loss rule";

/// A terminal puts a carriage return before each line feed, which would hide a secret of several lines.
std::vector<std::string> with_terminal_forms(const std::vector<std::string>& secrets) {
    auto forms = secrets;
    for (const auto& secret : secrets) {
        if (secret.find('\n') != std::string::npos) forms.push_back(sys::replace_all(secret, "\n", "\r\n"));
    }
    return forms;
}

}  // namespace

OutputRedactor::OutputRedactor(const egress::Redaction& redaction, std::vector<std::string> secrets)
    : redaction_{redaction},
      secrets_{std::move(secrets)},
      streams_{redaction.masker(with_terminal_forms(secrets_), true), redaction.masker(secrets_, true)} {}

std::string OutputRedactor::pass_output(bool is_stderr, std::string_view bytes, bool settles) {
    // A trickle of output must not postpone the release for ever. A large chunk does postpone it, so that a
    // flood is not split at an arbitrary point.
    const auto now = sys::Clock::now();
    if (!next_pause_ || bytes.size() > 1024) held_since_ = now;
    // A terminal passes on one write in several small pieces, and the release must not come between them.
    next_pause_ = std::clamp(now + gap_within_a_write, held_since_ + pause, held_since_ + longest_hold);
    if (settles) next_pause_.reset();
    auto passing = streams_.at(is_stderr ? 1 : 0)->pass(bytes, settles);
    auto& held = unmasked_output_.at(is_stderr ? 1 : 0).append(bytes);
    if (!held.starts_with(passing)) has_masked_output_ = true;
    held.erase(0, passing.size());
    return passing;
}

std::string OutputRedactor::masked(std::string_view text, bool with_patterns) const {
    const auto masker = redaction_.masker(secrets_, with_patterns);
    std::string passed;
    for (; text.size() > protocol::chunk_size; text.remove_prefix(protocol::chunk_size))
        passed += masker->pass(text.substr(0, protocol::chunk_size), false);  // Decoding multiplies its size.
    return passed + masker->pass(text, true);
}

void OutputRedactor::begin_file(const std::string& name) {
    file_ = redaction_.masker(secrets_, true);
    file_name_ = name;
}

void OutputRedactor::pass_bytes(std::string_view bytes, bool ends, FileInbox& inbox) {
    if (!file_) throw protocol::ProtocolError{"a file of the wrong size"};
    unmasked_ += bytes;
    const auto passing = file_->pass(bytes, ends);
    if (!unmasked_.starts_with(passing)) masked_files_.insert(file_name_);
    unmasked_.erase(0, passing.size());
    if (!passing.empty()) inbox.accept(protocol::FileData{passing});
}

void OutputRedactor::end_file(FileInbox& inbox) {
    if (file_) pass_bytes({}, true, inbox);
    file_.reset();
}

void OutputRedactor::withhold_masked(overlay::Tree& tree) const {
    std::erase_if(tree.entries, [&](const auto& entry) {
        const auto name = masked(entry.first, false);
        const bool is_guarded = masked_files_.contains(entry.first) || name != entry.first;
        if (is_guarded) tree.omitted[name] = guarded_reason;
        return is_guarded;
    });
}

void OutputRedactor::finish(Result& result, const Files& given) const {
    for (const auto& name : masked_files_) {
        const auto returned = result.files.find(name);
        if (returned != result.files.end() && given.contains(name) &&
            masked(given.at(name)) == returned->second) {
            result.files.erase(returned);
            result.file_modes.erase(name);
        }
    }
    for (const auto& [name, bytes] : result.files) {
        if (auto shown = masked(name, false); shown != name || masked_files_.contains(name))
            result.files_masked.push_back(std::move(shown));
    }
    const auto mask_names = [this](auto& named) {
        for (auto& [name, content] : std::exchange(named, {}))
            named[masked(name, false)] = std::move(content);
    };
    mask_names(result.files);
    mask_names(result.file_modes);
    mask_names(result.folders);
    mask_names(result.files_omitted);
    for (auto& name : result.files_deleted) name = masked(name, false);
    const auto noting_masks = [&](std::string_view bytes) {
        auto shown = masked(bytes);
        if (shown != bytes) result.output_masked = true;
        return shown;
    };
    result.output_masked = has_masked_output_;
    // A pattern's match may end inside a character.
    const auto as_text = [&](std::string_view text) { return sys::to_valid_utf8(noting_masks(text)); };
    if (result.value) result.value = as_text(*result.value);
    if (auto& error = result.error)
        error = {as_text(error->name), as_text(error->message), as_text(error->traceback)};
    for (auto& display : result.displays) {
        mask_names(display);
        for (auto& [type, bytes] : display) bytes = noting_masks(bytes);
    }
}

}  // namespace agentbox::host
