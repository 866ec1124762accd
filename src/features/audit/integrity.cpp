#include "features/audit/integrity.hpp"

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::audit {
namespace {

constexpr std::size_t most_faults = 100;

std::string span(std::uint64_t first, std::uint64_t last) {
    return first == last ? sys::format("record {} is", first)
                         : sys::format("records {} to {} are", first, last);
}

}  // namespace

ChainChecker::ChainChecker(const Trust& trust) : is_anchored_{!trust.head.empty()} {
    for (const auto& file : trust.keys) keys_.insert(crypto::load_public_key(file));
    for (const auto& file : trust.reviewer_keys) reviewer_keys_.insert(crypto::load_public_key(file));
    if (!trust.after.empty()) head_ = parse_head(trust.after);
    if (is_anchored_) awaited_ = parse_head(trust.head);
    if (awaited_ == head_) awaited_.reset();
}

bool ChainChecker::check(const Line& line) {
    if (line.is_unfinished && is_start_of_line(line.text)) {
        found_.notes.push_back(sys::format(
            "The log ends with {} bytes of an unfinished record, as after a killed writer or a power cut.",
            line.text.size()));
        return false;
    }
    const auto seal = line.record.is_null() ? std::nullopt : read_seal(line.text);
    if (!seal || !line.text.starts_with(line_start)) {
        const auto& version = field(line.record, "version");
        const bool is_later = version.is_number() && version > format_version;
        fault(line,
              is_later ? "it is in a later format, which needs a later agentbox" : "it is not a record");
        follows_damage_ = true;
        return false;
    }
    ++found_.records;
    const bool is_intact = check_record(line, *seal);
    check_order(line, *seal);
    if (is_intact && awaited_ == seal->head) awaited_.reset();
    const auto type = text_at(line.record, "type");
    if (type == "start") open_calls_.insert(text_at(line.record, "call_id"));
    if (type == "end") open_calls_.erase(text_at(line.record, "call_id"));
    return is_intact;
}

bool ChainChecker::check_record(const Line& line, const Seal& seal) {
    const auto fail = [&](std::string_view why) {
        fault(line, sys::format("record {} {}", seal.head.seq, why));
        return false;
    };
    if (crypto::sha256(seal.hashed_part(line.text)) != seal.head.hash) return fail("was edited");
    if (!seal.key.empty() && !seal.has_good_signature()) return fail("has a false signature");
    if (!seal.key.empty()) ++signed_;
    const auto type = text_at(line.record, "type");
    const bool is_statement = type == "review" || type == "finding" || type == "response";
    if (keys_.empty() || keys_.contains(seal.key) || (is_statement && knows(seal.key))) return true;
    return fail(seal.key.empty() ? "is not signed" : "is signed by a key that was not given: " + seal.key);
}

void ChainChecker::check_order(const Line& line, const Seal& seal) {
    const auto seq = seal.head.seq;
    const bool is_explained = std::exchange(follows_damage_, false);
    if (seq <= head_.seq)
        return fault(line, sys::format("record {} is out of order or repeated, after {}", seq, head_.seq));
    if (seq > head_.seq + 1 && !is_explained) {
        fault(line, sys::format(
                        "{} missing before it{}", span(head_.seq + 1, seq - 1),
                        head_.seq == 0 ? "; for parts that were taken away, give their head as after" : ""));
    } else if (seq == head_.seq + 1 && seal.prev != head_.hash) {
        fault(line, sys::format("record {} does not follow from the one before; one was replaced", seq));
    }
    head_ = seal.head;
}

void ChainChecker::fault(const Line& line, const std::string& what) {
    if (found_.faults.size() < most_faults) {
        found_.faults.push_back(sys::format("{}: {}", sys::escape_controls(line.place), what));
    } else {
        ++more_faults_;
    }
}

Integrity ChainChecker::finish(LogEnd end) {
    auto& [records, head, faults, notes] = found_;
    head = head_.to_string();
    if (more_faults_ > 0) faults.push_back(sys::format("and {} more", more_faults_));
    if (records == 0)
        faults.emplace_back("the log has no record: it was emptied, or nothing was ever recorded");
    if (end == LogEnd::lost) faults.emplace_back("the file after the rotated parts was emptied or removed");
    if (awaited_) {
        faults.push_back(sys::format("the head {} is not in the log, which was {}", awaited_->to_string(),
                                     awaited_->seq > head_.seq ? "cut short" : "rewritten or rotated away"));
    }
    if (!open_calls_.empty()) {
        notes.push_back(sys::format("Calls with no end, which are running or whose host was killed: {}.",
                                    open_calls_.size()));
    }
    if (keys_.empty()) {
        notes.emplace_back(signed_ == 0
                               ? "No record is signed, so whoever can write the log can rewrite it whole."
                               : "No key was given, so who signed the records was not checked.");
    }
    if (!is_anchored_)
        notes.emplace_back("No earlier head was given, so records cut from the end would not show.");
    return std::move(found_);
}

Integrity verify(const std::filesystem::path& log, const Trust& trust) {
    ChainChecker checker{trust};
    return checker.finish(read_log(log, [&](const Line& line) { checker.check(line); }));
}

std::string Integrity::to_text() const {
    std::string text;
    for (const auto& each : faults) text += sys::format("fault: {}\n", each);
    text += sys::format("{}: {} records\nhead: {}\n", ok() ? "intact" : "NOT INTACT", records, head);
    for (const auto& each : notes) text += sys::format("note: {}\n", each);
    return text;
}

std::string Integrity::to_json() const {
    return dump({{"ok", ok()}, {"records", records}, {"head", head}, {"faults", faults}, {"notes", notes}});
}

}  // namespace agentbox::audit
