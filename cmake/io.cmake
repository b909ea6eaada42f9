# Libraries behind the I/O engines and the S3 back end.
pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(EXPAT REQUIRED IMPORTED_TARGET expat)
find_library(AIO_LIBRARY aio REQUIRED)
target_link_libraries(stepvault_objects PUBLIC
  PkgConfig::URING PkgConfig::EXPAT ${AIO_LIBRARY} ${CMAKE_DL_LIBS})

# Only its headers: the library is opened when an s3:// location is.
pkg_check_modules(CURL REQUIRED libcurl>=7.75)
target_include_directories(stepvault_objects SYSTEM PUBLIC ${CURL_INCLUDE_DIRS})
