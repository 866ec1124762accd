// What a subverted agentbox-unpack could print. Every path is inside the test's own folder.

#include <filesystem>

#include "base/sys/file.hpp"
#include "catch.hpp"
#include "features/images/unpack_output.hpp"

using namespace agentbox;
using namespace agentbox::protocol;
namespace fs = std::filesystem;

namespace {

std::string frames_of(const std::vector<ImagePart>& parts) {
    std::string frames;
    for (const auto& part : parts) {
        std::string bytes;
        Writer{bytes}.put(part);
        Writer{frames}.put(bytes);
    }
    return frames;
}

struct Bench {
    Bench() {
        std::string name = fs::temp_directory_path() / "agentbox-test-XXXXXX";
        folder = ::mkdtemp(name.data());
        fs::create_directory(folder / "outside");
        sys::create_file(folder / "outside/file", "");
    }
    Bench(const Bench&) = delete;
    Bench& operator=(const Bench&) = delete;
    Bench(Bench&&) = delete;
    Bench& operator=(Bench&&) = delete;
    ~Bench() {
        std::error_code ignored;
        fs::remove_all(folder, ignored);
    }

    void write(const std::vector<ImagePart>& parts) const {
        fs::remove_all(folder / "image");
        images::ImageWriter writer{folder / "image", 4096};
        writer.accept(frames_of(parts));
    }

    fs::path folder;
};

}  // namespace

TEST_CASE("an image's writer stays in its folder, and within its size") {
    const Bench bench;
    const std::string outside = bench.folder / "outside";
    const std::string file = outside + "/file";
    const PutFile link{"link", {Node::Kind::link}};
    const std::string large(5000, 'x');

    bench.write({PutFile{"a", {Node::Kind::file, 06777}}, FileData{"x"}, HardLink{"b", "a"}});
    CHECK(fs::status(bench.folder / "image/root/b").permissions() == static_cast<fs::perms>(0755));

    for (const auto& parts : std::vector<std::vector<ImagePart>>{
             {PutFile{"../../outside/new"}},
             {PutFile{outside + "/new"}},
             {PutFile{"..", {Node::Kind::folder}}},
             {link, FileData{outside}, PutFile{"link/new"}},
             {link, FileData{file}, PutFile{"link"}, FileData{"x"}},
             {link, FileData{outside}, HardLink{"copy", "link/file"}},
             {HardLink{"copy", "../../outside/file"}},
             {FileData{"x"}},
             {PutFile{"a"}, FileData{large}},
         }) {
        CHECK_THROWS(bench.write(parts));
        CHECK(sys::list_folder(outside) == std::vector<std::string>{"file"});
        CHECK((fs::file_size(file) == 0 && fs::hard_link_count(file) == 1));
    }
}

TEST_CASE("the host takes only the layers that an image's configuration names") {
    const Bench bench;
    const ImageDigest first{crypto::sha256("first")};
    const ImageDigest second{crypto::sha256("second")};
    const auto configuration =
        R"({"rootfs": {"diff_ids": ["sha256:)" + first.hex + R"(", "sha256:)" + second.hex + R"("]}})";
    const auto verify = [&](const std::vector<ImagePart>& parts, std::uint64_t most = 100) {
        fs::remove_all(bench.folder / "verified");
        images::LayerVerifier verifier{configuration, bench.folder / "verified", most};
        verifier.accept(frames_of(parts));
        verifier.finish();
    };
    const std::vector<ImagePart> honest{FileData{"fir"}, FileData{"st"}, first, FileData{"second"}, second};
    verify(honest);
    CHECK(sys::read_file(bench.folder / "verified/0") == "first");

    CHECK_THROWS(verify(honest, 10));
    for (const auto& parts : std::vector<std::vector<ImagePart>>{
             {FileData{"first"}, first, FileData{"forged"}, second},
             {FileData{"second"}, second, FileData{"first"}, first},
             {FileData{"first"}, first},
             {FileData{"first"}, first, FileData{"second"}},
             {FileData{"first"}, first, FileData{"second"}, second, FileData{"more"}},
             {FileData{"first"}, PutFile{"planted"}, FileData{"second"}, second},
         })
        CHECK_THROWS(verify(parts));
    CHECK_THROWS(images::LayerVerifier{"{}", {}, 100});
}
