include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/agentbox)

install(TARGETS agentbox EXPORT agentbox LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
install(TARGETS agentbox_cli RUNTIME COMPONENT runtime)

write_basic_package_version_file(agentbox-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY include/agentbox TYPE INCLUDE COMPONENT development)
install(EXPORT agentbox NAMESPACE agentbox:: FILE agentbox-config.cmake DESTINATION ${package_dir} COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/agentbox-config-version.cmake DESTINATION ${package_dir} COMPONENT development)
