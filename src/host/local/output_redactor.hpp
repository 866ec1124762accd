#pragma once

#include <array>
#include <memory>
#include <set>

#include <agentbox/result.hpp>

#include "base/sys/poll_set.hpp"
#include "features/masking/redaction.hpp"
#include "host/local/file_inbox.hpp"

namespace agentbox::host {

/// Masks secrets, and matches if the policy redacts, in all that comes back from one run. It works a piece at
/// a time, so a large file delays no other call.
class OutputRedactor {
public:
    OutputRedactor(const egress::Redaction& redaction, std::vector<std::string> secrets);

    /// What can go on now of one output stream.
    std::string pass_output(bool is_stderr, std::string_view bytes, bool settles);

    /// When the ends that are held back should go on, if no more comes first.
    [[nodiscard]] std::optional<sys::Clock::time_point> next_pause() const { return next_pause_; }

    /// Takes one of the messages in which files come, and passes it on masked.
    template <class Part>
    void pass_file(const Part& part, FileInbox& inbox) {
        end_file(inbox);
        if constexpr (std::is_same_v<Part, protocol::GotFile>) begin_file(part.name);
        inbox.accept(part);
    }
    void pass_file(const protocol::FileData& data, FileInbox& inbox) { pass_bytes(data.bytes, false, inbox); }

    /// Applying a masked file would spoil the host's own, so it is left out.
    void withhold_masked(overlay::Tree& tree) const;

    /// All of a result but its streams and its files' bytes. `given` are the files that the cell was given.
    void finish(Result& result, const Files& given) const;

    [[nodiscard]] std::string masked(std::string_view text, bool with_patterns = true) const;

private:
    void begin_file(const std::string& name);
    void pass_bytes(std::string_view bytes, bool ends, FileInbox& inbox);
    void end_file(FileInbox& inbox);

    const egress::Redaction& redaction_;
    std::vector<std::string> secrets_;
    std::array<std::unique_ptr<egress::Masker>, 2> streams_;
    std::array<std::string, 2> unmasked_output_;  ///< What those hold back.
    bool has_masked_output_ = false;
    std::optional<sys::Clock::time_point> next_pause_;
    std::unique_ptr<egress::Masker> file_;
    std::string file_name_;
    std::string unmasked_;  ///< What the file's masker holds back.
    std::set<std::string> masked_files_;
};

}  // namespace agentbox::host
