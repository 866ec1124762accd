// What a subverted agentbox-unpack could print. Every path is inside the test's own folder.

#include <filesystem>

#include "catch.hpp"
#include "engine/image_writer.hpp"
#include "sys/file.hpp"

using namespace agentbox;
using namespace agentbox::protocol;
namespace fs = std::filesystem;

namespace {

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
        engine::ImageWriter writer{folder / "image", 4096};
        for (const auto& part : parts) {
            std::string bytes;
            std::string frame;
            Writer{bytes}.put(part);
            Writer{frame}.put(bytes);
            writer.accept(frame);
        }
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
