# Another project, which uses an installed Stepvault.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C)

find_package(stepvault 0.1 REQUIRED)
add_executable(resume ../../examples/resume.c)
target_link_libraries(resume PRIVATE stepvault::stepvault)
