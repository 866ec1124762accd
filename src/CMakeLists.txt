# The layers, from the bottom up. Each can include only those that it USES. docs/architecture.md describes them.

add_library(agentbox_headers INTERFACE)
target_include_directories(agentbox_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
add_library(agentbox SHARED)
add_library(agentbox::agentbox ALIAS agentbox)

# GCC 14 refuses a header that was precompiled at another level.
agentbox_precompiled(agentbox_standard_headers $<$<CONFIG:Release>:-O1>)
agentbox_precompiled(agentbox_hot_headers $<$<CONFIG:Release>:-O2>)

# base: for every process.

agentbox_layer(sys base/sys OPTIONS HOT TOGETHER format
    USES agentbox_headers agentbox_fmt Boost::headers Threads::Threads)
agentbox_layer(protocol base/protocol OPTIONS HOT USES agentbox_sys)
agentbox_layer(trees base/trees OPTIONS HOT USES agentbox_protocol)
agentbox_layer(net base/net OPTIONS HOT USES agentbox_sys)
agentbox_layer(crypto base/crypto USES agentbox_sys ${CMAKE_DL_LIBS})
target_include_directories(agentbox_crypto SYSTEM PRIVATE ${openssl_INCLUDE_DIRS})
agentbox_layer(launcher base/launcher USES agentbox_protocol ${CMAKE_DL_LIBS})

# model: the public values, and pure functions of them.

agentbox_layer(schema model/schema USES agentbox_headers)
agentbox_layer(violations model/violations OPTIONS HOT USES agentbox_schema agentbox_protocol agentbox_net)
agentbox_layer(egress model/egress OPTIONS HOT USES agentbox_violations)
agentbox_layer(policy model/policy OPTIONS TOGETHER "parse reader" write
    USES agentbox_egress agentbox_toml nlohmann_json::nlohmann_json)
agentbox_layer(calls model/job model/result USES agentbox_policy)

# cell: inside the walls.

agentbox_layer(worker_link cell/link USES agentbox_protocol)
agentbox_layer(cell cell/walls cell/init cell/observe cell/files cell/session OPTIONS HOT
    USES agentbox_violations agentbox_trees agentbox_worker_link PkgConfig::cap PkgConfig::nl)

# levels: the first two layers run in the caller's process, and the others in the spawner or a guest.

agentbox_layer(root levels/root USES agentbox_policy)
agentbox_layer(levels levels
    levels/container/host levels/process/host levels/gvisor/host levels/microvm/host levels/wasm/host levels/remote/host
    USES agentbox_root agentbox_crypto)
agentbox_layer(cgroups levels/cgroups USES agentbox_protocol ${CMAKE_DL_LIBS})
target_include_directories(agentbox_cgroups SYSTEM PRIVATE ${systemd_INCLUDE_DIRS})
agentbox_layer(seccomp levels/seccomp USES agentbox_cell PkgConfig::seccomp)
agentbox_layer(container levels/container levels/process EXCEPT shared_memory.cpp USES agentbox_seccomp)
agentbox_layer(guest levels/guest levels/gvisor levels/microvm EXCEPT no_automount.cpp
    USES agentbox_container agentbox_cgroups nlohmann_json::nlohmann_json)
agentbox_helper(agentbox_shared_memory shared-memory.so levels/process/shared_memory.cpp)
agentbox_helper(agentbox_no_automount no-automount.so levels/gvisor/no_automount.cpp)
target_link_options(agentbox_no_automount PRIVATE -nostdlib)
agentbox_scripts("" levels/microvm/host/prepare-microvm)

# features

agentbox_layer(languages features/languages USES agentbox_root)
agentbox_layer(masking features/masking USES agentbox_launcher)
agentbox_layer(leaks features/leaks OPTIONS HOT
    USES agentbox_masking agentbox_egress PkgConfig::re2 PkgConfig::zlib nlohmann_json::nlohmann_json)
agentbox_layer(audit features/audit USES agentbox_policy agentbox_crypto)
agentbox_layer(agents features/agents USES agentbox_audit)
target_include_directories(agentbox_agents SYSTEM PRIVATE ${sqlite_INCLUDE_DIRS})
agentbox_layer(scan features/scan USES agentbox_calls agentbox_levels agentbox_masking)
agentbox_layer(overlay features/overlay USES agentbox_policy agentbox_crypto agentbox_launcher agentbox_dtl)
target_include_directories(agentbox_overlay SYSTEM PRIVATE ${zlib_INCLUDE_DIRS})
agentbox_scripts(scan/agentbox_scan features/scan/agentbox_scan/*.py)
agentbox_scripts(scan/agentbox_notebook
    helpers/python_template/agentbox_notebook/__init__.py helpers/python_template/agentbox_notebook/syntax.py)
agentbox_layer(images features/images USES agentbox_trees agentbox_levels agentbox_launcher)
agentbox_layer(compilers features/compilers USES agentbox_images agentbox_languages)
agentbox_scripts(compilers features/compilers/*.sh)

# helpers: programs and modules of their own.

agentbox_helper(agentbox_spawner agentbox-spawner helpers/spawner USES agentbox_guest)
# Each shared library is five more mappings for every cell to copy and free.
target_link_options(agentbox_spawner PRIVATE -static-libstdc++ -static-libgcc)

agentbox_layer(warm_python helpers/python_template OPTIONS HOT USES agentbox_worker_link)
agentbox_helper(agentbox_template python/native.so helpers/python_template/entries/template.cpp
    USES agentbox_warm_python agentbox_cell)
agentbox_helper(agentbox_one_call python/one-call.so helpers/python_template/entries/one_call.cpp
    USES agentbox_warm_python)
# With the system's libstdc++ loaded first, a conda package that needs a newer one would fail to import.
# Its unused parts are dropped, since some need a newer libc than an image may have.
foreach(module agentbox_template agentbox_one_call)
    target_link_options(${module} PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections
        LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/template.map)
endforeach()
agentbox_scripts(python helpers/python_template/*.py ../bindings/python/agentbox/_frames.py)
agentbox_scripts(python/agentbox_notebook helpers/python_template/agentbox_notebook/*.py)

agentbox_layer(http helpers/proxy/http OPTIONS HOT USES agentbox_sys)
agentbox_layer(proxy helpers/proxy EXCEPT main.cpp OPTIONS HOT USES agentbox_leaks agentbox_http PkgConfig::openssl)
agentbox_helper(agentbox_proxy_program agentbox-proxy helpers/proxy/main.cpp USES agentbox_proxy agentbox_seccomp)
agentbox_helper(agentbox_redaction redaction.so helpers/redaction USES agentbox_leaks)

# base/crypto again, calling libcrypto directly. As an object file, it takes the place of the layer's own code.
add_library(agentbox_linked_crypto OBJECT base/crypto/crypto.cpp)
agentbox_compile(agentbox_linked_crypto)
target_compile_definitions(agentbox_linked_crypto PRIVATE AGENTBOX_LINKS_LIBCRYPTO)
target_link_libraries(agentbox_linked_crypto PUBLIC agentbox_crypto PkgConfig::openssl)

agentbox_layer(http_client helpers/http_client USES agentbox_policy PkgConfig::openssl)
agentbox_helper(agentbox_alerts agentbox-alerts helpers/alerts
    USES agentbox_audit agentbox_linked_crypto agentbox_http_client)
agentbox_helper(agentbox_remote_client agentbox-remote helpers/remote_client USES agentbox_http_client)

agentbox_helper(agentbox_go_cache agentbox-go-cache helpers/go_cache USES agentbox_sys nlohmann_json::nlohmann_json)
target_link_options(agentbox_go_cache PRIVATE -static-libstdc++ -static-libgcc) # It starts sooner.

agentbox_helper(agentbox_link agentbox-link helpers/link USES agentbox_protocol PkgConfig::nl)

agentbox_helper(agentbox_wasm agentbox-wasm helpers/wasm USES agentbox_protocol ${CMAKE_DL_LIBS})
target_link_options(agentbox_wasm PRIVATE -static-libstdc++) # It starts sooner.
agentbox_scripts("" helpers/wasm/wasi_python.py)

agentbox_helper(agentbox_unpack agentbox-unpack helpers/unpack
    USES agentbox_trees agentbox_linked_crypto PkgConfig::archive nlohmann_json::nlohmann_json)

agentbox_helper(agentbox_git agentbox-git helpers/git
    USES agentbox_seccomp agentbox_crypto PkgConfig::git2 PkgConfig::zlib)

# host: in the caller's process.

agentbox_layer(host host/api host/admission host/planning host/scheduler host/session host/local host/remote
    OPTIONS TOGETHER "audit_record_builder tool_calls reply"
    USES agentbox_agents agentbox_cgroups agentbox_compilers agentbox_overlay agentbox_scan)
target_compile_definitions(agentbox_host PRIVATE AGENTBOX_VERSION="${PROJECT_VERSION}")

# tools: users of Sandbox.

agentbox_layer(report tools/report USES agentbox_audit)
agentbox_layer(verify tools/verify USES agentbox_host)
agentbox_scripts(probes tools/verify/probes/*.py)
agentbox_layer(tools tools/build tools/doctor tools/policy tools/prepare tools/replay USES agentbox_host)
agentbox_scripts("" tools/build/minimal_root.py)
agentbox_layer(dockerfile tools/dockerfile OPTIONS TOGETHER "instructions run settings" USES agentbox_host)
agentbox_layer(grade tools/grade tools/grade/source_tests OPTIONS TOGETHER "problem dataset_rows function_cases"
    USES agentbox_host)
target_include_directories(agentbox_grade SYSTEM PRIVATE ${zlib_INCLUDE_DIRS})
agentbox_scripts(grade/agentbox_grade helpers/grade/agentbox_grade/*.py)
agentbox_scripts(grade helpers/grade/*.*)

# c_api: agentbox.h, over the public classes.

agentbox_layer(c_api c_api OPTIONS TOGETHER "request_reader value" USES agentbox_host)

# The library: the whole of each layer that defines public names, and what those use of the others.

foreach(layer schema policy calls audit agents overlay scan images compilers host report verify tools dockerfile grade
        c_api)
    target_sources(agentbox PRIVATE $<TARGET_OBJECTS:agentbox_${layer}>)
endforeach()
agentbox_flags(agentbox)
target_link_libraries(agentbox PRIVATE agentbox_host)
configure_file(${PROJECT_SOURCE_DIR}/cmake/library.map.in library.map @ONLY)
# It is never unloaded, since a thread of its own may still be on its way out.
target_link_options(agentbox PRIVATE
    LINKER:-z,nodelete LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/library.map)
target_compile_features(agentbox PUBLIC cxx_std_20)
target_include_directories(agentbox PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(agentbox PROPERTIES
    VERSION 1.${PROJECT_VERSION}
    SOVERSION 1 # The C API's, which does not change.
    LIBRARY_OUTPUT_DIRECTORY ${AGENTBOX_LIBRARY_DIR})

# cli: public headers only.

add_executable(agentbox_cli)
agentbox_add_folders(agentbox_cli cli)
agentbox_compile(agentbox_cli TOGETHER # The files that use CLI11.
    "main host_commands image_commands overlay_flags policy_flags protected_paths recording_flags"
    "agents_command audit_command policy_command python_commands")
target_link_libraries(agentbox_cli PRIVATE agentbox CLI11::CLI11 fmt::fmt-header-only
    nlohmann_json::nlohmann_json Threads::Threads)
file(RELATIVE_PATH library_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(agentbox_cli PROPERTIES
    OUTPUT_NAME agentbox
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    INSTALL_RPATH $ORIGIN/${library_from_program})
