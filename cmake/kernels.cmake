# Libraries behind hashing and the codecs.
include(CheckSymbolExists)
include(CMakePushCheckState)

pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(LZ4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
target_link_libraries(stepvault_objects PUBLIC PkgConfig::CRYPTO PkgConfig::LZ4 PkgConfig::XXHASH)

cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::XXHASH)
check_symbol_exists(XXH3_128bits_withSeed_dispatch xxh_x86dispatch.h STEPVAULT_HAVE_XXH_DISPATCH)
cmake_pop_check_state()
if(STEPVAULT_HAVE_XXH_DISPATCH)
  target_compile_definitions(stepvault_objects PRIVATE SV_HAVE_XXH_DISPATCH)
endif()
