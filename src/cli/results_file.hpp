#pragma once

#include <map>
#include <memory>
#include <string>

#include "cli/open_file.hpp"

namespace agentbox::cli {

/// The file of a batch's results, locked against other batches.
class ResultsFile {
public:
    /// Throws PolicyError.
    explicit ResultsFile(const std::string& path);

    [[nodiscard]] int fd() const { return file_->fd(); }
    [[nodiscard]] const std::string& name() const { return name_; }

    /// Replaces lines, by their numbers. A whole copy takes the file's place, or else nothing changes.
    void replace_lines(const std::map<std::uint64_t, std::string>& lines);

private:
    std::unique_ptr<OpenFile> file_;
    std::string name_;
    std::string real_path_;
};

}  // namespace agentbox::cli
