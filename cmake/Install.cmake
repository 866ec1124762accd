include(CMakePackageConfigHelpers)

set(helper_dir ${CMAKE_INSTALL_LIBDIR}/agentbox)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/agentbox)

install(TARGETS agentbox EXPORT agentbox LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
install(TARGETS agentbox_cli RUNTIME COMPONENT runtime)
install(TARGETS agentbox_shared_memory agentbox_no_automount agentbox_redaction LIBRARY DESTINATION ${helper_dir} COMPONENT runtime)
install(TARGETS agentbox_helper agentbox_courier agentbox_dialer agentbox_proxy_program agentbox_wasm_program agentbox_unpack
    RUNTIME DESTINATION ${helper_dir} COMPONENT runtime)
install(FILES src/levels/prepare-microvm src/wasm/wasi_python.py src/image/minimal_root.py
    DESTINATION ${helper_dir} COMPONENT runtime)
install(TARGETS agentbox_template LIBRARY DESTINATION ${helper_dir}/python COMPONENT runtime)
install(FILES src/languages/python/template.py src/languages/python/stock.py src/languages/python/kernel.py
    DESTINATION ${helper_dir}/python COMPONENT runtime)
install(DIRECTORY src/verify/probes src/scan DESTINATION ${helper_dir} COMPONENT runtime FILES_MATCHING PATTERN *.py
    PATTERN __pycache__ EXCLUDE)

write_basic_package_version_file(agentbox-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY include/agentbox TYPE INCLUDE COMPONENT development)
install(EXPORT agentbox NAMESPACE agentbox:: FILE agentbox-config.cmake DESTINATION ${package_dir} COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/agentbox-config-version.cmake DESTINATION ${package_dir} COMPONENT development)
