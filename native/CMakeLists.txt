cmake_minimum_required(VERSION 3.18)
project(kusari LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
option(KUSARI_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  set(KUSARI_BUILDS baseline avx2 avx512 CACHE STRING "The instruction sets to build for")
else()
  set(KUSARI_BUILDS baseline CACHE STRING "The instruction sets to build for")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

# Each instruction set is a module of its own with hidden symbols, so the linker cannot pick an
# AVX-512 copy of an inline function for code that must run without AVX-512.
foreach(build IN LISTS KUSARI_BUILDS)
  nanobind_add_module(${build} NOMINSIZE ${sources})
  target_include_directories(${build} PRIVATE .)
  target_link_libraries(${build} PRIVATE Python::NumPy Threads::Threads)
  target_compile_definitions(${build} PRIVATE KUSARI_BUILD=${build})
  target_compile_options(${build} PRIVATE ${flags_${build}} -ffp-contract=fast -fno-math-errno -Wall)
  target_precompile_headers(${build} PRIVATE core/kernel.h)
  if(KUSARI_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${build} PRIVATE ${sanitizers} -O1 -g1)
    target_compile_definitions(${build} PRIVATE KUSARI_SANITIZE)
    target_link_options(${build} PRIVATE ${sanitizers})
  endif()
  install(TARGETS ${build} LIBRARY DESTINATION kusari/_native)
endforeach()
