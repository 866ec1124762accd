#include "features/leaks/inflater.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <new>

namespace agentbox::egress {
namespace {

constexpr int either_header = MAX_WBITS + 32;
constexpr std::size_t piece_size = std::size_t{64} * 1024;

void release(z_stream* stream) {
    ::inflateEnd(stream);
    delete stream;
}

}  // namespace

Inflater::Inflater() : stream_{new z_stream{}, release} {
    if (::inflateInit2(stream_.get(), either_header) != Z_OK) throw std::bad_alloc{};
}

Inflater::State Inflater::inflate(std::string_view& compressed,
                                  const std::function<void(std::string_view)>& take) {
    const std::unique_ptr<char[]> piece{new char[piece_size]};
    stream_->next_in = reinterpret_cast<const Bytef*>(compressed.data());
    stream_->avail_in = compressed.size();
    while (true) {
        stream_->next_out = reinterpret_cast<Bytef*>(piece.get());
        stream_->avail_out = piece_size;
        const int code = ::inflate(stream_.get(), Z_SYNC_FLUSH);
        compressed.remove_prefix(compressed.size() - stream_->avail_in);
        if (stream_->avail_out < piece_size) take({piece.get(), piece_size - stream_->avail_out});
        if (code == Z_STREAM_END) return State::ended;
        if (code != Z_OK && code != Z_BUF_ERROR) return State::failed;
        if (stream_->avail_out > 0) return State::going;
    }
}

}  // namespace agentbox::egress
