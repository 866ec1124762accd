# It builds as part of agentbox, or by itself against an installed one.
cmake_minimum_required(VERSION 3.22)
project(agentbox_examples LANGUAGES CXX)

if(NOT TARGET agentbox::agentbox)
    find_package(agentbox REQUIRED)
endif()

add_executable(agent_loop agent_loop.cpp)
target_link_libraries(agent_loop PRIVATE agentbox::agentbox)
