cmake_minimum_required(VERSION 3.18)
project(livepath LANGUAGES CXX)

option(LIVEPATH_WERROR "Fail the build on a compiler warning" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# NO_EXTRAS: link-time optimisation would mix code built for different instruction sets.
pybind11_add_module(_native NO_EXTRAS
  csrc/bindings/attention_ops.cpp
  csrc/bindings/linear_ops.cpp
  csrc/bindings/module.cpp
  csrc/bindings/row_ops.cpp
  csrc/bindings/sample_op.cpp
  csrc/isa/dispatch.cpp
  csrc/isa/portable.cpp
  csrc/runtime/executor.cpp
  csrc/runtime/thread_pool.cpp)
target_include_directories(_native PRIVATE csrc)
target_link_libraries(_native PRIVATE Threads::Threads)

# A compiler that chose where to fuse a multiply and an add could round differently in each tile shape.
target_compile_options(_native PRIVATE -ffp-contract=off -Wall -Wextra -Wshadow)
if(LIVEPATH_WERROR)
  target_compile_options(_native PRIVATE -Werror)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avx512_bf16 ${avx512} -mavx512bf16)
  foreach(isa avx2 avx512 avx512_bf16)
    target_sources(_native PRIVATE csrc/isa/${isa}.cpp)
    set_source_files_properties(csrc/isa/${isa}.cpp PROPERTIES COMPILE_OPTIONS "${${isa}}")
  endforeach()
endif()

install(TARGETS _native LIBRARY DESTINATION livepath)
