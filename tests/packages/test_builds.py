"""Builds of the whole library in other settings."""

import pytest

pytestmark = pytest.mark.slowest

ARM_PACKAGES = ["libseccomp2", "libseccomp-dev", "libcap2", "libcap-dev", "libnl-3-200", "libnl-3-dev"]
ARM_PACKAGES += ["libssl3", "libssl-dev", "libre2-9", "libre2-dev", "zlib1g", "zlib1g-dev", "libsqlite3-dev"]
ARM_PACKAGES += ["libarchive13", "libarchive-dev"]
# What libarchive links in turn.
ARM_PACKAGES += ["libacl1", "libbz2-1.0", "liblz4-1", "liblzma5", "libnettle8", "libzstd1"]
ARM_PACKAGES += ["libxml2", "libicu72"]
ARM_PACKAGES += ["libgit2-1.5", "libgit2-dev"]
# What libgit2 links in turn.
ARM_PACKAGES += [
    "libmbedtls14",
    "libmbedx509-1",
    "libmbedcrypto7",
    "libhttp-parser2.9",
    "libpcre2-8-0",
    "libpcre2-dev",
]
ARM_PACKAGES += ["libssh2-1", "libgssapi-krb5-2", "libkrb5-3", "libk5crypto3", "libkrb5support0"]
ARM_PACKAGES += ["libcom-err2", "libkeyutils1"]


def test_add_subdirectory(shell, repository, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        "project(runtime CXX)\n"
        f'add_subdirectory("{repository}" agentbox)\n'
        f'add_executable(loop "{repository}/examples/agent_loop.cpp")\n'
        "target_link_libraries(loop agentbox::agentbox)\n"
    )
    shell("cmake", "-S", ".", "-B", "build", "-G", "Ninja")
    shell("cmake", "--build", "build", "--target", "loop")
    assert shell("build/loop").endswith("total: 42\n")


def test_each_file_compiles_alone_for_aarch64(shell, repository, tmp_path):
    """Debian's arm64 libraries are unpacked here, and the machine's own package lists are left alone."""
    (tmp_path / "lists/partial").mkdir(parents=True)
    settings = [
        "APT::Architecture=arm64",
        "APT::Architectures::=arm64",
        f"Dir::State::Lists={tmp_path}/lists",
    ]
    settings += [f"Dir::Cache={tmp_path}", "Dir::State::status=/dev/null", "APT::Sandbox::User=root"]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    shell(*apt, "update")
    shell(*apt, "download", *ARM_PACKAGES)
    arm = tmp_path / "arm"
    for deb in tmp_path.glob("*.deb"):
        shell("dpkg-deb", "--extract", deb, arm)
    for link in arm.rglob("*.so"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(arm / target.relative_to("/"))
    # Only systemd's header is used, and it is the same everywhere.
    (arm / "usr/lib/aarch64-linux-gnu/pkgconfig/libsystemd.pc").write_text(
        "Name: s\nDescription: s\nVersion: 1\n"
    )

    options = [
        "SYSTEM_NAME=Linux",
        "SYSTEM_PROCESSOR=aarch64",
        "CXX_COMPILER=aarch64-linux-gnu-g++",
        "BUILD_TYPE=None",
    ]
    options.append(f"LIBRARY_PATH={arm}/lib/aarch64-linux-gnu")
    options.append(
        f"PREFIX_PATH=/usr/lib/{shell('c++', '-print-multiarch').strip()}/cmake"
    )  # Header-only libraries.
    options.append(f"CXX_FLAGS=-isystem {arm}/usr/include/aarch64-linux-gnu")  # For OpenSSL's configuration.
    libraries = f"{arm}/lib/aarch64-linux-gnu:{arm}/usr/lib/aarch64-linux-gnu"
    options.append(f"EXE_LINKER_FLAGS=-Wl,-rpath-link,{libraries}")
    shell(
        *("cmake", "-S", repository, "-B", "build", "-G", "Ninja", "-DAGENTBOX_WERROR=ON"),
        "-DAGENTBOX_UNITY=OFF",
        *(f"-DCMAKE_{option}" for option in options),
        PKG_CONFIG_LIBDIR=f"{arm}/usr/lib/aarch64-linux-gnu/pkgconfig",
        PKG_CONFIG_SYSROOT_DIR=str(arm),
    )
    shell("cmake", "--build", "build")
    for built in (
        "bin/agentbox",
        "lib/libagentbox.so",
        "lib/agentbox/agentbox-spawner",
        "lib/agentbox/python/native.so",
        "lib/agentbox/python/one-call.so",
    ):
        assert "AArch64" in shell("readelf", "--file-header", f"build/{built}")
