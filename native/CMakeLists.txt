cmake_minimum_required(VERSION 3.26)
include(compiler.cmake)
project(kusari LANGUAGES NONE)
require_compiler()

# Free-threaded Python has no stable ABI, and scikit-build-core then leaves the component empty.
if(SKBUILD AND NOT SKBUILD_SABI_COMPONENT)
  set(components Development.Module)
else()
  set(components Development.SABIModule)
  set(stable_abi USE_SABI 3.11)
endif()
if(NOT CMAKE_CROSSCOMPILING)
  list(PREPEND components Interpreter)
endif()
find_package(Python 3.11 COMPONENTS ${components})
if(NOT Python_FOUND)
  message(FATAL_ERROR
    "Building Kusari needs the headers of Python 3.11 or later, and they were not found. "
    "Install python3-dev (Debian, Ubuntu) or python3-devel (Fedora), and try again.")
endif()
find_package(Threads REQUIRED)

# FindPython's own NumPy target would tie the modules to one version of Python on Windows.
if(NOT KUSARI_NUMPY_INCLUDE)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import numpy; print(numpy.get_include())"
    OUTPUT_VARIABLE KUSARI_NUMPY_INCLUDE OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(KUSARI_SANITIZE "" CACHE STRING "The sanitizers to build with, as -fsanitize takes them")

set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma -mf16c)  # F16C is older than either
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(flags_baseline -fno-schedule-insns)  # scheduling before registers are allocated causes spills
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  set(KUSARI_BUILDS baseline avx2 avx512 CACHE STRING "The instruction sets to build for")
else()
  set(KUSARI_BUILDS baseline CACHE STRING "The instruction sets to build for")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

# Each instruction set is a module of its own with hidden symbols, so the linker cannot pick an
# AVX-512 copy of an inline function for code that must run without AVX-512.
foreach(build IN LISTS KUSARI_BUILDS)
  python_add_library(${build} MODULE ${stable_abi} WITH_SOABI ${sources})
  target_include_directories(${build} PRIVATE .)
  target_include_directories(${build} SYSTEM PRIVATE ${KUSARI_NUMPY_INCLUDE})
  target_link_libraries(${build} PRIVATE Threads::Threads)
  target_compile_definitions(${build} PRIVATE KUSARI_INIT=PyInit_${build})
  target_compile_options(${build} PRIVATE
    ${flags_${build}} -ffp-contract=fast -fno-math-errno -fno-stack-protector -Wall)
  target_precompile_headers(${build} PRIVATE core/kernel.h)
  if(KUSARI_SANITIZE)
    set(sanitizers -fsanitize=${KUSARI_SANITIZE} -fno-sanitize-recover=all)
    target_compile_options(${build} PRIVATE ${sanitizers} -O1 -g1)
    target_compile_definitions(${build} PRIVATE KUSARI_SANITIZE)
    target_link_options(${build} PRIVATE ${sanitizers})
  endif()
  install(TARGETS ${build} LIBRARY DESTINATION kusari/_native)
endforeach()
