# scripts/build-node builds this, once npm has installed Node-API's headers.
add_library(agentbox_node MODULE EXCLUDE_FROM_ALL
    addon/addon.cpp addon/arguments.cpp addon/environment.cpp addon/inbox.cpp)
agentbox_compile(agentbox_node)
target_include_directories(agentbox_node SYSTEM PRIVATE node_modules/node-api-headers/include node_modules/node-addon-api)
# A worker that is being terminated cannot take an exception, which would otherwise end the process.
target_compile_definitions(agentbox_node PRIVATE NAPI_VERSION=8 NODE_ADDON_API_DISABLE_DEPRECATED
    NODE_ADDON_API_CPP_EXCEPTIONS NODE_ADDON_API_CPP_EXCEPTIONS_ALL NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
target_link_libraries(agentbox_node PRIVATE agentbox)
# The library may call back after a worker has unloaded its addons.
target_link_options(agentbox_node PRIVATE LINKER:-z,nodelete)
set_target_properties(agentbox_node PROPERTIES PREFIX "" OUTPUT_NAME agentbox SUFFIX .node INSTALL_RPATH $ORIGIN)
install(TARGETS agentbox_node LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT node EXCLUDE_FROM_ALL)
