cmake_minimum_required(VERSION 3.20)
project(stepvault VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
option(STEPVAULT_TESTS "Build the tests and benchmarks" OFF)
option(STEPVAULT_WERROR "Treat warnings as errors" ${STEPVAULT_TESTS})
set(STEPVAULT_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${STEPVAULT_WERROR}>:-Werror>)
if(STEPVAULT_SANITIZE)
  add_compile_options(-fsanitize=${STEPVAULT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${STEPVAULT_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# Tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS format/*.c store/*.c recovery/*.c)
add_library(stepvault_objects OBJECT ${library_sources})
set_target_properties(stepvault_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(stepvault_objects PUBLIC . include)
target_compile_definitions(stepvault_objects PRIVATE STEPVAULT_VERSION="${PROJECT_VERSION}")
target_link_libraries(stepvault_objects PUBLIC Threads::Threads PkgConfig::JANSSON m)
include(cmake/kernels.cmake)
include(cmake/io.cmake)

add_library(stepvault SHARED)
add_library(stepvault::stepvault ALIAS stepvault)
target_link_libraries(stepvault PRIVATE stepvault_objects)
target_include_directories(stepvault PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(stepvault PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

foreach(folder adapters cli trainer python)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(STEPVAULT_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
