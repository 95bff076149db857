cmake_minimum_required(VERSION 3.18)
project(ragward LANGUAGES NONE)

include(CheckLanguage)
check_language(C)
if(NOT CMAKE_C_COMPILER)
  message(WARNING "No C compiler: Ragward will scan vectors with its slower numba kernel.")
  return()
endif()
enable_language(C)

# Built for the baseline CPU: each SIMD path enables its own instructions.
add_library(scan MODULE
  engine/native/dispatch.c
  engine/native/scan_avx2.c
  engine/native/scan_avx512.c
  engine/native/scan_neon.c)
set_target_properties(scan PROPERTIES
  C_STANDARD 11 C_VISIBILITY_PRESET hidden PREFIX "" OUTPUT_NAME _scan SUFFIX .so)
target_compile_options(scan PRIVATE -Wall -Wextra)
install(TARGETS scan DESTINATION ragward/kernels)
