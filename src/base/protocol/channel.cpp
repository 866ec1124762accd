#include "base/protocol/channel.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/sys/check.hpp"

namespace agentbox::protocol {
namespace {

using Length = std::uint32_t;

constexpr std::size_t most_descriptors = 253;  // The kernel's SCM_MAX_FD.
constexpr std::size_t smallest_buffer = 1024;

struct alignas(cmsghdr) ControlBuffer {
    std::array<char, CMSG_SPACE(most_descriptors * sizeof(int))> bytes;
};

std::size_t largest_frame(Peer peer) {
    return peer == Peer::hostile ? 2 * chunk_size : std::size_t{64} * 1024 * 1024;
}

ssize_t send_some(int socket, std::string_view bytes, const std::vector<sys::Fd>& descriptors) {
    constexpr int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    if (descriptors.empty()) {
        const auto count = sys::retry([&] { return ::send(socket, bytes.data(), bytes.size(), flags); });
        return count < 0 && errno == ENOTSOCK ? ::write(socket, bytes.data(), bytes.size()) : count;
    }

    iovec data{const_cast<char*>(bytes.data()), bytes.size()};
    msghdr header{};
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    ControlBuffer control{};
    if (descriptors.size() > most_descriptors) throw ProtocolError{"too many descriptors in one message"};
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(descriptors.size() * sizeof(int));
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(descriptors.size() * sizeof(int));
    auto* numbers = reinterpret_cast<int*>(CMSG_DATA(rights));
    for (const auto& descriptor : descriptors) *numbers++ = descriptor.get();
    const auto send_with = [&](int more) {
        return sys::retry([&] { return ::sendmsg(socket, &header, flags | more); });
    };
    const auto count = send_with(unobserved_send);
    // gVisor refuses that flag, but needs none, since nothing is observed there.
    return count < 0 && errno == EINVAL ? send_with(0) : count;
}

void adopt_descriptors(msghdr& header, std::vector<sys::Fd>& descriptors) {
    for (cmsghdr* rights = CMSG_FIRSTHDR(&header); rights != nullptr; rights = CMSG_NXTHDR(&header, rights)) {
        if (rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS) continue;
        const auto* numbers = reinterpret_cast<const int*>(CMSG_DATA(rights));
        for (auto count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int); count > 0; --count) {
            sys::Fd descriptor{*numbers++};
            descriptors.push_back(descriptor.get() > 2 ? std::move(descriptor)
                                                       : sys::duplicate(descriptor.get()));
        }
    }
    if ((header.msg_flags & MSG_CTRUNC) != 0) {
        throw std::system_error{EMFILE, std::generic_category(), "cannot receive a descriptor"};
    }
}

}  // namespace

std::string& FrameSocket::begin_frame(std::vector<sys::Fd> descriptors) {
    if (outgoing_.empty() || !descriptors.empty() || outgoing_.back().bytes.size() > chunk_size) {
        outgoing_.push_back({.bytes = {}, .descriptors = std::move(descriptors)});
    }
    return outgoing_.back().bytes.append(sizeof(Length), '\0');
}

void FrameSocket::end_frame(std::size_t start) {
    std::string& bytes = outgoing_.back().bytes;
    const auto length = static_cast<Length>(bytes.size() - start);
    std::memcpy(&bytes[start - sizeof length], &length, sizeof length);
    unsent_ += sizeof length + length;
}

void FrameSocket::flush() {
    while (!outgoing_.empty()) {
        Outgoing& first = outgoing_.front();
        const auto count =
            send_some(fd(), std::string_view{first.bytes}.substr(first.sent), first.descriptors);
        if (count < 0 && errno == EAGAIN) return;
        if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) {
            outgoing_.clear();
            unsent_ = 0;
            return;
        }
        first.sent += sys::check(count, "send a message");
        first.descriptors.clear();
        unsent_ -= count;
        if (first.sent == first.bytes.size()) outgoing_.erase(outgoing_.begin());
    }
}

void FrameSocket::drain() {
    for (flush(); unsent_ > 0; flush()) sys::wait_for(fd(), POLLOUT);
}

/// The buffer starts small, since most cells send little, and doubles when a read fills it.
void FrameSocket::make_room() {
    const bool was_full = received_ == incoming_.size();
    if (consumed_ > 0) std::memmove(incoming_.data(), incoming_.data() + consumed_, received_ - consumed_);
    received_ -= std::exchange(consumed_, 0);
    if (received_ == incoming_.size() || (was_full && incoming_.size() < 4 * chunk_size)) {
        incoming_.resize(std::max(smallest_buffer, 2 * incoming_.size()));
    }
}

bool FrameSocket::fill() {
    make_room();
    iovec data{incoming_.data() + received_, incoming_.size() - received_};
    msghdr header{};
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    ControlBuffer control;         // NOLINT(*-member-init)
    if (peer_ == Peer::trusted) {  // With no room given for them, the kernel closes any descriptors.
        header.msg_control = control.bytes.data();
        header.msg_controllen = control.bytes.size();
    }
    auto count = sys::retry([&] { return ::recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC); });
    if (count < 0 && errno == ENOTSOCK) {
        count = ::read(fd(), data.iov_base, data.iov_len);
        header.msg_controllen = 0;
    }
    if (count < 0 && errno == EAGAIN) return true;
    if (count == 0 || (count < 0 && errno == ECONNRESET)) return false;
    received_ += sys::check(count, "receive a message");
    if (peer_ == Peer::trusted) adopt_descriptors(header, descriptors_);
    return true;
}

std::optional<std::string_view> FrameSocket::next_frame() {
    const std::string_view pending{incoming_.data() + consumed_, received_ - consumed_};
    if (pending.size() < sizeof(Length)) return std::nullopt;
    const auto length = Reader{pending}.read<Length>();
    if (length > largest_frame(peer_)) throw ProtocolError{"a message that is too large"};
    if (pending.size() < sizeof length + length) return std::nullopt;
    consumed_ += sizeof length + length;
    return pending.substr(sizeof length, length);
}

std::optional<std::string_view> FrameSocket::await_frame() {
    while (true) {
        if (const auto frame = next_frame()) return frame;
        sys::wait_for(fd(), POLLIN);
        if (!fill()) return std::nullopt;
    }
}

sys::Fd FrameSocket::take_descriptor() {
    if (descriptors_.empty()) throw ProtocolError{"a message without its descriptor"};
    sys::Fd first = std::move(descriptors_.front());
    descriptors_.erase(descriptors_.begin());
    return first;
}

}  // namespace agentbox::protocol
