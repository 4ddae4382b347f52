# Chooses the C++ compiler, or says what to install.

# Windows gets the Clang of the ziglang package, unless CXX names another. ZIG_TARGET asks for that
# Clang anywhere.
if(CMAKE_HOST_WIN32 AND NOT DEFINED ENV{CXX} AND NOT ZIG_TARGET)
  set(ZIG_TARGET x86_64-windows-gnu)
endif()
if(ZIG_TARGET)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -X utf8 -c "import ziglang; print(ziglang.__path__[0])"
    OUTPUT_VARIABLE zig_folder OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF-8 ERROR_QUIET)
  find_program(ZIG zig PATHS "${zig_folder}" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
  if(NOT ZIG)
    message(FATAL_ERROR
      "Building Kusari for Windows needs the Python package ziglang. pip fetches it by itself, "
      "except with --no-build-isolation.")
  endif()
  set(CMAKE_CXX_COMPILER "${ZIG}" c++ -target ${ZIG_TARGET})
  # Zig's driver takes neither of these.
  set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

macro(require_compiler)
  include(CheckLanguage)
  check_language(CXX)
  if(NOT CMAKE_CXX_COMPILER)
    unset(CMAKE_CXX_COMPILER CACHE)  # so that the next attempt looks again
    message(FATAL_ERROR
      "Building Kusari needs a C++ compiler, GCC or Clang, and no working one was found. "
      "Install one and try again, or install a wheel of Kusari, which needs none.\n"
      "  Debian, Ubuntu:  sudo apt install g++\n"
      "  Fedora:          sudo dnf install gcc-c++\n"
      "  macOS:           xcode-select --install\n")
  endif()
  enable_language(CXX)
  # Visual C++ lacks vector types, and GCC for Windows misaligns AVX vectors on the stack.
  if(MSVC OR (WIN32 AND NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang"))
    message(FATAL_ERROR
      "On Windows, Kusari builds with Clang for MinGW, but CXX names ${CMAKE_CXX_COMPILER}. "
      "Unset CXX, and the build brings its own compiler.")
  endif()
endmacro()
