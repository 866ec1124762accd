add_library(agentbox_headers INTERFACE)
target_include_directories(agentbox_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

# GCC 14 refuses a header that was precompiled at another level.
agentbox_precompiled(agentbox_standard_headers $<$<CONFIG:Release>:-O1>)
agentbox_precompiled(agentbox_hot_headers $<$<CONFIG:Release>:-O2>)

agentbox_layer(sys HOT TOGETHER format USES Boost::headers agentbox_fmt Threads::Threads)
agentbox_layer(protocol HOT USES agentbox_sys agentbox_headers)
agentbox_layer(observe HOT USES agentbox_protocol)
agentbox_layer(egress/rules HOT USES agentbox_observe)
agentbox_layer(policy TOGETHER "parse write" USES agentbox_rules agentbox_toml nlohmann_json::nlohmann_json)
agentbox_layer(limits USES agentbox_protocol ${CMAKE_DL_LIBS})
target_include_directories(agentbox_limits SYSTEM PRIVATE ${systemd_INCLUDE_DIRS})
agentbox_layer(cell HOT USES agentbox_observe PkgConfig::cap PkgConfig::nl)
agentbox_layer(steps HOT USES agentbox_cell)
agentbox_layer(languages USES agentbox_policy)
agentbox_layer(isolation/level USES agentbox_cell PkgConfig::seccomp)
agentbox_layer(isolation/container USES agentbox_level)
agentbox_layer(isolation/process EXCEPT shared_memory.cpp USES agentbox_level)
agentbox_layer(isolation/guest EXCEPT no_automount.cpp USES agentbox_container agentbox_steps agentbox_limits
    nlohmann_json::nlohmann_json)
agentbox_layer(isolation/spawner EXCEPT main.cpp USES agentbox_guest agentbox_process)
agentbox_layer(egress/leaks HOT EXCEPT redaction.cpp USES agentbox_rules PkgConfig::re2 PkgConfig::zlib
    nlohmann_json::nlohmann_json)
agentbox_layer(egress/http HOT USES agentbox_sys)
agentbox_layer(egress/proxy HOT EXCEPT main.cpp USES agentbox_leaks agentbox_http PkgConfig::openssl)
agentbox_layer(audit USES agentbox_policy ${CMAKE_DL_LIBS})
target_include_directories(agentbox_audit SYSTEM PRIVATE ${openssl_INCLUDE_DIRS})
agentbox_layer(report USES agentbox_audit)
agentbox_layer(changes USES agentbox_audit)
agentbox_layer(levels USES agentbox_languages agentbox_audit)
agentbox_layer(grants USES agentbox_levels agentbox_changes)
agentbox_layer(agents USES agentbox_audit)
target_include_directories(agentbox_agents SYSTEM PRIVATE ${sqlite_INCLUDE_DIRS})
agentbox_layer(scan USES agentbox_policy)
agentbox_layer(remote USES agentbox_audit)
agentbox_layer(engine TOGETHER "doctor result" "image_builder replay tools trail" USES agentbox_remote agentbox_grants agentbox_agents agentbox_scan agentbox_levels agentbox_limits)
target_compile_definitions(agentbox_engine PRIVATE AGENTBOX_VERSION="${PROJECT_VERSION}")

agentbox_layer(verify USES agentbox_engine)
file(GLOB probes CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/verify verify/probes/*.py)
foreach(script ${probes})
    configure_file(verify/${script} ${AGENTBOX_HELPER_DIR}/${script} COPYONLY)
endforeach()
file(GLOB scanner CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} scan/agentbox_scan/*.py)
foreach(script ${scanner})
    configure_file(${script} ${AGENTBOX_HELPER_DIR}/${script} COPYONLY)
endforeach()

add_library(agentbox_shared_memory MODULE isolation/process/shared_memory.cpp)
set_target_properties(agentbox_shared_memory PROPERTIES
    PREFIX ""
    OUTPUT_NAME shared-memory
    LIBRARY_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

add_library(agentbox_no_automount MODULE isolation/guest/no_automount.cpp)
target_link_options(agentbox_no_automount PRIVATE -nostdlib)
set_target_properties(agentbox_no_automount PROPERTIES
    PREFIX ""
    OUTPUT_NAME no-automount
    LIBRARY_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

add_executable(agentbox_helper isolation/spawner/main.cpp)
# Each shared library is five more mappings for every cell to copy and free.
target_link_libraries(agentbox_helper PRIVATE agentbox_spawner)
target_link_options(agentbox_helper PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(agentbox_helper PROPERTIES
    OUTPUT_NAME agentbox-spawner
    RUNTIME_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

agentbox_layer(client USES agentbox_policy PkgConfig::openssl)

file(GLOB courier_sources CONFIGURE_DEPENDS courier/*.cpp)
add_executable(agentbox_courier ${courier_sources})
agentbox_own_headers(agentbox_courier courier)
target_link_libraries(agentbox_courier PRIVATE agentbox_audit agentbox_client)
set_target_properties(agentbox_courier PROPERTIES
    OUTPUT_NAME agentbox-courier
    RUNTIME_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

add_executable(agentbox_dialer dialer/main.cpp)
target_link_libraries(agentbox_dialer PRIVATE agentbox_client)
set_target_properties(agentbox_dialer PROPERTIES
    OUTPUT_NAME agentbox-dialer
    RUNTIME_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

add_executable(agentbox_proxy_program egress/proxy/main.cpp)
target_link_libraries(agentbox_proxy_program PRIVATE agentbox_proxy agentbox_level)
set_target_properties(agentbox_proxy_program PROPERTIES
    OUTPUT_NAME agentbox-proxy
    RUNTIME_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

agentbox_layer(wasm EXCEPT main.cpp USES agentbox_protocol ${CMAKE_DL_LIBS})
add_executable(agentbox_wasm_program wasm/main.cpp)
target_link_libraries(agentbox_wasm_program PRIVATE agentbox_wasm)
target_link_options(agentbox_wasm_program PRIVATE -static-libstdc++) # It starts sooner.
set_target_properties(agentbox_wasm_program PROPERTIES
    OUTPUT_NAME agentbox-wasm
    RUNTIME_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

agentbox_layer(image EXCEPT main.cpp USES agentbox_audit)
target_include_directories(agentbox_image SYSTEM PUBLIC ${archive_INCLUDE_DIRS})
add_executable(agentbox_unpack image/main.cpp)
target_link_libraries(agentbox_unpack PRIVATE agentbox_image)
set_target_properties(agentbox_unpack PROPERTIES
    OUTPUT_NAME agentbox-unpack
    RUNTIME_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})
foreach(script levels/prepare-microvm wasm/wasi_python.py image/minimal_root.py)
    configure_file(${script} ${AGENTBOX_HELPER_DIR} COPYONLY)
endforeach()

add_library(agentbox_redaction MODULE egress/leaks/redaction.cpp)
target_link_libraries(agentbox_redaction PRIVATE agentbox_leaks)
set_target_properties(agentbox_redaction PROPERTIES
    PREFIX ""
    OUTPUT_NAME redaction
    LIBRARY_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR})

# With the system's libstdc++ loaded first, a conda package that needs a newer one would fail to import.
add_library(agentbox_template MODULE languages/python/native.cpp languages/python/helpers.cpp)
agentbox_own_headers(agentbox_template languages/python)
target_link_libraries(agentbox_template PRIVATE agentbox_steps)
target_link_options(agentbox_template PRIVATE
    -static-libstdc++ -static-libgcc LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/template.map)
set_target_properties(agentbox_template PROPERTIES
    PREFIX ""
    OUTPUT_NAME native
    LIBRARY_OUTPUT_DIRECTORY ${AGENTBOX_HELPER_DIR}/python)
foreach(script template.py stock.py kernel.py)
    configure_file(languages/python/${script} ${AGENTBOX_HELPER_DIR}/python/${script} COPYONLY)
endforeach()

add_library(agentbox SHARED)
foreach(layer observe policy audit report changes grants agents scan engine verify) # Those that define public names.
    target_sources(agentbox PRIVATE $<TARGET_OBJECTS:agentbox_${layer}>)
endforeach()
add_library(agentbox::agentbox ALIAS agentbox)
set(helpers agentbox_helper agentbox_courier agentbox_dialer agentbox_proxy_program agentbox_redaction agentbox_shared_memory
    agentbox_template agentbox_wasm_program agentbox_unpack agentbox_no_automount)
add_dependencies(agentbox ${helpers})
target_link_libraries(agentbox PRIVATE agentbox_verify)
target_link_options(agentbox PRIVATE
    LINKER:--no-undefined LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/library.map)
target_compile_features(agentbox PUBLIC cxx_std_20)
target_include_directories(agentbox PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(agentbox PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}
    LIBRARY_OUTPUT_DIRECTORY ${AGENTBOX_LIBRARY_DIR})

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(agentbox_cli ${cli_sources})
agentbox_own_headers(agentbox_cli cli)
target_link_libraries(agentbox_cli PRIVATE agentbox CLI11::CLI11 fmt::fmt-header-only
    nlohmann_json::nlohmann_json Threads::Threads)
file(RELATIVE_PATH library_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(agentbox_cli PROPERTIES
    OUTPUT_NAME agentbox
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    INSTALL_RPATH $ORIGIN/${library_from_program})

agentbox_flags(agentbox)
agentbox_compile(agentbox_cli TOGETHER # The files that use CLI11.
    "main overlay_flags policy_flags preparation_commands protected_paths recording_flags"
    "agents_command audit_command policy_command python_commands")
foreach(target ${helpers})
    agentbox_compile(${target})
endforeach()
