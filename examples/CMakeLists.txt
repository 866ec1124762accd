# It builds as part of agentbox, or by itself against an installed one.
cmake_minimum_required(VERSION 3.22)
project(agentbox_examples LANGUAGES CXX)

if(NOT TARGET agentbox::agentbox)
    find_package(agentbox REQUIRED)
endif()

foreach(example agent_loop event_loop)
    add_executable(${example} ${example}.cpp)
    target_link_libraries(${example} PRIVATE agentbox::agentbox)
endforeach()
