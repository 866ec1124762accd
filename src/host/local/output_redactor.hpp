#pragma once

#include <array>
#include <memory>
#include <set>

#include <agentbox/result.hpp>

#include "base/sys/poll_set.hpp"
#include "features/masking/redaction.hpp"
#include "host/local/file_inbox.hpp"

namespace agentbox::host {

/// Masks secrets, and data-loss matches if the policy redacts, in everything that one run returns. Works a
/// chunk at a time, so a large file delays no other call.
class OutputRedactor {
public:
    OutputRedactor(const egress::Redaction& redaction, std::vector<std::string> secrets);

    /// Returns the masked bytes of one stream that can be released now. With `settles`, none are held back.
    std::string pass_output(bool is_stderr, std::string_view bytes, bool settles);

    /// When to release the held-back bytes, if no more output comes first.
    [[nodiscard]] std::optional<sys::Clock::time_point> next_pause() const { return next_pause_; }

    /// Masks one message of a file transfer, and passes it to `inbox`.
    template <class Part>
    void pass_file(const Part& part, FileInbox& inbox) {
        end_file(inbox);
        if constexpr (std::is_same_v<Part, protocol::GotFile>) begin_file(part.name);
        inbox.accept(part);
    }
    void pass_file(const protocol::FileData& data, FileInbox& inbox) { pass_bytes(data.bytes, false, inbox); }

    /// Removes masked files from `tree`, since applying one would corrupt the host's copy.
    void withhold_masked(overlay::Tree& tree) const;

    /// Masks all of a result except its streams and file contents. `given` are the files sent to the cell.
    void finish(Result& result, const Files& given) const;

    [[nodiscard]] std::string masked(std::string_view text, bool with_patterns = true) const;

private:
    void begin_file(const std::string& name);
    void pass_bytes(std::string_view bytes, bool ends, FileInbox& inbox);
    void end_file(FileInbox& inbox);

    const egress::Redaction& redaction_;
    std::vector<std::string> secrets_;
    std::array<std::unique_ptr<egress::Masker>, 2> streams_;
    std::array<std::string, 2> unmasked_output_;  ///< The bytes that `streams_` hold back.
    bool has_masked_output_ = false;
    std::optional<sys::Clock::time_point> next_pause_;
    sys::Clock::time_point held_since_;
    std::unique_ptr<egress::Masker> file_;
    std::string file_name_;
    std::string unmasked_;  ///< What the file's masker holds back.
    std::set<std::string> masked_files_;
};

}  // namespace agentbox::host
