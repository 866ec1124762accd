#include "cli/retry_queue.hpp"

#include <cerrno>
#include <system_error>

namespace agentbox::cli {
namespace {

struct StoredJob {
    std::uint64_t number = 0;
    std::uint64_t size = 0;
};

void require_stored(bool succeeded) {
    if (!succeeded)
        throw std::system_error{errno, std::generic_category(),
                                "cannot keep the jobs that are to be run again in a temporary file"};
}

}  // namespace

void RetryQueue::add(const Line& job) {
    if (!file_) file_.reset(std::tmpfile());
    const StoredJob stored{job.number, job.text.size()};
    require_stored(file_ && std::fwrite(&stored, sizeof stored, 1, file_.get()) == 1 &&
                   std::fwrite(job.text.data(), 1, stored.size, file_.get()) == stored.size);
    ++added_;
}

std::optional<Line> RetryQueue::take() {
    if (taken_ == added_) return std::nullopt;
    if (taken_++ == 0) require_stored(std::fseek(file_.get(), 0, SEEK_SET) == 0);
    StoredJob stored;
    require_stored(std::fread(&stored, sizeof stored, 1, file_.get()) == 1);
    Line job{.number = stored.number, .text = std::string(stored.size, '\0')};
    require_stored(std::fread(job.text.data(), 1, stored.size, file_.get()) == stored.size);
    return job;
}

}  // namespace agentbox::cli
