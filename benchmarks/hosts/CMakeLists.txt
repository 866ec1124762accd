# For the linter. benchmarks/embedding.py builds its own, as a user would.
add_executable(one_line EXCLUDE_FROM_ALL one_line.cpp)
target_link_libraries(one_line PRIVATE agentbox)
