find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
    pkg_check_modules(seccomp QUIET IMPORTED_TARGET libseccomp>=2.5)
    pkg_check_modules(cap QUIET IMPORTED_TARGET libcap)
    pkg_check_modules(nl QUIET IMPORTED_TARGET libnl-3.0)
    pkg_check_modules(openssl QUIET IMPORTED_TARGET openssl>=3) # Only helpers link these five.
    pkg_check_modules(re2 QUIET IMPORTED_TARGET re2)
    pkg_check_modules(zlib QUIET IMPORTED_TARGET zlib)
    pkg_check_modules(archive QUIET IMPORTED_TARGET libarchive)
    pkg_check_modules(git2 QUIET IMPORTED_TARGET libgit2>=1.1)
    pkg_check_modules(systemd QUIET libsystemd) # Its header only: it is loaded where systemd runs.
    pkg_check_modules(sqlite QUIET sqlite3) # Likewise: it is loaded for a store of agents.
endif()
if(re2_FOUND)  # RE2's flags ask for an older C++ standard than ours.
    set_target_properties(PkgConfig::re2 PROPERTIES INTERFACE_COMPILE_OPTIONS "")
endif()
foreach(package Boost fmt tomlplusplus nlohmann_json CLI11)
    find_package(${package} CONFIG QUIET)
endforeach()
find_path(dtl_INCLUDE_DIR dtl/dtl.hpp)
set(dtl_FOUND ${dtl_INCLUDE_DIR})

set(missing "")
foreach(need PKG_CONFIG:pkg-config seccomp:libseccomp-dev cap:libcap-dev nl:libnl-3-dev systemd:libsystemd-dev
             openssl:libssl-dev Boost:libboost-dev fmt:libfmt-dev tomlplusplus:libtomlplusplus-dev nlohmann_json:nlohmann-json3-dev
             CLI11:libcli11-dev re2:libre2-dev zlib:zlib1g-dev sqlite:libsqlite3-dev archive:libarchive-dev
             git2:libgit2-dev dtl:libdtl-dev)
    string(REPLACE ":" ";" need ${need})
    list(GET need 0 name)
    list(GET need 1 package)
    if(NOT ${name}_FOUND)
        string(APPEND missing " ${package}")
    endif()
endforeach()
if(missing)
    message(FATAL_ERROR "agentbox needs libraries that were not found. On Debian or Ubuntu:\n"
                        "  sudo apt-get install${missing}")
endif()

# Only fmt's declarations: sys/format.cpp compiles the rest.
add_library(agentbox_fmt INTERFACE)
target_include_directories(agentbox_fmt SYSTEM INTERFACE
    $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)

# toml++ is compiled in, so that the library needs nothing at run time but the standard one.
add_library(agentbox_toml INTERFACE)
target_include_directories(agentbox_toml SYSTEM INTERFACE
    $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(agentbox_toml INTERFACE TOML_ENABLE_FORMATTERS=0)

# dtl 1.20 marks a setter const, which Clang 19 rejects even though we never call it. So a mended copy is used.
set(dtl_copy ${PROJECT_BINARY_DIR}/third_party)
file(COPY ${dtl_INCLUDE_DIR}/dtl DESTINATION ${dtl_copy} PATTERN Diff.hpp EXCLUDE)
file(READ ${dtl_INCLUDE_DIR}/dtl/Diff.hpp dtl_text)
string(REPLACE "enableTrivial () const" "enableTrivial ()" dtl_text "${dtl_text}")
file(CONFIGURE OUTPUT ${dtl_copy}/dtl/Diff.hpp CONTENT "@dtl_text@" @ONLY)
add_library(agentbox_dtl INTERFACE)
target_include_directories(agentbox_dtl SYSTEM INTERFACE ${dtl_copy})
